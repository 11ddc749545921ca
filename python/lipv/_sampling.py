"""What a sampler keeps from one step to the next, and the loop over a whole chain."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy

from ._abi import SAMPLER, Error
from ._arrays import Array, Shape, copy_of_times, whole_numbers
from ._chain import Chain
from ._options import choice, integer
from ._pytorch import (
    PLACES,
    RECORDING,
    SECOND_PASS,
    is_compiling,
    is_recording,
    is_tensor,
    rerun,
    tensor_side,
    uncompiled,
)
from ._shapes import along_samples


class History:
    """The last step's predicted `x0` and its timestep `t`, for the multistep sampler.

    A step uses it only for samples whose last step was the next higher one of the same schedule.
    """

    def __init__(self) -> None:
        self.x0: Array | None = None
        self.t: Any = None
        self._chain: Chain | None = None
        self._made_in = made_in(None)

    def _above(self, chain: Chain, x: Array, t: Any) -> tuple[Array | None, Any]:
        """The x0 of the step above, with NaN for samples that have none, and a copy of `t`."""
        self._made_in = made_in(self._made_in)
        if is_tensor(x):
            t = tensor_side().own_times(t)
        else:
            t = int(t) if type(t) in (int, numpy.int64) else _copy_of_times(t)
        if (
            self.x0 is None
            or self._chain is None
            or not (self._chain is chain or self._chain.recipe == chain.recipe)
            or self.x0.shape != (x.shape if hasattr(x, "shape") else numpy.shape(x))
        ):
            return None, t
        if type(t) is int and type(self.t) is int:
            return self.x0 if chain.above.get(t) == self.t else None, t
        if is_tensor(self.x0):
            return tensor_side().where_above(chain, t, self.t, self.x0), t
        belongs = follows(chain, t, self.t, self.x0.shape)
        return self.x0 if belongs is True else numpy.where(belongs, self.x0, numpy.nan), t


def made_in(known: Any) -> Any:
    """The `rerun` that a History was made in, or the present one for None. It refuses any other."""
    if is_compiling() and not is_recording():
        return tensor_side().made_in(known)
    place = rerun()
    if known is None:
        return place
    # Compiled code holds the number in a tensor, which a recording could not read.
    if place and ((place == RECORDING and is_tensor(known)) or place != int(known)):
        raise Error(
            f"a History that was made elsewhere is used in {PLACES[min(place, SECOND_PASS)]}"
        )
    return known


_copy_of_times = uncompiled(copy_of_times)


@uncompiled
def follows(chain: Chain, t: Any, last: Any, shape: Shape) -> Array:
    """For each sample, whether `last` is the timestep above `t`. It may be True, for all."""
    above = chain.table[-1].take(whole_numbers("t", t), mode="clip")
    last = whole_numbers("t", last)
    return above.tolist() == last.tolist() or (
        along_samples("t", above, shape) == along_samples("t", last, shape)
    )


def sample(
    step: Callable[..., Array],
    timesteps: Iterable[Any],
    model: Callable[[Array, Any], Array],
    x: Array,
    batch_axes: int,
    progress: bool,
    options: dict[str, Any],
) -> Array:
    for name in "noise", "uncond", "classifier_grad":
        if not (options.get(name) is None or callable(options[name])):
            raise Error(f"{name} changes at each step, so it must be a function of x and t")
    for name in "history", "out":
        if name in options:
            raise Error(f"sample takes no {name}: that is for a loop of your own over step")
    if progress:
        from tqdm.auto import tqdm  # type: ignore[import-untyped, unused-ignore]

        timesteps = tqdm(timesteps)

    axes = integer("batch_axes", batch_axes, 1)
    if axes > 1 and axes >= len(numpy.shape(x) if isinstance(x, (list, tuple)) else x.shape):
        raise Error(f"batch_axes is {axes}, which leaves x no axis for its channels")

    is_multistep = choice("sampler", options.get("sampler", "ddpm"), SAMPLER) == "multistep"
    history = History() if is_multistep else None
    functions = {name: value for name, value in options.items() if callable(value)}
    for t in timesteps:
        given = tensor_side().for_each_sample(t, x, axes) if is_tensor(x) else t
        output = model(x, given)
        values = {name: function(x, given) for name, function in functions.items()}
        # The shape of t is what tells a step which axes count samples.
        if axes > 1:
            t = given if is_tensor(x) else numpy.full(numpy.shape(x)[:axes], t)
        x = step(output, x, t, history=history, **{**options, **values})
    return x
