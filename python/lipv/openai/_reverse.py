"""The reverse process p: what a network's output means, and one step back along the chain."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, NamedTuple, TypedDict

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .. import Error, Generator
from ._forward import ForwardProcess, Indices, widened
from ._settings import PREDICTIONS, VARIANCES, meaning

Model = Callable[..., Any]
"""Takes x, the training timesteps and `model_kwargs`. It may return (output, anything)."""
Guide = Callable[..., Tensor]
"""Takes what the model takes, and returns the gradient of a log-probability by x."""
Denoiser = Callable[[Tensor], Tensor]
Keywords = Mapping[str, Any] | None
Results = dict[str, Any]


class Options(TypedDict):
    prediction: str
    variance: str
    clip: float | None
    channels_last: bool


class Output(NamedTuple):
    """A network's output, with the options under which lipv's calls read it."""

    values: Tensor
    options: Options
    extra: Any
    channel_axis: int

    def fold(self, x: Tensor) -> Tensor:
        """Channels on a later axis, as in Latte, become channels-last with the axes after them."""
        return x if self.channel_axis == 1 else x.flatten(self.channel_axis)

    def unfold(self, result: Tensor, x: Tensor) -> Tensor:
        return result if self.channel_axis == 1 else result.reshape(x.shape)


def _channel_axis(values: Tensor, x: Tensor, is_learned: bool) -> int:
    """The axis on which the output has v after its prediction."""
    found, shape = tuple(values.shape), tuple(x.shape)
    needed = "twice the channels" if is_learned else "that shape"
    if found == shape:
        if not is_learned:
            return 1
        needed = "v channels: without them, use learn_sigma=False"
    for axis in range(1, len(shape)):
        if found == (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]):
            if is_learned:
                return axis
            needed = "that shape: with v channels, use learn_sigma=True"
    raise Error(f"the model's output has shape {found}, but x has {shape} and so it needs {needed}")


class ReverseProcess(ForwardProcess):
    def __init__(
        self, betas: ArrayLike, model_mean_type: Enum, model_var_type: Enum, rescale_timesteps: bool
    ) -> None:
        super().__init__(betas)
        self.model_mean_type, self.model_var_type = model_mean_type, model_var_type
        self.rescale_timesteps = rescale_timesteps
        self._options(False)

    def _options(self, clip_denoised: bool) -> Options:
        return {
            "prediction": meaning("model_mean_type", self.model_mean_type, PREDICTIONS),
            "variance": meaning("model_var_type", self.model_var_type, VARIANCES),
            "clip": 1.0 if clip_denoised else None,
            "channels_last": False,
        }

    def _scale_timesteps(self, t: Tensor) -> Tensor:
        return t.float() * (1000 / self.num_timesteps) if self.rescale_timesteps else t

    def _model_timesteps(self, t: Tensor) -> Tensor:
        """What the model and cond_fn are given for the indices t."""
        return self._scale_timesteps(t)

    def _call(self, function: Model, x: Tensor, t: Tensor, model_kwargs: Keywords) -> Any:
        return function(x, self._model_timesteps(t), **(model_kwargs or {}))

    def _read(
        self,
        result: Any,
        x: Tensor,
        t: Tensor,
        clip_denoised: bool,
        denoised_fn: Denoiser | None = None,
    ) -> Output:
        """Makes what the model returned ready for lipv's calls."""
        options = self._options(clip_denoised)
        values, extra = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        if not isinstance(values, Tensor):
            raise Error(
                f"the model returned a {type(result).__name__}, but must return a tensor, or a "
                "pair that starts with one"
            )
        axis = _channel_axis(values, x, options["variance"] == "learned_range")
        if denoised_fn is not None:
            x0, *v = torch.split(values, x.shape[axis], axis)
            if options["prediction"] == "epsilon":
                x0 = self._predict_xstart_from_eps(x, t, x0)
            x0 = denoised_fn(x0)
            if not isinstance(x0, Tensor) or x0.shape != x.shape:
                raise Error(f"denoised_fn must return a tensor of x's shape, {tuple(x.shape)}")
            values, options["prediction"] = torch.cat([x0, *v], axis), "sample"
        if axis > 1:
            values, options["channels_last"] = values.flatten(axis), True
        return Output(values, options, extra, axis)

    def _gradient(self, cond_fn: Guide, x: Tensor, t: Tensor, model_kwargs: Keywords) -> Tensor:
        if not callable(cond_fn):
            raise Error(
                f"cond_fn is a {type(cond_fn).__name__}, but must be a function: pass "
                "model_kwargs by name"
            )
        gradient: Tensor = self._call(cond_fn, x, t, model_kwargs)
        return gradient

    def p_mean_variance(
        self,
        model: Model,
        x: Tensor,
        t: Indices,
        clip_denoised: bool = True,
        denoised_fn: Denoiser | None = None,
        model_kwargs: Keywords = None,
    ) -> Results:
        """The previous x's "mean", "variance" and "log_variance", "pred_xstart", and "extra".

        `denoised_fn` changes the predicted x0, before `clip_denoised` limits it to [-1, 1].
        """
        t = self._indices(t, x)
        output = self._read(self._call(model, x, t, model_kwargs), x, t, clip_denoised, denoised_fn)
        parts = self.schedule.posterior(output.values, output.fold(widened(x)), t, **output.options)
        mean, log_variance, x0 = (output.unfold(part, x) for part in parts)
        if output.options["variance"] == "fixed_small":
            # At the lowest timestep this is 0, although its logarithm is the next step's.
            variance = self._factor("posterior_variance", t, mean).expand_as(mean)
        else:
            variance = log_variance.exp()
        return {
            "mean": mean,
            "variance": variance,
            "log_variance": log_variance,
            "pred_xstart": x0,
            "extra": output.extra,
        }

    def condition_mean(
        self,
        cond_fn: Guide,
        p_mean_var: Results,
        x: Tensor,
        t: Indices,
        model_kwargs: Keywords = None,
    ) -> Tensor:
        """The mean under classifier guidance."""
        gradient = self._gradient(cond_fn, x, self._indices(t, x), model_kwargs)
        return torch.addcmul(p_mean_var["mean"], p_mean_var["variance"], gradient)

    def condition_score(
        self,
        cond_fn: Guide,
        p_mean_var: Results,
        x: Tensor,
        t: Indices,
        model_kwargs: Keywords = None,
    ) -> Results:
        """`p_mean_var` under guidance for DDIM."""
        t = self._indices(t, x)
        # Taking sqrt(1 - a) * gradient from epsilon adds (1 - a) / sqrt(a) * gradient to x0.
        deviation = self._factor("sqrt_one_minus_alphas_cumprod", t, x)
        scale = deviation * self._factor("sqrt_recipm1_alphas_cumprod", t, x)
        gradient = self._gradient(cond_fn, x, t, model_kwargs)
        x0 = torch.addcmul(p_mean_var["pred_xstart"], scale, gradient)
        mean = self.q_posterior_mean_variance(x0, x, t)[0]
        return {**p_mean_var, "mean": mean, "pred_xstart": x0}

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
        is_overridden = type(self).p_mean_variance is not ReverseProcess.p_mean_variance
        if cond_fn is None and not is_overridden:
            result = self._call(model, x, t, model_kwargs)
            output = self._read(result, x, t, clip_denoised, denoised_fn)
            noise = None if generator is not None else output.fold(torch.randn_like(x))
            sample, x0 = self.schedule._step_with_x0(
                output.values,
                output.fold(widened(x)),
                t,
                noise=noise,
                generator=generator,
                temperature=temperature,
                **output.options,
            )
            return {"sample": output.unfold(sample, x), "pred_xstart": output.unfold(x0, x)}

        step = self.p_mean_variance(
            model, x, t, clip_denoised, denoised_fn=denoised_fn, model_kwargs=model_kwargs
        )
        # A step from 0 is its noise alone, and the same noise as above, whatever its source.
        zero = torch.zeros_like(step["mean"])
        small_noise = self.schedule.step(
            zero,
            zero,
            t,
            noise=None if generator is not None else torch.randn_like(x),
            generator=generator,
            prediction="sample",
            variance="fixed_small",
            temperature=temperature,
        )
        if cond_fn is not None:
            step["mean"] = self.condition_mean(cond_fn, step, x, t, model_kwargs=model_kwargs)
        excess = step["log_variance"] - self._factor("posterior_log_variance_clipped", t, zero)
        sample = torch.addcmul(step["mean"], (excess / 2).exp(), small_noise)
        return {"sample": sample, "pred_xstart": step["pred_xstart"]}
