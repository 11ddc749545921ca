"""The loss's gradient where it is computed in the forward pass, as only the CPU's is."""

from concurrent.futures import ThreadPoolExecutor

import lipv
import lipv.torch
import pytest
import torch
from test_torch import SCHEDULE, T, inputs
from torch.utils.checkpoint import checkpoint

OUTPUT, X0, NOISE = inputs("cpu", size=(7, 3))
OUTPUT.requires_grad_()


def loss(output=OUTPUT, x0=X0, **options):
    return lipv.torch.loss(SCHEDULE, output, x0, NOISE, T, data="continuous", **options)


def gradient(losses):
    return torch.autograd.grad(losses.sum(), OUTPUT)[0]


def expected(x0=X0, **options):
    return SCHEDULE.loss(OUTPUT.detach(), x0, NOISE, T, data="continuous", **options)


def is_early(losses):
    return losses.grad_fn.early is not None


@pytest.fixture(autouse=True)
def steady_training():
    for _ in range(3):
        gradient(loss())


@pytest.mark.parametrize(
    "options", [{}, {"mask": NOISE.relu()}, {"objective": "vlb"}, {"clip": 1, "vb_weight": 0}]
)
def test_every_step_of_a_steady_loop_is_early_and_has_the_usual_bits(options):
    for x0 in X0, -X0, X0 / 2:
        losses, usual = loss(x0=x0, **options), expected(x0, **options)
        assert is_early(losses) and torch.equal(losses, usual.loss)
        assert torch.equal(gradient(losses), usual.grad)


def test_forward_passes_that_pile_up_hold_one_gradient_between_them():
    piled = [loss() for _ in range(4)]
    assert sum(map(is_early, piled)) == 1
    assert torch.equal(gradient(piled[0] + piled[3]), 2 * expected().grad)
    assert is_early(loss())


def test_an_input_that_is_edited_before_the_backward_pass_is_noticed():
    losses = loss(x0=(x0 := X0.clone()))
    x0.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        gradient(losses)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(use_reentrant):
    for scale in 1, 1, 2, 2, 2, 2, 1:
        output = OUTPUT.detach().requires_grad_()
        (scale * checkpoint(loss, output, use_reentrant=use_reentrant).sum()).backward()
        assert torch.equal(output.grad, scale * expected().grad)


def test_threads_with_gradients_of_their_own():
    def train(scale):
        usual = scale * expected(X0 * scale).grad
        return all(torch.equal(gradient(scale * loss(x0=X0 * scale)), usual) for _ in range(50))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(train, [1, 2, 4]))
