"""A replacement for the DDPMScheduler of diffusers."""

import functools
from typing import Any

import diffusers
import torch
from diffusers.schedulers.scheduling_ddpm import DDPMSchedulerOutput
from diffusers.utils.torch_utils import randn_tensor

from ._abi import Error
from ._schedule import Schedule

__all__ = ["DDPMScheduler"]

# Loading a saved pipeline looks for this name in the scheduler's module.
SchedulerMixin = diffusers.SchedulerMixin

# "fixed_small_log" is the same variance, by another route.
_VARIANCES = {name: name for name in ("learned_range", "fixed_small", "fixed_large")}
_VARIANCES["fixed_small_log"] = "fixed_small"


class DDPMScheduler(diffusers.DDPMScheduler):  # type: ignore[misc]
    """`pipe.scheduler = DDPMScheduler.from_config(pipe.scheduler.config)`

    It differs from the original in two ways: the last step adds no noise even if its timestep is
    above 0, and `set_timesteps(n)` always gives exactly n steps.
    """

    # from_config reads the options from this signature.
    @functools.wraps(diffusers.DDPMScheduler.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._options()
        self._training = self._chain = Schedule(self.betas)
        self._chain_timesteps: torch.Tensor = self.timesteps

    def _options(self) -> tuple[Any, Any]:
        config = self.config
        if config["variance_type"] not in _VARIANCES:
            supported = ", ".join(map(repr, _VARIANCES))
            raise Error(f"variance_type is {config['variance_type']!r}, but lipv has {supported}")
        clip = threshold = None
        if config["thresholding"]:
            threshold = config["dynamic_thresholding_ratio"], config["sample_max_value"]
        elif config["clip_sample"]:
            clip = config["clip_sample_range"]
        variance = _VARIANCES[config["variance_type"]]
        return (config["prediction_type"], variance, clip, False), threshold

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: str | torch.device | None = None,
        timesteps: list[int] | None = None,
    ) -> None:
        super().set_timesteps(num_inference_steps, device, timesteps)
        if timesteps is None:
            spacing = self.config["timestep_spacing"]
            offset = self.config["steps_offset"] if spacing == "leading" else 0
            self._chain = self._training.respace(num_inference_steps, spacing, offset)
            self.timesteps = torch.from_numpy(self._chain.timesteps).to(device)
            self._chain_timesteps = self.timesteps

    def step(
        self,
        model_output: torch.Tensor,
        timestep: int | torch.Tensor,
        sample: torch.Tensor,
        generator: torch.Generator | None = None,
        return_dict: bool = True,
    ) -> Any:
        # Pipelines may assign their own timesteps. As in the original, those count once
        # set_timesteps has been called.
        is_set = self.custom_timesteps or self.num_inference_steps
        if is_set and self.timesteps is not self._chain_timesteps:
            self._chain, self._chain_timesteps = self._training.keep(self.timesteps), self.timesteps

        # Drawn exactly when the original draws, so that a generator stays in step with it.
        t = timestep.item() if isinstance(timestep, torch.Tensor) else timestep
        device, dtype = model_output.device, model_output.dtype
        noise = randn_tensor(sample.shape, generator, device, dtype) if t > 0 else None
        previous, x0 = self._chain._step_and_x0(model_output, sample, t, noise, *self._options())
        return DDPMSchedulerOutput(previous, x0) if return_dict else (previous, x0)
