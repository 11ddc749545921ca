"""One step along the chain, by each sampler."""

from typing import Any, TypeGuard

import torch
from torch import Tensor

from .. import Error, Generator, History
from ._forward import Indices, noise_like, widened
from ._output import Output
from ._overrides import DDIM_STEP, STEP
from ._reverse import Denoiser, Guide, Keywords, Model, Results, ReverseProcess


class Steps(ReverseProcess):
    def _as_called(self, model: Model) -> Model:
        """The model as p_mean_variance would call it."""
        return model

    def _step_in_kernel(
        self, output: Output, x: Tensor, t: Any, clip: bool, noise: Tensor | None, **options: Any
    ) -> Results:
        sample, x0 = self.schedule._step_with_x0(
            output.fold(output.values),
            output.fold(widened(x)),
            t,
            noise=None if noise is None else output.fold(noise),
            **self._kernel_options(output, clip),
            **options,
        )
        return {"sample": output.unfold(sample, x), "pred_xstart": output.unfold(x0, x)}

    def p_sample(
        self,
        model: Model,
        x: Tensor,
        t: Indices,
        clip_denoised: bool = True,
        denoised_fn: Denoiser | None = None,
        cond_fn: Guide | None = None,
        model_kwargs: Keywords = None,
        temperature: float = 1.0,
        *,
        generator: Generator | None = None,
    ) -> Results:
        """A draw of the previous x as "sample", and "pred_xstart". `temperature` scales its noise.

        The noise is drawn after the model has run and before cond_fn does, also where t is 0.
        """
        t = self._indices(t, x)
        options: Results = {"generator": generator, "temperature": temperature}
        if denoised_fn is None and cond_fn is None and self._has_kernel_for(STEP):
            output = self._run(self._as_called(model), x, t, model_kwargs)
            noise = torch.randn_like(x) if generator is None else None
            return self._step_in_kernel(output, x, t, clip_denoised, noise, **options)

        limits: Results = {"clip_denoised": clip_denoised, "denoised_fn": denoised_fn}
        step = self.p_mean_variance(model, x, t, **limits, model_kwargs=model_kwargs)
        noise = torch.randn_like(x) if generator is None else None
        # A step from 0 is its noise alone, and the same noise as above, whatever its source.
        zero = torch.zeros_like(step["mean"])
        small_noise = self.schedule.step(
            zero, zero, t, noise=noise, prediction="sample", variance="fixed_small", **options
        )
        if _is_given(cond_fn):
            step["mean"] = self.condition_mean(cond_fn, step, x, t, model_kwargs=model_kwargs)
        excess = step["log_variance"] - self._factor("posterior_log_variance_clipped", t, zero)
        sample = step["mean"] + (excess / 2).exp() * small_noise
        return {"sample": sample, "pred_xstart": step["pred_xstart"]}

    def ddim_sample(
        self,
        model: Model,
        x: Tensor,
        t: Indices,
        clip_denoised: bool = True,
        denoised_fn: Denoiser | None = None,
        cond_fn: Guide | None = None,
        model_kwargs: Keywords = None,
        eta: float = 0.0,
        *,
        generator: Generator | None = None,
    ) -> Results:
        """DDIM's "sample" and "pred_xstart". Noise is drawn even where `eta` is 0."""
        arguments = model, x, t, clip_denoised, denoised_fn, cond_fn, model_kwargs
        return self._implicit_step(*arguments, eta, generator)

    def _implicit_step(
        self,
        model: Model,
        x: Tensor,
        t: Indices,
        clip_denoised: bool,
        denoised_fn: Denoiser | None,
        cond_fn: Guide | None,
        model_kwargs: Keywords,
        eta: float,
        generator: Generator | None = None,
        history: History | None = None,
    ) -> Results:
        """A step of DDIM or, with a history, of multistep."""
        sampler = "ddim" if history is None else "multistep"
        options: Results = {"sampler": sampler, "eta": eta, "history": history}
        draws = history is None or eta != 0
        # A history is checked much faster against one number than against a tensor.
        index, t = t, self._indices(t, x)
        index = index if isinstance(index, int) else t
        if denoised_fn is None and cond_fn is None and self._has_kernel_for(DDIM_STEP):
            output = self._run(self._as_called(model), x, t, model_kwargs)
            noise = noise_like(x, generator) if draws else None
            return self._step_in_kernel(output, x, index, clip_denoised, noise, **options)

        x0 = self._guided_x0(model, x, t, clip_denoised, denoised_fn, cond_fn, model_kwargs)
        # The step finds epsilon from x and x0, so it gets the x that holds this epsilon.
        x_t = self.schedule.add_noise(x0, self._predict_eps_from_xstart(x, t, x0), t)
        noise = noise_like(x, generator) if draws else None
        sample = self.schedule.step(
            x0, x_t, index, noise=noise, prediction="sample", variance="fixed_small", **options
        )
        return {"sample": sample, "pred_xstart": x0}

    def ddim_reverse_sample(
        self,
        model: Model,
        x: Tensor,
        t: Indices,
        clip_denoised: bool = True,
        denoised_fn: Denoiser | None = None,
        *,
        cond_fn: Guide | None = None,
        model_kwargs: Keywords = None,
        eta: float = 0.0,
    ) -> Results:
        """DDIM's step towards noise. The originals order the last three arguments differently."""
        if eta:
            raise Error(f"eta is {eta}, but only a step without noise can be reversed: pass 0")
        t = self._indices(t, x)
        x0 = self._guided_x0(model, x, t, clip_denoised, denoised_fn, cond_fn, model_kwargs)
        eps, highest = self._noise_in(x, t, x0), len(self.schedule) - 1
        x_next = self.schedule.add_noise(x0, eps, (t + 1).clamp(max=highest))
        is_within = (t < highest).view(len(x), *[1] * (x.ndim - 1))
        return {"sample": x_next.where(is_within, eps), "pred_xstart": x0}

    def _guided_x0(
        self,
        model: Model,
        x: Tensor,
        t: Tensor,
        clip_denoised: bool,
        denoised_fn: Denoiser | None,
        cond_fn: Guide | None,
        model_kwargs: Keywords,
    ) -> Tensor:
        limits: Results = {"clip_denoised": clip_denoised, "denoised_fn": denoised_fn}
        step = self.p_mean_variance(model, x, t, **limits, model_kwargs=model_kwargs)
        if _is_given(cond_fn):
            step = self.condition_score(cond_fn, step, x, t, model_kwargs=model_kwargs)
        x0: Tensor = step["pred_xstart"]
        return x0


def _is_given(cond_fn: Guide | None) -> TypeGuard[Guide]:
    """improved-diffusion has model_kwargs where the others have cond_fn."""
    if cond_fn is not None and not callable(cond_fn):
        raise Error(
            f"cond_fn is a {type(cond_fn).__name__}, but must be a function: pass model_kwargs by "
            "name"
        )
    return cond_fn is not None
