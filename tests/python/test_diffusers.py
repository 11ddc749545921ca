import copy

import diffusers
import lipv
import pytest
import torch
from lipv.diffusers import DDPMScheduler
from torch.testing import assert_close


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
    (image, _, expected_state), (_, result, state) = (
        sample(s, network, num_inference_steps=10) for s in (theirs, ours)
    )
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


@pytest.mark.parametrize("variance_type", ["learned", "fixed_large_log"])
def test_unsupported_options_raise(variance_type):
    with pytest.raises(lipv.Error, match=variance_type):
        DDPMScheduler(variance_type=variance_type)
