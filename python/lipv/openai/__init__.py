"""The diffusion object and the timestep samplers of guided-diffusion, DiT, MAR and Latte.

A script written for one of them changes its imports and nothing else. As in those codebases, and
unlike the rest of lipv, `t` is an index into the respaced chain.
"""

from ._diffusion import GaussianDiffusion, SpacedDiffusion
from ._factories import (
    create_diffusion,
    create_gaussian_diffusion,
    get_named_beta_schedule,
    space_timesteps,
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
    "create_diffusion",
    "create_gaussian_diffusion",
    "create_named_schedule_sampler",
    "get_named_beta_schedule",
    "space_timesteps",
]
