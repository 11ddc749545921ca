"""Makes a diffusion object from a script's flags."""

from collections.abc import Callable, Sequence

import numpy

from .. import Schedule
from .._options import integer
from ._diffusion import SpacedDiffusion
from ._forward import Table
from ._settings import LossType, ModelMeanType, ModelVarType, meaning

Respacing = str | int | Sequence[int]


def get_named_beta_schedule(schedule_name: str, num_diffusion_timesteps: int) -> Table:
    """The betas of "linear" or "cosine", which DiT and Latte call "squaredcos_cap_v2"."""
    makers = dict(linear=Schedule.linear, cosine=Schedule.cosine, squaredcos_cap_v2=Schedule.cosine)
    schedule = meaning("the noise schedule", schedule_name, makers)(num_diffusion_timesteps)
    return numpy.array(schedule.at(numpy.arange(len(schedule))).beta)


def betas_for_alpha_bar(
    num_diffusion_timesteps: int, alpha_bar: Callable[[float], float], max_beta: float = 0.999
) -> Table:
    """The betas under which the share of signal follows `alpha_bar`, a function on [0, 1]."""
    steps = num_diffusion_timesteps
    kept = numpy.array([alpha_bar(i / steps) for i in range(steps + 1)], numpy.float64)
    return numpy.minimum(1 - kept[1:] / kept[:-1], max_beta)


def space_timesteps(num_timesteps: int, section_counts: Respacing) -> set[int]:
    """The training timesteps that "250", "10,15,20", [10, 15, 20] or "ddim25" keeps."""
    if isinstance(section_counts, list | tuple):
        # Here a list is always counts, even one that `respace` would take for timesteps.
        section_counts = ",".join(str(integer("a count", count)) for count in section_counts)
    # Spacing does not depend on the betas, and the cosine ones exist for every length.
    return set(Schedule.cosine(num_timesteps).respace(section_counts).timesteps.tolist())


def create_gaussian_diffusion(
    *,
    steps: int = 1000,
    learn_sigma: bool = False,
    sigma_small: bool = False,
    noise_schedule: str = "linear",
    use_kl: bool = False,
    predict_xstart: bool = False,
    rescale_timesteps: bool = False,
    rescale_learned_sigmas: bool = False,
    timestep_respacing: Respacing | None = "",
) -> SpacedDiffusion:
    """The factory of guided-diffusion and improved-diffusion."""
    if isinstance(timestep_respacing, str):
        timestep_respacing = timestep_respacing.strip()
    fixed = ModelVarType.FIXED_SMALL if sigma_small else ModelVarType.FIXED_LARGE
    hybrid = LossType.RESCALED_MSE if rescale_learned_sigmas else LossType.MSE
    return SpacedDiffusion(
        betas=get_named_beta_schedule(noise_schedule, steps),
        use_timesteps=space_timesteps(steps, timestep_respacing or steps),
        model_mean_type=ModelMeanType.START_X if predict_xstart else ModelMeanType.EPSILON,
        model_var_type=ModelVarType.LEARNED_RANGE if learn_sigma else fixed,
        loss_type=LossType.RESCALED_KL if use_kl else hybrid,
        rescale_timesteps=rescale_timesteps,
    )


def create_diffusion(
    timestep_respacing: Respacing | None,
    noise_schedule: str = "linear",
    use_kl: bool = False,
    sigma_small: bool = False,
    predict_xstart: bool = False,
    learn_sigma: bool = True,
    rescale_learned_sigmas: bool = False,
    diffusion_steps: int = 1000,
) -> SpacedDiffusion:
    """The factory of DiT, MAR and Latte. It learns the variance by default."""
    return create_gaussian_diffusion(
        steps=diffusion_steps,
        learn_sigma=learn_sigma,
        sigma_small=sigma_small,
        noise_schedule=noise_schedule,
        use_kl=use_kl,
        predict_xstart=predict_xstart,
        rescale_learned_sigmas=rescale_learned_sigmas,
        timestep_respacing=timestep_respacing,
    )
