"""The loops that take a chain from noise to a sample."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import Error, History
from ._forward import noise_like
from ._reverse import Model, Results
from ._steps import Steps

Shape = Sequence[int]

DEFAULTS = {
    "noise": None,
    "clip_denoised": True,
    "denoised_fn": None,
    "cond_fn": None,
    "model_kwargs": None,
    "device": None,
    "progress": False,
}
"""What every loop takes after the model and the shape, in order."""


class Loops(Steps):
    def p_sample_loop(self, model: Model, shape: Shape, *args: Any, **kwargs: Any) -> Tensor:
        """A sample by the paper's sampler.

        The other arguments are noise=None, which is x_T, clip_denoised=True, denoised_fn=None,
        cond_fn=None, model_kwargs=None, device=None, progress=False, temperature=1.0 and, by name
        only, generator=None.
        """
        options = _by_name(args, kwargs, "temperature")
        return _last_sample(self.p_sample_loop_progressive(model, shape, **options))

    def ddim_sample_loop(self, model: Model, shape: Shape, *args: Any, **kwargs: Any) -> Tensor:
        """A sample by DDIM. It takes what `p_sample_loop` does, with eta=0.0 for temperature."""
        options = {"eta": 0.0, **_by_name(args, kwargs, "eta")}
        return _last_sample(self.ddim_sample_loop_progressive(model, shape, **options))

    def multistep_sample_loop(
        self, model: Model, shape: Shape, *args: Any, **kwargs: Any
    ) -> Tensor:
        """A sample from fewer steps than DDIM needs. It takes what `ddim_sample_loop` does."""
        return _last_sample(self.multistep_sample_loop_progressive(model, shape, *args, **kwargs))

    def p_sample_loop_progressive(
        self, model: Model, shape: Shape, *args: Any, **kwargs: Any
    ) -> Iterator[Results]:
        """The result of each step of `p_sample_loop`."""
        return self._walk(self.p_sample, model, shape, _by_name(args, kwargs, "temperature"))

    def ddim_sample_loop_progressive(
        self, model: Model, shape: Shape, *args: Any, **kwargs: Any
    ) -> Iterator[Results]:
        """The result of each step of `ddim_sample_loop`."""
        options = {"eta": 0.0, **_by_name(args, kwargs, "eta")}
        return self._walk(self.ddim_sample, model, shape, options)

    def multistep_sample_loop_progressive(
        self, model: Model, shape: Shape, *args: Any, **kwargs: Any
    ) -> Iterator[Results]:
        """The result of each step of `multistep_sample_loop`."""
        options = {"eta": 0.0, **_by_name(args, kwargs, "eta"), "history": History()}
        return self._walk(self._implicit_step, model, shape, options)

    def _walk(
        self, step: Callable[..., Results], model: Model, shape: Shape, options: Results
    ) -> Iterator[Results]:
        x, device, progress = options.pop("noise"), options.pop("device"), options.pop("progress")
        if x is None:
            x = torch.empty(tuple(shape), device=_device_of(model) if device is None else device)
            x = noise_like(x, options.get("generator"))
        indices: Iterable[int] = range(self.num_timesteps - 1, -1, -1)
        if progress:
            from tqdm.auto import tqdm  # type: ignore[import-untyped]

            indices = tqdm(indices)
        for index in indices:
            # A script may have replaced any step but multistep's, and then expects a tensor.
            t = index if "history" in options else self._indices(index, x)
            # Scripts count on two things: gradients stay off in the body of their own loop, and
            # what they put into "sample" there is where the next step starts.
            with torch.no_grad():
                result = step(model, x, t, **options)
                yield result
            x = result["sample"]


def _by_name(args: tuple[Any, ...], kwargs: Results, last: str) -> Results:
    """As the originals pass them on. Their subclasses know neither temperature nor generator."""
    names = *DEFAULTS, last
    if len(args) > len(names):
        raise Error(f"a loop takes its arguments by position only as far as {last}")
    return {**DEFAULTS, **dict(**dict(zip(names, args, strict=False)), **kwargs)}


def _device_of(model: Model) -> torch.device:
    """That of a module's parameters. The model may be a method of it, such as forward_with_cfg."""
    module = getattr(model, "__self__", model)
    parameter = next(iter(getattr(module, "parameters", list)()), None)
    if not isinstance(parameter, Tensor):
        raise Error("the model has no parameters that would tell the device: pass device or noise")
    return parameter.device


def _last_sample(steps: Iterator[Results]) -> Tensor:
    sample: Tensor = deque(steps, maxlen=1)[0]["sample"]
    return sample
