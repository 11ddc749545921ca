"""The reverse process p: the Gaussian that a network's output stands for, and its guidance."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

from torch import Tensor

from .. import Error
from ._forward import ForwardProcess, Indices, widened
from ._output import Output, read_output
from ._overrides import POSTERIOR, are_own
from ._settings import PREDICTIONS, VARIANCES, meaning

Model = Callable[..., Any]
"""Takes x, the training timesteps and `model_kwargs`. It may return (output, anything)."""
Guide = Callable[..., Tensor]
"""Takes what the model takes, and returns the gradient of a log-probability by x."""
Denoiser = Callable[[Tensor], Tensor]
Keywords = Mapping[str, Any] | None
Results = dict[str, Any]


class ReverseProcess(ForwardProcess):
    model_mean_type: Enum
    model_var_type: Enum
    rescale_timesteps: bool

    def _prediction(self) -> str:
        return meaning("model_mean_type", self.model_mean_type, PREDICTIONS)

    def _variance(self) -> str:
        return meaning("model_var_type", self.model_var_type, VARIANCES)

    def _has_kernel_for(self, group: tuple[str, ...]) -> bool:
        is_offered = self._prediction() != "mean" and self._variance() != "learned"
        return is_offered and are_own(self, group)

    def _kernel_options(self, output: Output, clip_denoised: bool) -> dict[str, Any]:
        return {
            "prediction": self._prediction(),
            "variance": self._variance(),
            "clip": 1.0 if clip_denoised else None,
            "channels_last": output.channel_axis > 1,
        }

    def _scale_timesteps(self, t: Tensor) -> Tensor:
        return t.float() * (1000 / self.num_timesteps) if self.rescale_timesteps else t

    def _run(self, model: Model, x: Tensor, t: Tensor, model_kwargs: Keywords) -> Output:
        result = model(x, self._scale_timesteps(t), **(model_kwargs or {}))
        return read_output(result, x, has_v=self._variance() in ("learned", "learned_range"))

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
        output = self._run(model, x, t, model_kwargs)
        if denoised_fn is None and self._has_kernel_for(POSTERIOR):
            inputs = output.fold(output.values), output.fold(widened(x)), t
            parts = self.schedule.posterior(*inputs, **self._kernel_options(output, clip_denoised))
            mean, log_variance, x0 = (output.unfold(part, x) for part in parts)
        else:
            predicted, v = output.split(x)
            log_variance, x0 = self._log_variance(x, t, v), self._x0(x, t, predicted)
            x0 = x0 if denoised_fn is None else denoised_fn(x0)
            if not isinstance(x0, Tensor) or x0.shape != x.shape:
                raise Error(f"denoised_fn must return a tensor of x's shape, {tuple(x.shape)}")
            x0 = x0.clamp(-1, 1) if clip_denoised else x0
            if self._prediction() == "mean":
                mean = predicted
            else:
                mean, _, _ = self.q_posterior_mean_variance(x_start=x0, x_t=x, t=t)
        if self._variance() == "fixed_small":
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

    def _log_variance(self, x: Tensor, t: Tensor, v: Tensor | None) -> Tensor:
        if v is None:
            return self._posterior(x, t, x, "sample", self._variance())[1]
        return v if self._variance() == "learned" else self.schedule.log_variance(v, t)

    def _x0(self, x: Tensor, t: Tensor, predicted: Tensor) -> Tensor:
        match self._prediction():
            case "epsilon":
                return self._predict_xstart_from_eps(x_t=x, t=t, eps=predicted)
            case "v_prediction":
                return self._predict_xstart_from_v(x_t=x, t=t, v=predicted)
            case "mean":
                return self._predict_xstart_from_xprev(x_t=x, t=t, xprev=predicted)
        return predicted

    def _gradient(self, cond_fn: Guide, x: Tensor, t: Tensor, model_kwargs: Keywords) -> Tensor:
        return cond_fn(x, self._scale_timesteps(t), **(model_kwargs or {}))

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
        mean: Tensor = p_mean_var["mean"] + p_mean_var["variance"] * gradient
        return mean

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
        eps = self._predict_eps_from_xstart(x, t, p_mean_var["pred_xstart"])
        gradient = self._gradient(cond_fn, x, t, model_kwargs)
        eps = eps - self._factor("sqrt_one_minus_alphas_cumprod", t, x) * gradient
        x0 = self._predict_xstart_from_eps(x, t, eps)
        mean, _, _ = self.q_posterior_mean_variance(x_start=x0, x_t=x, t=t)
        return {**p_mean_var, "mean": mean, "pred_xstart": x0}
