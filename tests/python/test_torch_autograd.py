"""Every call's gradients."""

from functools import partial

import lipv
import lipv.torch
import numpy
import pytest
import torch
from test_torch import SCHEDULE, T, inputs
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

PREDICTIONS = ["epsilon", "sample", "v_prediction"]


def leaves(device, dtype=torch.float64, size=(2,)):
    return [tensor.requires_grad_() for tensor in inputs(device, dtype, size)]


def check_twice(function, *tensors):
    assert gradcheck(function, tensors, atol=1e-8, rtol=1e-5)
    assert gradgradcheck(function, tensors, fast_mode=True)


@pytest.mark.parametrize("t", [T, 10, numpy.array([[0, 10], [10, 505], [505, 0]])])
def test_the_variance_and_forward_noising(device, t):
    _, x, noise = leaves(device)
    check_twice(lambda v: (SCHEDULE.variance(v, t), SCHEDULE.log_variance(v, t)), x)
    check_twice(lambda x0, noise: SCHEDULE.add_noise(x0, noise, t), x, noise)


def test_the_variance_from_scalars_and_the_prior(device):
    _, x, _ = leaves(device)
    scalars = [torch.tensor(s, dtype=torch.float64, requires_grad=True) for s in (0.2, 0.72, 0.9)]
    check_twice(lambda v: lipv.variance(v, 0.2, 0.72, 0.9), x)
    check_twice(lipv.variance, x, *scalars)
    check_twice(lipv.Schedule([0.1, 0.2]).prior_bpd, x)
    rounded, exact = (f(x, 0.2, 0.72, 0.9).sum() for f in (lipv.learned_variance, lipv.variance))
    assert_close(torch.autograd.grad(rounded, x), torch.autograd.grad(exact, x))


@pytest.mark.parametrize("prediction", PREDICTIONS)
@pytest.mark.parametrize("variance", ["learned_range", "fixed_small", "fixed_large"])
def test_the_step_and_the_posterior_with_every_option(device, prediction, variance):
    output, x, noise = leaves(device)
    output = output if variance == "learned_range" else output[:, :2]

    def calls(output, x, noise, uncond, classifier_grad):
        options = {"prediction": prediction, "variance": variance, "clip": 0.4}
        options |= {"uncond": uncond, "guidance_scale": 1.5, "classifier_grad": classifier_grad}
        step = SCHEDULE._step_with_x0(output, x, T, noise=noise, temperature=0.7, **options)
        return torch.stack([*step, *SCHEDULE.posterior(output, x, T, **options)])

    check_twice(
        calls, output, x, noise, *(y.detach().flip(0).requires_grad_() for y in (output, x))
    )


@pytest.mark.parametrize("layout", ["plain", "frames", "channels_last"])
def test_the_step_with_generated_noise(device, layout):
    output, x, _ = leaves(device)
    options = {"t": T, "channels_last": layout == "channels_last"}
    if layout == "frames":
        output, x, options["t"] = output[None], x[None], [T]
    elif layout == "channels_last":
        output, x = output.mT, x.mT

    def step(output, x):
        return SCHEDULE.step(output, x, generator=lipv.Generator(2**64 - 1), **options)

    check_twice(step, output, x)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_recomputes_the_same_noise_or_is_refused(device, use_reentrant):
    recomputed = partial(checkpoint, use_reentrant=use_reentrant)

    def gradient(step, wrap=recomputed):
        torch.manual_seed(1)
        output, x, _ = leaves(device)
        wrap(lambda output: step(output, x).square(), output).sum().backward()
        return output.grad

    def drawn(output, x, generator=None):
        return SCHEDULE.step(output, x, T, generator=generator)

    def given(output, x, seed=3):
        return SCHEDULE.step(output, x, T, noise=lipv.normal(x.shape, seed, device=device))

    for step in drawn, given:
        assert_close(gradient(step), gradient(step, lambda f, output: f(output)))

    def unrecorded(output, x, generator=None):
        with torch.no_grad():
            x = drawn(output, x, generator)
        return output[:, : x.shape[1]] * x

    for generator in lipv.Generator(1), numpy.random.default_rng(1), torch.Generator(device):
        for step in (
            partial(drawn, generator=generator),
            partial(unrecorded, generator=generator),
            partial(given, seed=generator),
            lambda output, x, g=generator: output * lipv.normal(1, g).item(),
        ):
            with pytest.raises(lipv.Error, match="checkpointing"):
                gradient(step)


