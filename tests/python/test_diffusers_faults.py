"""Where the original gives NaN or an obscure error, lipv gives the right value or the cause."""

from unittest import mock

import diffusers
import lipv
import pytest
import torch
from lipv.diffusers import DDPMScheduler
from torch.testing import assert_close


@pytest.fixture
def tensors(device):
    """The network's mean, its v, and x."""
    return torch.randn(3, 2, 3, 4, 4, generator=torch.Generator().manual_seed(0)).to(device)


def step(scheduler, y, t, x):
    torch.manual_seed(1)
    return scheduler.step(y, t, x, return_dict=False)


def handed_over(scheduler, y, t, x):
    with mock.patch("lipv.diffusers.step_in_lipv", return_value=None):
        return step(scheduler, y, t, x)


def compiled(scheduler, y, t, x):
    torch.compiler.reset()
    # The original's search of its timesteps breaks a graph too.
    is_whole = scheduler.num_inference_steps is None
    function = torch.compile(scheduler.step, backend="aot_eager", fullgraph=is_whole)
    torch.manual_seed(1)
    return function(y, t, x, return_dict=False)


@pytest.fixture(params=[step, handed_over, compiled])
def mended(request):
    """Each way in which lipv runs a step. The gradient must be a number too."""

    def run(scheduler, y, t, x):
        y = y.clone().requires_grad_()
        results = request.param(scheduler, y, t, x)
        (gradient,) = torch.autograd.grad(results[0].sum(), y)
        assert gradient.isfinite().all()
        return results

    return run


def is_spoiled(*arguments):
    return not step(*arguments)[0].isfinite().all()


def both(**config):
    return DDPMScheduler(**config), diffusers.DDPMScheduler(**config)


def test_fixed_large_log_is_the_large_variance(tensors, mended):
    (ours, theirs), (y, _, x) = both(variance_type="fixed_large_log"), tensors
    assert is_spoiled(theirs, y, 500, x)
    expected = step(diffusers.DDPMScheduler(variance_type="fixed_large"), y, 500, x)
    assert_close(mended(ours, y, 500, x), expected, rtol=0, atol=2e-5)


def test_a_first_beta_of_0_ends_at_x0(tensors, mended):
    (ours, theirs), (y, _, x) = both(beta_start=0), tensors
    assert is_spoiled(theirs, y, 0, x)
    assert_close(mended(ours, y, 0, x), (x.clamp(-1, 1),) * 2)


def test_a_repeated_timestep_leaves_x_as_it_is(tensors, mended):
    (ours, theirs), (y, v, x) = both(variance_type="learned_range"), tensors
    for scheduler in ours, theirs:
        scheduler.set_timesteps(4)
        scheduler.timesteps = torch.tensor([600, 600, 300, 0])
    assert is_spoiled(theirs, torch.cat([y, v], 1), 600, x)
    assert_close(mended(ours, torch.cat([y, v], 1), 600, x)[0], x)


def test_clipping_at_zero_snr_gives_0_where_epsilon_is_x(tensors, mended):
    (ours, theirs), (y, _, x) = both(rescale_betas_zero_snr=True), tensors
    x = torch.where(x > 0, y.detach(), x)
    assert is_spoiled(theirs, y, 999, x)
    previous, x0 = mended(ours, y, 999, x)
    assert previous.isfinite().all() and torch.equal(x0, (x - y).sign())


