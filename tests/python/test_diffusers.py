"""Whole sampling loops, stored schedulers, and the modes that PyTorch can run a step in."""

import copy
import json
import pickle
import warnings
from unittest import mock

import diffusers
import pytest
import torch
from conftest import ROOT
from lipv.diffusers import DDPMScheduler
from lipv.diffusers._in_lipv import _chain
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

STORED = ROOT / "tests/stored/0.1.0"
KINDS = DDPMScheduler, diffusers.DDPMScheduler


def unet(channels, device):
    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    sizes = {"block_out_channels": (8, 8), "norm_num_groups": 4, "layers_per_block": 1}
    return diffusers.UNet2DModel(8, 3, channels, **blocks, **sizes).to(device).eval()


@torch.no_grad()
def sample(scheduler, network, dtype=torch.float32, **timesteps):
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(2, 3, 8, 8, generator=generator).to(network.device, dtype)
    scheduler.set_timesteps(**timesteps, device=network.device)
    for t in scheduler.timesteps:
        result = scheduler.step(network(x, t).sample, t, x, generator=generator)
        x = result.prev_sample
    # The original adds noise at a last step above 0. Its prediction of x0 is that step's mean.
    return result.pred_original_sample, x, torch.rand(1, generator=generator)


def original(**options):
    """With its table in doubles, since in f32 its own betas have only three or four digits."""
    scheduler = diffusers.DDPMScheduler(**options)
    scheduler.alphas_cumprod = torch.cumprod(1 - scheduler.betas.double(), 0)
    return scheduler


@pytest.mark.parametrize(
    "variance_type", ["learned_range", "fixed_small", "fixed_small_log", "fixed_large"]
)
@pytest.mark.parametrize("timestep_spacing", ["leading", "trailing", "linspace"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"clip_sample": False, "prediction_type": "v_prediction", "rescale_betas_zero_snr": True},
        {"thresholding": True, "sample_max_value": 1.5, "beta_schedule": "squaredcos_cap_v2"},
        {"clip_sample_range": 2.0, "prediction_type": "sample", "steps_offset": 1},
    ],
)
def test_a_seeded_loop_gives_the_same_image(device, variance_type, timestep_spacing, options):
    network = unet(6 if variance_type == "learned_range" else 3, device)
    theirs = original(variance_type=variance_type, timestep_spacing=timestep_spacing, **options)
    ours = DDPMScheduler.from_config(theirs.config)
    image, _, expected_state = sample(theirs, network, num_inference_steps=10)
    with mock.patch("lipv.diffusers.step_in_original", side_effect=AssertionError("no kernel")):
        _, result, state = sample(ours, network, num_inference_steps=10)
    assert torch.equal(ours.timesteps, theirs.timesteps) and state == expected_state
    assert_close(result, image, rtol=0, atol=1e-4)


def test_custom_timesteps_and_copies(device):
    network, theirs = unet(6, device), original(variance_type="learned_range")
    ours = copy.deepcopy(DDPMScheduler.from_config(theirs.config))
    expected, result = (sample(s, network, timesteps=[900, 400, 30, 0]) for s in (theirs, ours))
    assert_close(result, expected, rtol=0, atol=1e-4)


def test_a_pipeline_gives_the_same_image_and_can_be_saved(device, tmp_path):
    pipe = diffusers.DDPMPipeline(
        unet(6, device), diffusers.DDPMScheduler(variance_type="learned_range")
    )

    def image(pipe):
        generator = torch.Generator().manual_seed(1)
        return pipe(2, generator, num_inference_steps=20, output_type="np").images

    expected = image(pipe)
    pipe.scheduler = DDPMScheduler.from_config(pipe.scheduler.config)
    assert_close(image(pipe), expected, rtol=0, atol=1e-4)
    pipe.save_pretrained(tmp_path)
    assert_close(
        image(diffusers.DDPMPipeline.from_pretrained(tmp_path).to(device)),
        expected,
        rtol=0,
        atol=1e-4,
    )


def test_there_are_always_n_steps():
    theirs, ours = (
        kind(timestep_spacing="trailing") for kind in (diffusers.DDPMScheduler, DDPMScheduler)
    )
    theirs.set_timesteps(61)
    ours.set_timesteps(61)
    assert theirs.timesteps.tolist() == [*ours.timesteps.tolist(), -1] and len(ours.timesteps) == 61


