import copy
import json
import sys

import lipv
import numpy
import pytest
import torch
from conftest import ROOT, run
from lipv.openai import (
    LossAwareSampler,
    LossSecondMomentResampler,
    UniformSampler,
    create_diffusion,
    create_named_schedule_sampler,
)

THREE_STEPS = create_diffusion("3")
TWO_RANKS = """
import json, os, sys
import torch, torch.distributed, lipv.openai

rank = int(os.fork() == 0)
torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}/store", world_size=2, rank=rank)
sampler = lipv.openai.LossSecondMomentResampler(lipv.openai.create_diffusion("3"), 1, 0)
for batches in json.loads(sys.argv[2]):
    t, losses = batches[rank]
    sampler.update_with_local_losses(torch.tensor(t, dtype=torch.int64), torch.tensor(losses))
with open(f"{sys.argv[1]}/{rank}", "w") as file:
    json.dump(sampler.weights().tolist(), file)
torch.distributed.destroy_process_group()
if rank == 0:
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_only_the_loss_aware_sampler_asks_for_losses():
    uniform = create_named_schedule_sampler("uniform", THREE_STEPS)
    assert isinstance(uniform, UniformSampler) and not isinstance(uniform, LossAwareSampler)
    for name in "loss-second-moment", " Loss_Second_Moment ":
        assert isinstance(create_named_schedule_sampler(name, THREE_STEPS), LossAwareSampler)


def test_a_codebases_own_sampler_is_still_given_its_losses():
    own = type("Own", (), {"update_with_local_losses": print})()
    assert isinstance(own, LossAwareSampler) and not isinstance(own, LossSecondMomentResampler)


def test_a_sampler_that_never_gets_losses_says_what_to_import():
    starved, fed = (LossSecondMomentResampler(THREE_STEPS) for _ in range(2))
    for _ in range(500):
        starved.sample(1, "cpu"), fed.sample(1, "cpu")
    fed.update_with_all_losses([0], [1.0])
    assert fed.weights().tolist() == [1, 1, 1]
    with pytest.raises(lipv.Error, match="from lipv.openai import LossAwareSampler"):
        starved.sample(1, "cpu")


def test_one_process_needs_no_group(device):
    sampler = LossSecondMomentResampler(THREE_STEPS, history_per_term=2, uniform_prob=0.3)
    t = torch.tensor([0, 1, 2], device=device)
    for losses, expected in [
        ([99, 99, 99], [1, 1, 1]),
        ([3, 6, 12], None),
        ([4, 8, 16], [0.2, 0.3, 0.5]),
    ]:
        losses = torch.tensor(losses, dtype=torch.bfloat16, device=device, requires_grad=True)
        sampler.update_with_local_losses(t, losses)
        if expected:
            numpy.testing.assert_allclose(sampler.weights(), expected, 1e-14)
    numpy.testing.assert_array_equal(copy.deepcopy(sampler).weights(), sampler.weights())

    numpy.random.seed(0)
    t, factors = sampler.sample(20_000, device)
    assert (t.dtype, factors.dtype) == (torch.int64, torch.float32)
    assert t.device.type == factors.device.type == device
    assert (t.bincount() / len(t)).tolist() == pytest.approx([0.2, 0.3, 0.5], abs=0.01)
    # The factors undo the preference: this is the plain mean of 0, 1 and 2.
    assert (factors * t).mean().item() == pytest.approx(1, abs=0.02)


def test_two_ranks_with_uneven_batches_agree(tmp_path):
    turns = [
        [([0], [1.0]), ([1, 2, 2], [9.0, 9.0, 9.0])],
        [([1, 2], [2.0, 9.0]), ([2], [5.0])],
        [([], []), ([], [])],
    ]
    arguments = "-c", TWO_RANKS, tmp_path, json.dumps(turns)
    run(sys.executable, *arguments, PYTHONPATH=ROOT / "python", GLOO_SOCKET_IFNAME="lo")
    first, second = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    assert first == second == [1 / 8, 2 / 8, 5 / 8]


def test_useless_losses_leave_it_usable():
    sampler = LossSecondMomentResampler(THREE_STEPS, 1, 0)
    sampler.update_with_all_losses([0, 1, 2], [0, 0, 0])
    assert sampler.weights().tolist() == [1, 1, 1]
    sampler.update_with_all_losses([0, 1, 2, 0, 1], [1, 1, 2, float("nan"), float("inf")])
    assert sampler.weights().tolist() == [0.25, 0.25, 0.5]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.update_with_all_losses([0, 3], [9, 9]), "timestep is 3.*0 to 2"),
        (lambda s: s.update_with_all_losses([0, 1], [9]), "2 timesteps, but 1 losses"),
        (lambda s: s.update_with_local_losses(torch.arange(2), torch.ones(())), "each sample"),
        (lambda s: LossSecondMomentResampler(THREE_STEPS, 0), "history_per_term is 0"),
        (lambda s: LossSecondMomentResampler(THREE_STEPS, 1, 2), "uniform_prob is 2"),
        (lambda s: create_named_schedule_sampler("loss", THREE_STEPS), "'loss'.*'uniform'"),
    ],
)
def test_a_refusal_names_the_cause_and_records_nothing(call, cause):
    sampler = LossSecondMomentResampler(THREE_STEPS, 1, 0)
    sampler.update_with_all_losses([0, 1, 2], [1, 1, 2])
    with pytest.raises(lipv.Error, match=cause):
        call(sampler)
    assert sampler.weights().tolist() == [0.25, 0.25, 0.5]