def test_thresholding_takes_samples_of_one_axis(tensors, mended):
    (ours, theirs), (y, _, x) = both(thresholding=True, sample_max_value=None), tensors
    with pytest.raises(TypeError):
        step(theirs, y.flatten(1), 500, x.flatten(1))
    expected = [result.flatten(1) for result in step(theirs, y, 500, x)]
    assert_close(list(mended(ours, y.flatten(1), 500, x.flatten(1))), expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("run", [step, handed_over, compiled])
def test_thresholding_keeps_a_nan_to_its_element(tensors, run):
    (ours, theirs), (y, _, x) = both(thresholding=True, sample_max_value=3), tensors
    y[0, 0, 0, 0] = x[0, 0, 0, 0] = 0
    expected = [result.clone() for result in step(theirs, y, 500, x)]
    for tensor in y, *expected:
        tensor[0, 0, 0, 0] = torch.nan
    assert step(theirs, y, 500, x)[0][0].isnan().all()
    assert_close(list(run(ours, y, 500, x)), expected, rtol=0, atol=2e-5, equal_nan=True)


@pytest.mark.parametrize("t", [1, 2])
def test_the_lowest_timesteps_keep_their_digits(tensors, mended, t):
    (ours, theirs), (y, v, x) = both(beta_start=0, variance_type="learned_range"), tensors
    theirs.alphas_cumprod = (1 - theirs.betas.double()).cumprod(0)
    y = torch.cat([y, v], 1)
    assert_close(mended(ours, y, t, x), step(theirs, y, t, x))


def test_a_table_that_underflows_in_f32_still_steps(device, mended):
    ours, theirs = both(num_train_timesteps=20_000, prediction_type="v_prediction")
    y, x = torch.randn(2, 1, 3, 4, generator=torch.Generator().manual_seed(0)).to(device)
    assert is_spoiled(theirs, y, 19_999, x)
    theirs.alphas_cumprod = (1 - theirs.betas.double()).cumprod(0)
    assert_close(mended(ours, y, 19_999, x), step(theirs, y, 19_999, x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_types_keep_the_lowest_noise_levels(device, dtype):
    scheduler, t = DDPMScheduler(), torch.tensor([0, 2, 10])
    zeros, ones = torch.tensor([[0.0] * 3, [1.0] * 3], dtype=dtype, device=device)
    levels = torch.tensor([0.01, 0.018966, 0.046833], dtype=dtype, device=device)
    assert_close(scheduler.add_noise(zeros, ones, t), levels)
    assert_close(scheduler.get_velocity(ones, zeros, t), -levels)


def with_steps(count, **config):
    scheduler = DDPMScheduler(**config)
    scheduler.set_timesteps(count)
    return scheduler


def edited(scheduler, **attributes):
    vars(scheduler).update(attributes)
    return scheduler


RANGE = {"variance_type": "learned_range"}
RISING = torch.tensor([100, 500, 900])


@pytest.mark.parametrize(
    ("scheduler", "t", "has_v", "cause"),
    [
        (with_steps(10), 3, False, "not an index"),
        (edited(with_steps(10), timesteps=RISING[:0]), 3, False, "0 timesteps"),
        (with_steps(1000, steps_offset=1), 1000, False, "steps_offset"),
        (with_steps(10, trained_betas=[0.01] * 100), 900, False, "100 entries.*trained_betas"),
        (DDPMScheduler(), torch.tensor([5, 6]), False, "one timestep for the whole batch"),
        (DDPMScheduler(), 5, True, "takes no variance channels"),
        (DDPMScheduler(**RANGE), 5, False, "pipeline discards them"),
        (edited(DDPMScheduler(**RANGE), variance_type="fixed_small"), 5, False, "set both"),
        (edited(with_steps(3, **RANGE), timesteps=RISING), 100, True, "timesteps must fall"),
        (DDPMScheduler(beta_end=3), 501, False, "fall from 1 towards 0"),
        (DDPMScheduler(rescale_betas_zero_snr=True, clip_sample=False), 999, False, "terminal SNR"),
        (DDPMScheduler(rescale_betas_zero_snr=True, thresholding=True), 999, False, "terminal SNR"),
    ],
)
def test_a_hopeless_step_names_its_cause_and_draws_nothing(tensors, scheduler, t, has_v, cause):
    (y, v, x), generator = tensors, torch.Generator()
    before = generator.get_state()
    with pytest.raises(lipv.Error, match=cause):
        scheduler.step(torch.cat([y, v], 1) if has_v else y, t, x, generator)
    assert torch.equal(generator.get_state(), before)


@pytest.mark.parametrize("width", [2, 3])
def test_an_output_wider_than_a_sample_of_one_channel_is_not_broadcast(width):
    with pytest.raises(lipv.Error, match=f"shape .1, {width}, 4. and sample has .1, 1, 4."):
        DDPMScheduler().step(torch.ones(1, width, 4), 400, torch.ones(1, 1, 4))


def test_a_negative_learned_variance_is_named_on_the_cpu():
    with pytest.raises(lipv.Error, match="some of it is negative"):
        DDPMScheduler(variance_type="learned").step(-torch.ones(1, 2, 4), 5, torch.ones(1, 1, 4))


@pytest.mark.parametrize("spacing", ["leading", "trailing"])
@pytest.mark.parametrize("options", [{"num_inference_steps": 0}, {}, {"timesteps": []}])
def test_asking_for_no_steps_is_named(spacing, options):
    with pytest.raises(lipv.Error, match="num_inference_steps"):
        DDPMScheduler(timestep_spacing=spacing).set_timesteps(**options)