def test_a_history_that_one_checkpoint_made_is_refused_in_another(device):
    output, x, _ = leaves(device)

    def step(output, history):
        return SCHEDULE.step(output, x, 20, sampler="multistep", history=history).square()

    def outer(output):
        return checkpoint(step, output, lipv.History(), use_reentrant=True)

    with pytest.raises(lipv.Error, match="History.*checkpointing"):
        checkpoint(outer, output, use_reentrant=True).sum().backward()


def test_a_history_from_outside_is_refused_while_a_cuda_graph_is_captured(monkeypatch):
    (output, x, _), history = inputs("cpu"), lipv.History()
    for name in "is_initialized", "is_current_stream_capturing":
        monkeypatch.setattr(torch.cuda, name, lambda: True)
    SCHEDULE.step(output, x, 20, sampler="multistep", history=lipv.History())
    with pytest.raises(lipv.Error, match="History.*CUDA graph"):
        SCHEDULE.step(output, x, 20, sampler="multistep", history=history)


@pytest.mark.parametrize("noise", [None, float("nan")])
@pytest.mark.parametrize("v", [3000.0, float("nan")])
def test_a_step_that_adds_no_noise_gives_v_no_gradient(device, noise, v):
    output = torch.tensor([[0.0, v]], device=device, requires_grad=True)
    x = torch.zeros(1, 1, device=device)
    SCHEDULE.step(output, x, 0, noise=None if noise is None else x + noise).sum().backward()
    assert output.grad[0, 0].isfinite() and output.grad[0, 1] == 0


def test_recording_a_gradient_changes_no_draw(device):
    output, x, _ = leaves(device, torch.bfloat16)
    generator, twin = lipv.Generator(1), lipv.Generator(1)
    for _ in range(2):
        with pytest.raises(lipv.Error, match="t is 1"):
            SCHEDULE.step(output, x, 1, generator=generator)
        result = SCHEDULE.step(output, x, T, generator=generator)
        result.sum().backward()
        with torch.no_grad():
            assert_close(result, SCHEDULE.step(output, x, T, generator=twin))
    assert x.grad.dtype == torch.bfloat16


@pytest.mark.parametrize("prediction", PREDICTIONS)
@pytest.mark.parametrize("data", ["pixels", "continuous"])
@pytest.mark.parametrize("masked", [False, True])
def test_the_losses(device, prediction, data, masked):
    output, x0, noise = inputs(device, torch.float64, (2,))
    mean = (x0 + output[:, :2] / 100 if prediction == "sample" else output[:, :2]).clone()
    others = [tensor.clone().requires_grad_() for tensor in (output[:, 2:], x0, noise)]
    options = {"data": data, "prediction": prediction, "mask": noise.relu() if masked else None}

    def losses(objective, mean, v, x0, noise):
        arguments = SCHEDULE, torch.cat([mean, v], 1), x0, noise, T
        terms = lipv.torch.losses(*arguments, objective=objective, **options)
        return *terms, sum(terms), lipv.torch.loss(*arguments, objective=objective, **options)

    # The hybrid objective stops the bound's gradient by the mean on purpose.
    assert gradcheck(losses, ("hybrid", mean, *others))
    assert gradcheck(losses, ("vlb", mean.requires_grad_(), *others), check_batched_grad=True)
    assert gradgradcheck(losses, ("vlb", mean, *others), fast_mode=True)


def test_the_hybrid_objective_trains_the_mean_by_the_mse_alone(device):
    output, x0, noise = leaves(device)
    weights = torch.tensor([1.0, 2.0, 3.0], device=device)
    terms = lipv.torch.losses(SCHEDULE, output, x0, noise, T, data="pixels")
    (grad,) = torch.autograd.grad((weights * terms.mse + terms.vb).sum(), output)
    plain = SCHEDULE.loss(output, x0, noise, T, data="pixels", vb_weight=1)
    assert_close(grad[:, :2], (output[:, :2] - noise) * weights[:, None, None] / 2)
    assert_close(grad[:, 2:], plain.grad[:, 2:])
    assert not plain.grad.requires_grad
    assert_close(torch.autograd.grad(plain.loss.sum(), output)[0], plain.grad)


@pytest.mark.parametrize(
    "function", [lipv.torch.loss, lambda *a, **k: lipv.torch.losses(*a, **k).loss]
)
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_the_loss_follows_each_incoming_gradient_whether_it_repeats_or_not(device, function, order):
    output, x0, noise = inputs(device)
    output = output.contiguous(memory_format=order).requires_grad_()
    for scale in 2, 2, 2, 2, 4, 2, 2, 2, 0:
        x0 = x0.roll(1)
        unit = SCHEDULE.loss(output.detach(), x0, noise, T, data="continuous")
        loss = function(SCHEDULE, output, x0, noise, T, data="continuous")
        assert torch.equal(loss, unit.loss)
        for _ in range(2):
            (grad,) = torch.autograd.grad(loss.sum() * scale, output, retain_graph=True)
            assert torch.equal(grad, unit.grad * scale) and grad.stride() == output.stride()
            grad.fill_(7)