@pytest.mark.parametrize("name", ["scheduler.pickle", "pipeline"])
def test_what_0_1_0_stored_gives_the_steps_that_it_gave(name):
    if name == "pipeline":
        pipe = diffusers.DDPMPipeline.from_pretrained(STORED / name, unet=unet(6, "cpu"))
        scheduler = pipe.scheduler
    else:
        scheduler = pickle.loads((STORED / name).read_bytes())
    assert type(scheduler) is DDPMScheduler
    y = torch.linspace(-1.5, 1.5, 8).reshape(1, 2, 4)
    x = torch.linspace(0.9, -0.7, 4).reshape(1, 1, 4)
    generator = torch.Generator().manual_seed(0)
    found = {
        str(int(t)): torch.cat(scheduler.step(y, t, x, generator, return_dict=False)).flatten()
        for t in scheduler.timesteps[[0, 1, 5, -2, -1]]
    }
    steps = json.loads((STORED / "scheduler_steps.json").read_text())[name]
    # PyTorch's linspace and noise may differ in their last bit between processors.
    assert_close(found, {t: torch.tensor(row) for t, row in steps.items()}, rtol=0, atol=5e-7)


def tensors(device, dtype=torch.float32):
    y, x = torch.randn(2, 9, 4, 4, generator=torch.Generator().manual_seed(0)).split([6, 3], 1)
    return y.to(device, dtype), x.to(device, dtype)


def trailing(kind):
    scheduler = kind(variance_type="learned_range", timestep_spacing="trailing")
    scheduler.set_timesteps(4)
    return scheduler


def with_a_tangent(step, y, x):
    with torch.autograd.forward_ad.dual_level():
        result = step(torch.autograd.forward_ad.make_dual(y, torch.ones_like(y)), x)
        return torch.stack(torch.autograd.forward_ad.unpack_dual(result))


def second_derivative(step, y, x):
    y = y.clone().requires_grad_()
    (first,) = torch.autograd.grad(step(y, x).square().sum(), y, create_graph=True)
    return torch.autograd.grad(first.sum(), y)[0]


