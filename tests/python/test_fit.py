"""The fitted variance and spacing. tests/abi/fit.rs holds their maths."""

import copy
import pickle
import sys

import diffusers
import lipv
import numpy
import pytest
import torch
from conftest import ROOT, run
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

FULL = lipv.Schedule.cosine(1000)
FITTED = FULL.fit([999, 0, 500], [0.3, 1e-4, 0.05])
X = lipv.normal((2, 3), 1, "f8")


def log_variance(schedule, t):
    return schedule.posterior(X, X, t, variance="fitted").log_variance


def test_the_variance_follows_its_definition():
    step = FITTED.respace(3).at(500)
    expected = numpy.log(step.beta_tilde + step.mean_x0**2 * 0.05)
    assert_allclose(log_variance(FITTED.respace(3), 500), expected, rtol=1e-14)


def test_errors_survive_respacing_copying_and_pickling():
    chosen = FITTED.respace(25, "fitted")
    refitted = (
        FULL.fit([3], [7])
        .respace(10)
        .fit((0, 500, 999), torch.tensor([1e-4, 0.05, 0.3], dtype=torch.float64))
    )
    twins = copy.deepcopy(chosen), pickle.loads(pickle.dumps(chosen)), refitted
    for twin in (pickle.loads(pickle.dumps(twin)).respace("25", " Fitted") for twin in twins):
        assert_array_equal(twin.timesteps, chosen.timesteps)
        for t in chosen.timesteps:
            assert_array_equal(log_variance(twin, t), log_variance(chosen, t))


def test_gradients_pass_through_it():
    def calls(output, x):
        options = {"variance": "fitted", "t": [0, 500]}
        step = FITTED.step(output, x, noise=X, classifier_grad=x, **options)
        return step, FITTED.loss(output, x, X, data="continuous", objective="vlb", **options).loss

    assert torch.autograd.gradcheck(
        calls, [torch.tensor(X * k, requires_grad=True) for k in (1, 2)]
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: log_variance(FULL, 5), "has no fit"),
        (lambda: FULL.respace(5, "fitted"), "has no fit"),
        (lambda: FULL.fit([1, 2], [0.1]), "2 timesteps, but 1 errors"),
        (lambda: FULL.fit([1.5], [0.1]), "whole numbers"),
        (lambda: FULL.fit([-1], [0.1]), r"timesteps\[0\] is -1"),
        (lambda: FULL.fit([1], [numpy.nan]), r"errors\[0\] is NaN"),
    ],
)
def test_refusals_name_their_cause(call, words):
    with pytest.raises(lipv.Error, match=words):
        call()


def test_the_example_lowers_the_bound_of_a_tiny_model(tmp_path):
    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    unet = diffusers.UNet2DModel(8, **blocks, block_out_channels=(8,), norm_num_groups=4)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(tmp_path / "model")
    for name, mode in enumerate(["RGB", "L", "RGBA", "RGB"]):
        pixels = numpy.random.default_rng(name).integers(0, 256, (8 + name, 8, 3), numpy.uint8)
        Image.fromarray(pixels).convert(mode).save(tmp_path / f"{name}.png")
    options = "--model", "model", "--steps", "5", *tmp_path.glob("*.png")
    printed = run(
        sys.executable, ROOT / "examples/fit.py", *options, cwd=tmp_path, PYTHONPATH=ROOT / "python"
    )
    even, chosen = (list(map(float, line.split()[-3:])) for line in printed.splitlines()[1:3])
    assert chosen[2] < even[2] < min(even[:2])
    saved = pickle.loads((tmp_path / "fitted.pickle").read_bytes())
    assert len(saved) == 5 and numpy.isfinite(log_variance(saved, 999)).all()