def test_a_gradient_with_no_storage_counts_as_zero(device):
    output, x0, noise = leaves(device)
    loss = lipv.torch.loss(SCHEDULE, output, x0, noise, 10, data="continuous")
    (torch.sgn(loss).sum() + torch.sgn(SCHEDULE.step(output, x0, T)).sum()).backward()
    assert not output.grad.any() and not x0.grad.any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_with_a_loss_scale(device, dtype):
    _, x0, noise = inputs(device)
    torch.manual_seed(0)
    network = torch.nn.Conv2d(2, 4, 1).to(device)
    with torch.autocast(device, dtype):
        output = network(SCHEDULE.add_noise(x0, noise, 505))
        loss = lipv.torch.loss(SCHEDULE, output, x0, noise, 505, data="pixels")
    assert (output.dtype, loss.dtype) == (dtype, torch.float32)
    output.retain_grad()
    (loss.sum() * 65536).backward()
    # Unscaled, the gradient by v is below the range of f16.
    exact = SCHEDULE.loss(output.detach().float(), x0, noise, 505, data="pixels").grad
    assert_close(output.grad, (exact * 65536).to(dtype), rtol=0, atol=0)
    assert network.weight.grad[2:].abs().min() > 0


def test_thresholding_the_samplers_and_their_factors(device):
    output, x, noise = leaves(device)
    factors = [torch.tensor(s, device=device).double() for s in (0.5, [0.5, 1.0, 2.0])]

    def steps(output, x, noise, temperature, scale):
        options = {"temperature": temperature, "guidance_scale": scale, "uncond": output.flip(0)}
        options |= {"noise": noise, "threshold": (0.7, 99), "classifier_grad": noise}
        few = {"sampler": "multistep", "eta": 0.5, "history": lipv.History()}
        x = SCHEDULE.step(output, 9 * x, T, **options)
        x = SCHEDULE.step(output, x, [10, 20, 515], **options, **few)
        return SCHEDULE.step(output, x, T, **options, **few)

    check_twice(steps, output, x, noise, *(factor.requires_grad_() for factor in factors))


def test_a_mask_and_out_have_gradients(device):
    output, x, noise = leaves(device)

    def calls(x, mask):
        step = SCHEDULE.step(output, x, T, noise=noise, out=torch.empty_like(x))
        return step, lipv.torch.loss(SCHEDULE, output, x, noise, T, data="pixels", mask=mask**2)

    assert gradcheck(calls, (x, noise.detach().clone().requires_grad_()))


def test_the_loss_s_second_derivative_where_the_network_reads_x0(device):
    _, x0, noise = leaves(device)

    def loss(x0):
        output = torch.cat([x0.sin(), x0.cos()], 1)
        return lipv.torch.loss(SCHEDULE, output, x0, noise, T, data="continuous").sum()

    plain, graph = (torch.autograd.grad(loss(x0), x0, create_graph=c) for c in (False, True))
    assert_close(graph, plain)


def test_a_call_that_would_cut_a_gradient_is_refused(device):
    output, x, noise = leaves(device)
    for call, words in [
        (lambda: SCHEDULE.step(output, x, T, clip=x.sum().abs()), "clip"),
        (lambda: SCHEDULE.add_noise(x, noise, x.sum().cpu() * 0), "t requires"),
        (lambda: lipv.Schedule(x.ravel().abs()), "betas"),
    ]:
        with pytest.raises(lipv.Error, match=words):
            call()


def test_autograd_notices_a_step_in_place(device):
    output, x, _ = inputs(device)
    product = (x * torch.ones((), device=device, requires_grad=True)).sum()
    SCHEDULE.step(output, x, T, out=x)
    with pytest.raises(RuntimeError, match="inplace"):
        product.backward()


def test_an_array_of_timesteps_may_change_before_the_backward_pass(device):
    _, x, noise = leaves(device)
    t = numpy.array(T)
    x_t = SCHEDULE.add_noise(x, noise, t)
    t[:] = 0
    x_t.sum().backward()
    assert_close(x.grad[:, 0, 0].cpu(), torch.tensor(SCHEDULE.at(T).alpha_bar).sqrt())
