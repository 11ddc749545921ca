"""What each release stored opens whole, and gives what it gave then.

Each folder of tests/stored was written by the release that names it. Never write them again.
"""

import json
import pickle

import lipv
import lipv.torch
import torch
from conftest import ROOT
from torch.testing import assert_close

FIRST, SECOND = ROOT / "tests/stored/0.1.0", ROOT / "tests/stored/0.2.0"
OUTPUT, X, NOISE = (lipv.normal((2, c, 5), i, device="cpu") / 3 for i, c in enumerate((6, 3, 3)))


def test_the_schedules_of_0_1_0():
    schedules = pickle.loads((FIRST / "schedules.pickle").read_bytes())
    expected = json.loads((FIRST / "schedules.json").read_text())
    assert schedules.keys() == expected.keys()
    for name, schedule in schedules.items():
        assert len(schedule) == expected[name]["length"]
        assert schedule.timesteps.sum() == expected[name]["sum_of_timesteps"]
        for t, numbers in expected[name]["at"].items():
            assert list(schedule.at(int(t))) == numbers


def from_objects():
    objects = pickle.loads((SECOND / "objects.pickle").read_bytes())
    found = {
        name: torch.tensor([*each.at(each.timesteps[1])], dtype=torch.float64)
        for name, each in objects["schedules"].items()
    }
    generator, fitted = objects["generator"], objects["schedules"]["fitted"]
    found["step"] = fitted.step(NOISE, X, 999, generator=generator, variance="fitted")
    found["normal"] = lipv.normal((2, 4), generator, device="cpu")
    found["weights"] = torch.as_tensor(objects["sampler"].weights())
    torch.manual_seed(0)
    found["sample"] = objects["diffusion"].p_sample(lambda x, t: OUTPUT, X, torch.tensor([3, 9]))[
        "sample"
    ]
    found["previous"] = objects["scheduler"].step(OUTPUT, 400, X).prev_sample
    return found


def from_program():
    """It names every operator that an export could."""
    program, output = (
        torch.export.load(SECOND / "program.pt2").module(),
        OUTPUT.clone().requires_grad_(),
    )
    torch.manual_seed(0)
    results = program(output, X, NOISE, torch.tensor([0, 999]))
    return [*results, *torch.autograd.grad(sum(each.sum() for each in results), output)]


def test_the_pickles_of_0_2_0():
    assert_close(from_objects(), torch.load(SECOND / "values.pt")["objects"])


def test_a_program_that_0_2_0_exported():
    assert_close(from_program(), torch.load(SECOND / "values.pt")["program"], rtol=1e-5, atol=1e-6)
