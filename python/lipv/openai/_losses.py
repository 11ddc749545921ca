"""The losses and the bound, which compare the two processes."""

import math
import sys
from collections.abc import Callable
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from .. import Generator
from ..torch import losses
from ..torch._tensors import is_plain
from . import _helpers
from ._forward import Indices, noise_like, widened
from ._output import Output
from ._overrides import LOSS
from ._reverse import Keywords, Model, Results, ReverseProcess
from ._settings import LOSSES, meaning

# The helpers are looked up in the package, since that is where a script would patch them.
gd = sys.modules["lipv.openai"]
HELPERS = "mean_flat", "normal_kl", "discretized_gaussian_log_likelihood"


class Losses(ReverseProcess):
    loss_type: Enum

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
        kind = meaning("loss_type", self.loss_type, LOSSES)
        is_vb, steps = kind.endswith("kl"), self.num_timesteps
        weight = {"rescaled_mse": steps / 1000, "rescaled_kl": steps}.get(kind, 1)
        t = self._indices(t, x_start)
        noise = noise_like(x_start, generator) if noise is None else noise
        is_patched = any(getattr(gd, name) is not getattr(_helpers, name) for name in HELPERS)
        has_kernel = not is_patched and self._has_kernel_for(LOSS)
        if has_kernel and is_plain(x_start, noise) and not torch.is_inference_mode_enabled():
            # The kernel makes x_t again, so it serves only if the model leaves x_t as it is.
            x_t = self.schedule.add_noise(widened(x_start), noise, t)
            is_unedited = _watch(x_t)
            output = self._run(model, x_t, t, model_kwargs)
            if is_unedited():
                return self._losses_in_kernel(output, x_start, noise, t, is_vb, weight)
            model = _replay(x_t, output.values)

        x_t = self.q_sample(x_start, t, noise=noise)
        pair: Results = {"x_start": x_start, "x_t": x_t, "t": t}
        if is_vb:
            vb = self._vb_terms_bpd(
                model=model, **pair, clip_denoised=False, model_kwargs=model_kwargs
            )
            return {"loss": vb["output"] * weight}
        unedited, terms = x_t.clone(), {}
        output = self._run(model, x_t, t, model_kwargs)
        predicted, v = output.split(x_t)
        if v is not None and has_kernel:
            # With no way to branch on an edit of x_t, the kernel takes it as part of the noise.
            edit = (x_t - unedited) / self._factor("sqrt_one_minus_alphas_cumprod", t, x_t)
            scored = self._losses_in_kernel(output, x_start, noise + edit, t, is_vb, weight)
            terms["vb"] = scored["vb"]
        elif v is not None:
            frozen = torch.cat([predicted.detach(), v], output.channel_axis)
            vb = self._vb_terms_bpd(model=lambda *_: frozen, **pair, clip_denoised=False)
            terms["vb"] = vb["output"] * weight
        mse = gd.mean_flat((self._target(noise, **pair) - predicted) ** 2)
        return {**terms, "mse": mse, "loss": mse + terms["vb"] if terms else mse}

    def _losses_in_kernel(
        self, output: Output, x0: Tensor, noise: Tensor, t: Tensor, is_vb: bool, weight: float
    ) -> dict[str, Tensor]:
        terms = losses(
            self.schedule,
            output.fold(output.values),
            output.fold(widened(x0)),
            output.fold(noise),
            t,
            # The originals score the lowest timestep with the bins of 8-bit pixels, latents too.
            data="unchecked_pixels",
            objective="vlb" if is_vb else "hybrid",
            vb_weight=None if is_vb else weight,
            **self._kernel_options(output, clip_denoised=False),
        )
        vb = terms.vb if weight == 1 else terms.vb * weight
        if is_vb:
            return {"loss": vb}
        if self._variance() != "learned_range":
            return {"mse": terms.mse, "loss": terms.mse}
        return {"vb": vb, "mse": terms.mse, "loss": terms.loss}

    def _target(self, noise: Tensor, x_start: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        match self._prediction():
            case "mean":
                return self.q_posterior_mean_variance(x_start=x_start, x_t=x_t, t=t)[0]
            case "v_prediction":
                return self._velocity_from_xstart_and_noise(x_start, t, noise)
            case "sample":
                return x_start
        return noise

    def _vb_terms_bpd(
        self,
        model: Model,
        x_start: Tensor,
        x_t: Tensor,
        t: Indices,
        clip_denoised: bool = True,
        model_kwargs: Keywords = None,
    ) -> Results:
        """Each sample's term of the bound in bits per dimension as "output", and "pred_xstart"."""
        t = self._indices(t, x_t)
        true_mean, _, true_log = self.q_posterior_mean_variance(x_start=x_start, x_t=x_t, t=t)
        step = self.p_mean_variance(
            model, x_t, t, clip_denoised=clip_denoised, model_kwargs=model_kwargs
        )
        kl = gd.normal_kl(true_mean, true_log, step["mean"], step["log_variance"])
        likelihood = gd.discretized_gaussian_log_likelihood(
            x_start, means=step["mean"], log_scales=step["log_variance"] / 2
        )
        nats = torch.where(t == 0, gd.mean_flat(-likelihood), gd.mean_flat(kl))
        return {"output": nats / math.log(2), "pred_xstart": step["pred_xstart"]}

    def _prior_bpd(self, x_start: Tensor) -> Tensor:
        """The bound's term for the highest timestep, in bits per dimension."""
        t = torch.full((len(x_start),), self.num_timesteps - 1, device=x_start.device)
        mean, _, log_variance = self.q_mean_variance(x_start, t)
        kl = gd.normal_kl(mean1=mean, logvar1=log_variance, mean2=0.0, logvar2=0.0)
        bits: Tensor = gd.mean_flat(kl) / math.log(2)
        return bits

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
        options: Results = {"clip_denoised": clip_denoised, "model_kwargs": model_kwargs}
        columns = []
        with torch.no_grad():
            for index in reversed(range(self.num_timesteps)):
                t = torch.full((len(x_start),), index, device=x_start.device)
                noise = noise_like(x_start, generator)
                x_t = self.q_sample(x_start=x_start, t=t, noise=noise)
                term = self._vb_terms_bpd(model, x_start=x_start, x_t=x_t, t=t, **options)
                x0 = term["pred_xstart"]
                errors = x0 - x_start, self._predict_eps_from_xstart(x_t, t, x0) - noise
                columns.append([term["output"], *(gd.mean_flat(error**2) for error in errors)])
            prior = self._prior_bpd(x_start)
        vb, xstart_mse, mse = (torch.stack(parts, dim=1) for parts in zip(*columns, strict=True))
        return {
            "total_bpd": vb.sum(dim=1) + prior,
            "prior_bpd": prior,
            "vb": vb,
            "xstart_mse": xstart_mse,
            "mse": mse,
        }


def _watch(x: Tensor) -> Callable[[], bool]:
    """An edit through `.data` changes only the values, and to read a GPU's would be a wait."""

    def values() -> Any:
        return x.numpy(force=True).ravel("K").data if x.is_cpu else b""

    version, before = x._version, bytes(values())
    # Unlike ==, this compares bytes with no second copy.
    return lambda: x._version == version and before.startswith(values())


def _replay(edited: Tensor, output: Tensor) -> Model:
    """Does what the model did, without running it a second time."""

    def model(x: Tensor, t: Tensor, **_: object) -> Tensor:
        x.copy_(edited)
        return output

    return model
