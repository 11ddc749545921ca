"""Reads what a network returned."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import Error
from ._forward import widened


class Output(NamedTuple):
    values: Tensor
    extra: Any
    channel_axis: int

    def fold(self, x: Tensor) -> Tensor:
        """Channels on a later axis, as in Latte, become channels-last with the axes after them."""
        return x if self.channel_axis == 1 else x.flatten(self.channel_axis)

    def unfold(self, result: Tensor, x: Tensor) -> Tensor:
        return result if self.channel_axis == 1 else result.reshape(x.shape)

    def split(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The prediction, and v if there is one."""
        axis = self.channel_axis
        predicted, *v = torch.split(widened(self.values), x.shape[axis], axis)
        return predicted, v[0] if v else None


def read_output(result: Any, x: Tensor, has_v: bool) -> Output:
    values, extra = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(values, Tensor):
        raise Error(
            f"the model returned a {type(result).__name__}, but must return a tensor, or a pair "
            "that starts with one"
        )
    found, shape = tuple(values.shape), tuple(x.shape)
    needed = "twice the channels" if has_v else "that shape"
    if found == shape:
        if not has_v:
            return Output(values, extra, 1)
        needed = "v channels: without them, use learn_sigma=False"
    for axis in range(1, len(shape)):
        if found == (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]):
            if has_v:
                return Output(values, extra, axis)
            needed = "that shape: with v channels, use learn_sigma=True"
    raise Error(f"the model's output has shape {found}, but x has {shape} and so it needs {needed}")
