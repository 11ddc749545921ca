"""DDIM's steps, and the loops that take a chain from noise to a sample."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import Error, Generator
from ._forward import Indices, drawn, noise_like
from ._reverse import Denoiser, Guide, Keywords, Model, Results, ReverseProcess

Device = torch.device | str | int | None


def _device_of(model: Model) -> torch.device:
    """That of a module's parameters. The model may be a method of it, such as forward_with_cfg."""
    module = getattr(model, "__self__", model)
    parameter = next(iter(getattr(module, "parameters", list)()), None)
    if not isinstance(parameter, Tensor):
        raise Error("the model has no parameters that would tell the device: pass device or noise")
    return parameter.device


def _additions(generator: Generator | None, temperature: float = 1.0) -> Results:
    """Only those in use, since the methods of a subclass written for guided-diffusion lack them."""
    additions: Results = {} if generator is None else {"generator": generator}
    return additions if temperature == 1 else {**additions, "temperature": temperature}


def _last_sample(steps: Iterator[Results]) -> Tensor:
    sample: Tensor = deque(steps, maxlen=1)[0]["sample"]
    return sample


class Sampling(ReverseProcess):
    def _ddim_x0(
        self,
        model: Model,
        x: Tensor,
        t: Tensor,
        clip_denoised: bool,
        denoised_fn: Denoiser | None,
        cond_fn: Guide | None,
        model_kwargs: Keywords,
    ) -> Tensor:
        step = self.p_mean_variance(
            model, x, t, clip_denoised, denoised_fn=denoised_fn, model_kwargs=model_kwargs
        )
        if cond_fn is not None:
            step = self.condition_score(cond_fn, step, x, t, model_kwargs=model_kwargs)
        x0: Tensor = step["pred_xstart"]
        return x0

    def _ddim_move(
        self, x: Tensor, x0: Tensor, t: Tensor, alpha_bar: Tensor, variance: Tensor | float = 0.0
    ) -> Tensor:
        """DDIM's mean at another `alpha_bar`, with room left for noise of this `variance`.

        Epsilon is linear in x and x0, so it is folded into their factors, in doubles.
        """
        room = (1 - alpha_bar - variance).clamp(min=0)
        by_x = room.sqrt() / self._look_up("sqrt_one_minus_alphas_cumprod", t, x)
        by_x0 = alpha_bar.sqrt() - by_x * self._look_up("sqrt_alphas_cumprod", t, x)
        return torch.addcmul(by_x0.to(x0.dtype) * x0, by_x.to(x0.dtype), x)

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
        t = self._indices(t, x)
        x0 = self._ddim_x0(model, x, t, clip_denoised, denoised_fn, cond_fn, model_kwargs)
        noise = noise_like(x, generator)
        alpha_bar = self._look_up("alphas_cumprod_prev", t, x)
        # An eta above 1 can ask for more noise than the previous x has in all.
        most = (1 - alpha_bar).sqrt()
        deviation = (eta * self._look_up("posterior_variance", t, x).sqrt()).clamp(-most, most)
        mean = self._ddim_move(x, x0, t, alpha_bar, deviation**2)
        return {"sample": torch.addcmul(mean, deviation.to(x0.dtype), noise), "pred_xstart": x0}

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
        x0 = self._ddim_x0(model, x, t, clip_denoised, denoised_fn, cond_fn, model_kwargs)
        sample = self._ddim_move(x, x0, t, self._look_up("alphas_cumprod_next", t, x))
        return {"sample": sample, "pred_xstart": x0}

    def _walk(
        self,
        step: Callable[..., Results],
        model: Model,
        shape: Sequence[int],
        x: Tensor | None,
        device: Device,
        progress: bool,
        generator: Generator | None,
    ) -> Iterator[Results]:
        if x is None:
            device = _device_of(model) if device is None else device
            if generator is None:
                x = torch.randn(tuple(shape), device=device)
            else:
                x = drawn(shape, generator, torch.get_default_dtype(), device)
        indices: Iterable[int] = range(self.num_timesteps - 1, -1, -1)
        if progress:
            from tqdm.auto import tqdm  # type: ignore[import-untyped]

            indices = tqdm(indices)
        for index in indices:
            # Scripts count on two things: gradients stay off in the body of their own loop, and
            # what they put into "sample" there is where the next step starts.
            with torch.no_grad():
                result = step(model, x, torch.full((len(x),), index, device=x.device))
                yield result
            x = result["sample"]

    def p_sample_loop_progressive(
        self,
        model: Model,
        shape: Sequence[int],
        noise: Tensor | None = None,
        clip_denoised: bool = True,
        denoised_fn: Denoiser | None = None,
        cond_fn: Guide | None = None,
        model_kwargs: Keywords = None,
        device: Device = None,
        progress: bool = False,
        temperature: float = 1.0,
        *,
        generator: Generator | None = None,
    ) -> Iterator[Results]:
        """The result of `p_sample` at each index, from the highest down. `noise` is x_T."""
        step = partial(
            self.p_sample,
            clip_denoised=clip_denoised,
            denoised_fn=denoised_fn,
            cond_fn=cond_fn,
            model_kwargs=model_kwargs,
            **_additions(generator, temperature),
        )
        return self._walk(step, model, shape, noise, device, progress, generator)

    def ddim_sample_loop_progressive(
        self,
        model: Model,
        shape: Sequence[int],
        noise: Tensor | None = None,
        clip_denoised: bool = True,
        denoised_fn: Denoiser | None = None,
        cond_fn: Guide | None = None,
        model_kwargs: Keywords = None,
        device: Device = None,
        progress: bool = False,
        eta: float = 0.0,
        *,
        generator: Generator | None = None,
    ) -> Iterator[Results]:
        """The result of `ddim_sample` at each index, from the highest down. `noise` is x_T."""
        step = partial(
            self.ddim_sample,
            clip_denoised=clip_denoised,
            denoised_fn=denoised_fn,
            cond_fn=cond_fn,
            model_kwargs=model_kwargs,
            eta=eta,
            **_additions(generator),
        )
        return self._walk(step, model, shape, noise, device, progress, generator)

    def p_sample_loop(self, *arguments: Any, **options: Any) -> Tensor:
        """The last sample of `p_sample_loop_progressive`, whose arguments it takes."""
        return _last_sample(self.p_sample_loop_progressive(*arguments, **options))

    def ddim_sample_loop(self, *arguments: Any, **options: Any) -> Tensor:
        """The last sample of `ddim_sample_loop_progressive`, whose arguments it takes."""
        return _last_sample(self.ddim_sample_loop_progressive(*arguments, **options))
