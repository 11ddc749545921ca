"""A replacement for the DDPMScheduler of diffusers."""

from collections.abc import Callable
from typing import Any

import diffusers
import torch
from diffusers.schedulers.scheduling_ddpm import DDPMSchedulerOutput

from .. import Error
from ._in_lipv import step_in_lipv
from ._original import step_in_original
from ._reading import is_stock, table_of
from ._refusals import refuse_shapes

__all__ = ["DDPMScheduler"]

# Loading a saved pipeline looks for this name in the scheduler's module.
SchedulerMixin = diffusers.SchedulerMixin


class DDPMScheduler(diffusers.DDPMScheduler):  # type: ignore[misc]
    """`pipe.scheduler = DDPMScheduler.from_config(pipe.scheduler.config)`

    It keeps no state of its own, so it obeys whatever the original obeys. It differs in two ways:
    the last step adds no noise even if its timestep is above 0, and `set_timesteps(n)` never gives
    a step too many. Where the original has a fault, it gives the right value or names the cause.
    """

    timesteps: torch.Tensor

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: str | torch.device | None = None,
        timesteps: list[int] | None = None,
    ) -> None:
        if num_inference_steps is None and (timesteps is None or not len(timesteps)):
            raise Error("set_timesteps needs num_inference_steps, or at least one timestep")
        try:
            super().set_timesteps(num_inference_steps, device, timesteps)
        except ZeroDivisionError:
            raise Error("num_inference_steps is 0, but must be at least 1") from None
        # Rounding can carry the original's trailing range one step on, to timestep -1.
        is_trailing = self.config.timestep_spacing == "trailing"
        if is_trailing and len(self.timesteps) - 1 == num_inference_steps:
            self.timesteps = self.timesteps[:-1]

    def step(
        self,
        model_output: torch.Tensor,
        timestep: int | torch.Tensor,
        sample: torch.Tensor,
        generator: torch.Generator | None = None,
        return_dict: bool = True,
    ) -> Any:
        if not _inherits_stock_step(type(self)):
            return super().step(model_output, timestep, sample, generator, return_dict)

        refuse_shapes(self, model_output, timestep, sample)
        table = table_of(self, timestep)
        if getattr(timestep, "ndim", 0) or not sample.is_floating_point():
            # In the original's arithmetic, either of these brings in the table's type.
            sample = sample.to(torch.promote_types(sample.dtype, table.dtype))
            timestep = torch.as_tensor(timestep).reshape(())
        arguments = self, table, model_output, timestep, sample, generator
        results = step_in_lipv(*arguments) or step_in_original(*arguments)
        return DDPMSchedulerOutput(*results) if return_dict else results

    def add_noise(
        self, original_samples: torch.Tensor, noise: torch.Tensor, timesteps: torch.Tensor
    ) -> torch.Tensor:
        return _with_a_wide_table(super().add_noise, original_samples, noise, timesteps)

    def get_velocity(
        self, sample: torch.Tensor, noise: torch.Tensor, timesteps: torch.Tensor
    ) -> torch.Tensor:
        return _with_a_wide_table(super().get_velocity, sample, noise, timesteps)


def _inherits_stock_step(kind: type) -> bool:
    # torch.compile cannot look into super().step itself.
    bases = kind.__mro__
    for base in bases[bases.index(DDPMScheduler) + 1 :]:
        if "step" in vars(base):
            break
    return is_stock(vars(base)["step"])


def _with_a_wide_table(
    method: Callable[..., torch.Tensor], sample: torch.Tensor, noise: torch.Tensor, timesteps: Any
) -> torch.Tensor:
    """The original casts alphas_cumprod to the sample's type, and in a half type 0.9999 is 1."""
    if sample.dtype in (torch.float32, torch.float64) or sample.is_complex():
        return method(sample, noise, timesteps)
    # The type that the original gives, under autocast too.
    like = torch.as_tensor(noise)
    dtype = (sample.new_empty(0) ** 0.5 * like.new_empty((0,) * like.dim())).dtype
    return method(sample.float(), noise, timesteps).to(dtype)
