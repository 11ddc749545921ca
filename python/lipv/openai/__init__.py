"""The diffusion object and the timestep samplers of guided-diffusion, DiT, MAR and Latte.

A script written for one of them changes its imports and nothing else. As in those codebases, and
unlike the rest of lipv, `t` is an index into the respaced chain.
"""

from ._differences import differences
from ._diffusion import GaussianDiffusion, SpacedDiffusion
from ._factories import (
    betas_for_alpha_bar,
    create_diffusion,
    create_gaussian_diffusion,
    get_named_beta_schedule,
    space_timesteps,
)
from ._helpers import (
    _extract_into_tensor,
    discretized_gaussian_log_likelihood,
    mean_flat,
    normal_kl,
)
from ._samplers import (
    LossAwareSampler,
    LossSecondMomentResampler,
    ScheduleSampler,
    UniformSampler,
    create_named_schedule_sampler,
)
from ._settings import LossType, ModelMeanType, ModelVarType

__all__ = [
    "GaussianDiffusion",
    "LossAwareSampler",
    "LossSecondMomentResampler",
    "LossType",
    "ModelMeanType",
    "ModelVarType",
    "ScheduleSampler",
    "SpacedDiffusion",
    "UniformSampler",
    "_extract_into_tensor",
    "betas_for_alpha_bar",
    "create_diffusion",
    "create_gaussian_diffusion",
    "create_named_schedule_sampler",
    "differences",
    "discretized_gaussian_log_likelihood",
    "get_named_beta_schedule",
    "mean_flat",
    "normal_kl",
    "space_timesteps",
]