def in_autocast(step, y, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return torch.zeros(1, dtype=step(y.bfloat16(), x.bfloat16()).dtype)


MODES = {
    "compile": lambda step, y, x: torch.compile(step, backend="eager")(y, x),
    "make_fx": lambda step, y, x: make_fx(step)(-y, -x)(y, x),
    "vmap": lambda step, y, x: torch.vmap(step, randomness="same")(y[None], x[None])[0],
    "inference": lambda step, y, x: torch.inference_mode()(step)(y, x),
    "gradient": lambda step, y, x: step(y.clone().requires_grad_(), x),
    "parameter": lambda step, y, x: torch.no_grad()(step)(y, torch.nn.Parameter(x)),
}


@pytest.mark.parametrize("mode", MODES)
def test_the_last_step_adds_no_noise_in_any_mode(device, mode):
    (y, x), ours = tensors(device), trailing(DDPMScheduler)
    expected = trailing(diffusers.DDPMScheduler).step(y, 249, x).pred_original_sample
    if mode == "make_fx":
        # A trace cannot search the timesteps, in the original either.
        ours.previous_timestep = lambda t: -1
    assert_close(MODES[mode](lambda y, x: ours.step(y, 249, x).prev_sample, y, x), expected)


def whole_graph(step, y, x):
    return torch.compile(step, backend="eager", fullgraph=True)(y, x)


def on_meta(step, y, x):
    return torch.tensor(step(y.to("meta"), x.to("meta")).shape)


def wide(kind, **options):
    """The original's table is in doubles, as lipv's is."""
    return original(**options) if kind is diffusers.DDPMScheduler else kind(**options)


@pytest.mark.parametrize(
    "mode", [whole_graph, MODES["vmap"], with_a_tangent, second_derivative, in_autocast, on_meta]
)
def test_a_step_runs_wherever_the_original_does(device, mode):
    def result(kind):
        scheduler = wide(kind, variance_type="learned_range")
        torch.manual_seed(0)
        return mode(lambda y, x: scheduler.step(y, 300, x, return_dict=False)[0], *tensors(device))

    assert_close(*map(result, KINDS))


def test_without_a_kernel_the_step_takes_the_plain_path(device):
    """As on a GPU that lipv has no kernel for."""
    (y, x), ours = tensors(device), trailing(DDPMScheduler)
    expected = ours.step(y, 499, x, torch.Generator(), return_dict=False)
    with (
        mock.patch("lipv.diffusers.step_in_original", side_effect=AssertionError("handed over")),
        mock.patch("lipv.torch._dispatch.run", side_effect=AssertionError("a kernel")),
    ):
        y = y.as_subclass(type("Tagged", (torch.Tensor,), {}))
        found = ours.step(y, 499, x, torch.Generator(), return_dict=False)
    assert_close([torch.Tensor(part) for part in found], list(expected))


def test_it_remembers_a_few_chains_and_a_loop_needs_one(device):
    y, x = tensors(device)
    _chain.cache_clear()
    for steps in range(1, 20):
        scheduler = DDPMScheduler(variance_type="learned_range", beta_end=0.02 + steps / 1e4)
        scheduler.set_timesteps(steps)
        for t in scheduler.timesteps:
            scheduler.step(y, t, x)
    assert (_chain.cache_info().misses, _chain.cache_info().currsize) == (19, 8)


def test_overrides_and_patches_are_obeyed(device):
    class Counting:
        calls = 0

        def _threshold_sample(self, sample):
            self.calls += 1
            return sample.tanh()

    def result(kind):
        scheduler = type("Own", (Counting, kind), {})(
            variance_type="learned_range", thresholding=True
        )
        scheduler.alphas_cumprod = original().alphas_cumprod
        return scheduler.step(y, 300, x, torch.Generator()).prev_sample, scheduler.calls

    def plain(kind):
        return trailing(kind).step(y, 499, x, torch.Generator()).prev_sample

    y, x = tensors(device)
    assert_close(*map(result, KINDS), rtol=0, atol=0)
    before = plain(DDPMScheduler)
    for name, patch in {
        "DDPMScheduler.step": lambda *_: mock.Mock(prev_sample=x),
        "DDPMScheduler.previous_timestep": lambda self, t: t - 1,
        "DDPMScheduler._get_variance": lambda self, t, predicted_variance: predicted_variance,
        "randn_tensor": lambda *_, **__: 1.0,
    }.items():
        with mock.patch(f"diffusers.schedulers.scheduling_ddpm.{name}", patch):
            assert_close(*map(plain, KINDS), rtol=0, atol=1e-4)
            assert not torch.allclose(plain(DDPMScheduler), before, atol=0.01)


@pytest.mark.parametrize(
    "edit",
    [
        lambda s: setattr(s, "timesteps", s.timesteps[::2]),
        lambda s: setattr(s, "timesteps", torch._neg_view(-s.timesteps)),
        lambda s: setattr(s, "timesteps", s.timesteps.int()),
        lambda s: s.timesteps.data[1:].sub_(7),
        lambda s: setattr(s, "alphas_cumprod", s.alphas_cumprod.repeat_interleave(2)[::2]),
        lambda s: s.alphas_cumprod.numpy().__ipow__(0.5),
        lambda s: s.register_to_config(clip_sample_range=0.5),
        lambda s: s.register_to_config(sample_max_value=[1]),
    ],
)
def test_a_step_reads_the_scheduler_as_it_is_now(device, edit):
    def result(kind):
        scheduler = trailing(kind)
        scheduler.step(y, 999, x)
        edit(scheduler)
        return scheduler.step(y, 999, x, torch.Generator(), return_dict=False)

    y, x = tensors(device)
    assert_close(*map(result, KINDS), rtol=0, atol=1e-4)


def test_a_setting_that_is_a_tensor_may_change_in_place(device):
    (y, x), flag = tensors(device), torch.tensor(True)
    scheduler = DDPMScheduler(variance_type="learned_range", clip_sample=flag)
    assert scheduler.step(y, 500, x).pred_original_sample.max() == 1
    flag.fill_(False)
    assert scheduler.step(y, 500, x).pred_original_sample.max() > 1


def count_waits(function, *arguments):
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function(*arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize("table_on", ["cpu", "cuda"])
@pytest.mark.parametrize("timesteps_on", [None, "cpu", "cuda"])
def test_no_call_waits_for_the_gpu_more_often(device, timesteps_on, table_on, has_gradient):
    if device != "cuda":
        pytest.skip("needs a GPU")
    y, x = tensors(device)
    y.requires_grad_(has_gradient)
    half, per_sample = x.bfloat16(), torch.tensor([0, 500], device=device)
    assert count_waits(x.sum().item) == 1

    def waits(kind):
        scheduler = kind(variance_type="learned_range", timestep_spacing="trailing")
        counts = [count_waits(scheduler.set_timesteps, 4, timesteps_on)] if timesteps_on else []
        scheduler.alphas_cumprod = scheduler.alphas_cumprod.to(table_on)
        for t in [*scheduler.timesteps[-3:], *scheduler.timesteps[-3:].tolist()]:
            counts.append(count_waits(scheduler.step, y, t, x))
        return [*counts, count_waits(scheduler.add_noise, half, half, per_sample)]

    ours, theirs = map(waits, KINDS)
    assert all(own <= their for own, their in zip(ours, theirs, strict=True)), (ours, theirs)


@pytest.mark.parametrize("order", [(0, 2, 1, 3, 4), (0, 1, 2, 4, 3), (0, 4, 1, 2, 3)])
@pytest.mark.parametrize("prediction_type", ["epsilon", "sample"])
def test_permuted_tensors_keep_their_strides(device, order, prediction_type):
    torch.manual_seed(0)
    x, output = (torch.randn(2, 3, 4, 5, 6, device=device).permute(order) for _ in range(2))
    found, expected = (
        kind(prediction_type=prediction_type).step(output, 500, x, torch.manual_seed(1), False)
        for kind in KINDS
    )
    assert_close(found, expected, check_stride=True, rtol=1e-4, atol=1e-4)


def test_half_samples_take_a_number_as_noise(device):
    x, t = torch.ones(2, 3, dtype=torch.float16, device=device), torch.tensor([500, 600])
    assert_close(*(kind().add_noise(x, 0.5, t) for kind in KINDS))
