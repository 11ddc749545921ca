"""The diffusion object: the two processes, with the losses and the bound that compare them."""

from collections.abc import Iterable
from enum import Enum

import numpy
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .. import Error, Generator, Schedule
from ..torch import losses
from ._forward import Indices, noise_like, widened
from ._reverse import Keywords, Model, Results
from ._sampling import Sampling
from ._settings import LOSSES, meaning

FUSED = {"q_sample", "q_posterior_mean_variance", "_predict_xstart_from_eps", "_vb_terms_bpd"}
"""The methods whose work happens inside lipv's kernels."""

DATA = "unchecked_pixels"
"""The originals score the lowest timestep with the bins of 8-bit pixels, latents too."""


class GaussianDiffusion(Sampling):
    """A whole chain of betas, and how a network's output is read and trained."""

    def __init__(
        self,
        *,
        betas: ArrayLike,
        model_mean_type: Enum,
        model_var_type: Enum,
        loss_type: Enum,
        rescale_timesteps: bool = False,
    ) -> None:
        super().__init__(betas, model_mean_type, model_var_type, rescale_timesteps)
        meaning("loss_type", loss_type, LOSSES)
        self.loss_type = loss_type

    def __init_subclass__(cls) -> None:
        for name in FUSED:
            if getattr(cls, name, None) is not getattr(GaussianDiffusion, name, None):
                raise Error(
                    f"{cls.__name__} overrides {name}, which lipv's kernels would not call: "
                    "override training_losses or p_sample instead"
                )

    def training_losses(
        self,
        model: Model,
        x_start: Tensor,
        t: Indices,
        model_kwargs: Keywords = None,
        noise: Tensor | None = None,
        *,
        generator: Generator | None = None,
    ) -> dict[str, Tensor]:
        """Each sample's "loss". A hybrid one is the sum of "mse" and, if it is learned, "vb"."""
        objective, weight_per_step = meaning("loss_type", self.loss_type, LOSSES)
        weight = 1.0 if weight_per_step is None else weight_per_step * self.num_timesteps
        t = self._indices(t, x_start)
        noise = noise_like(x_start, generator) if noise is None else noise
        x_t = self.schedule.add_noise(widened(x_start), noise, t)
        output = self._read(self._call(model, x_t, t, model_kwargs), x_t, t, clip_denoised=False)
        terms = losses(
            self.schedule,
            output.values,
            output.fold(widened(x_start)),
            output.fold(noise),
            t,
            data=DATA,
            objective=objective,
            vb_weight=None if objective == "vlb" else weight,
            **output.options,
        )
        if objective == "vlb":
            return {"loss": terms.vb * weight}
        if output.options["variance"] != "learned_range":
            return {"mse": terms.mse, "loss": terms.mse}
        return {"vb": terms.vb * weight, "mse": terms.mse, "loss": terms.loss}

    def _term_of_the_bound(
        self, step: Results, x0: Tensor, noise: Tensor, x_t: Tensor, index: int
    ) -> Tensor:
        """A subclass may return any Gaussian, so this scores the x0 and v that would give it."""
        at = self.schedule.at(index)
        predicted = (step["mean"].double() - at.mean_x * x_t.double()) / at.mean_x0
        # Where the gap is 0, v makes no difference.
        share = (step["log_variance"].double() - at.min_log_variance) / (at.gap or 1)
        output = torch.cat([predicted, (2 * share - 1).expand_as(predicted)], 1)
        return losses(self.schedule, output, x0, noise, index, data=DATA, prediction="sample").vb

    def calc_bpd_loop(
        self,
        model: Model,
        x_start: Tensor,
        clip_denoised: bool = True,
        model_kwargs: Keywords = None,
        *,
        generator: Generator | None = None,
    ) -> dict[str, Tensor]:
        """The bound in bits per dimension, "total_bpd", which is "prior_bpd" plus all of "vb".

        "vb", "xstart_mse" and epsilon's "mse" have a column for each index, from the highest down.
        """
        x0, columns = widened(x_start), []
        with torch.no_grad():
            for index in reversed(range(self.num_timesteps)):
                t = torch.full((len(x0),), index, device=x0.device)
                noise = noise_like(x_start, generator)
                x_t = self.schedule.add_noise(x0, noise, index)
                step = self.p_mean_variance(model, x_t, t, clip_denoised, model_kwargs=model_kwargs)
                x0_error = (step["pred_xstart"] - x0).square().flatten(1).mean(1)
                vb = self._term_of_the_bound(step, x0, noise, x_t, index)
                columns.append((vb.to(x0_error.dtype), x0_error))
        vb, xstart_mse = (torch.stack(parts, dim=1) for parts in zip(*columns, strict=True))
        # An error in x0 is that in epsilon times sqrt((1 - a) / a).
        indices = torch.arange(self.num_timesteps - 1, -1, -1, device=x0.device)
        mse = xstart_mse / self._factor("sqrt_recipm1_alphas_cumprod", indices, vb).T.square()
        prior = self.schedule.prior_bpd(x0.detach())
        return {
            "total_bpd": vb.sum(dim=1) + prior,
            "prior_bpd": prior,
            "vb": vb,
            "xstart_mse": xstart_mse,
            "mse": mse,
        }


class SpacedDiffusion(GaussianDiffusion):
    """The chain through `use_timesteps` alone. The model gets `timestep_map[t]` for the index t."""

    def __init__(
        self,
        use_timesteps: Iterable[int],
        *,
        betas: ArrayLike,
        model_mean_type: Enum,
        model_var_type: Enum,
        loss_type: Enum,
        rescale_timesteps: bool = False,
    ) -> None:
        training = Schedule(betas)
        self.use_timesteps = set(use_timesteps)
        self.original_num_steps = len(training)
        kept = training.keep(self.use_timesteps)
        self.timestep_map: list[int] = kept.timesteps[::-1].tolist()
        # Scripts may edit the map. This copy tells when the one on the devices is out of date.
        self._uploaded_map = list(self.timestep_map)
        super().__init__(
            betas=kept.at(numpy.array(self.timestep_map)).beta,
            model_mean_type=model_mean_type,
            model_var_type=model_var_type,
            loss_type=loss_type,
            rescale_timesteps=rescale_timesteps,
        )

    def _scale_timesteps(self, t: Tensor) -> Tensor:
        """Rescaling comes after the look-up in timestep_map."""
        return t

    def _model_timesteps(self, t: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and self._uploaded_map != self.timestep_map:
            self._uploaded_map, self._uploaded = list(self.timestep_map), {}
        timesteps = self._on_device(
            ("timestep_map", t.device), lambda: torch.tensor(self.timestep_map, device=t.device)
        ).index_select(0, t)
        if self.rescale_timesteps:
            return timesteps.float() * (1000 / self.original_num_steps)
        return timesteps if t.dtype is torch.int64 else timesteps.int()
