"""Checks that a call's shapes agree, and works out those of its results.

The compiler runs this on symbolic lengths too.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ._abi import BF16, F16, F32, F64, Error
from ._arrays import Array, Form, Shape
from ._call import AVERAGES, LIKE_MODEL_OUTPUT, PER_SAMPLE, Call
from ._options import LossOptions, Options, StepOptions


class Forms(NamedTuple):
    samples: Form
    model_output: Form
    per_sample: Form

    def of(self, name: str) -> Form:
        if name in PER_SAMPLE:
            return self.per_sample
        return self.model_output if name in LIKE_MODEL_OUTPUT else self.samples

    def with_channels_inmost(self, inmost: bool) -> "Forms":
        samples, model_output = (Form(form.shape, form.code, inmost) for form in self[:2])
        return Forms(samples, model_output, self.per_sample)


def forms_of(
    call: Call,
    options: Options | None,
    t_shape: Shape,
    arrays: Sequence[Array],
    code_of: Callable[[Array], int],
) -> Forms:
    """The forms of a call's buffers, all in row-major order."""
    for name, array in zip(call.inputs[: call.required], arrays, strict=False):
        if array is None:
            raise Error(f"{name} is None, but must be an array")
    name, shape = call.inputs[call.samples], tuple(arrays[call.samples].shape)
    model_shape, t_shape = tuple(arrays[0].shape), tuple(t_shape)

    model_code, other_code = code_of(arrays[0]), code_of(arrays[min(1, len(arrays) - 1)])
    codes = model_code, other_code
    code = model_code if model_code == other_code else F64 if F64 in codes else F32
    # C takes the mask in the type of x0, and half precision would round a small one to 0.
    if isinstance(options, LossOptions) and arrays[3] is not None and code != F64:
        code = F32
    if not (code == F32 and model_code in (F16, BF16)):
        model_code = code

    axes = batch_axes(t_shape, shape, model_shape, options)
    if options:
        _check_network(name, shape, model_shape, axes, options)
    batch_shape = shape[:axes] or (1,)
    if AVERAGES.intersection(call.outputs) and math.prod(batch_shape) and not math.prod(shape):
        raise Error(f"samples of shape {shape[axes:]} have no elements to average")
    is_pixels = isinstance(options, LossOptions) and options.data == "pixels"
    if is_pixels and str(arrays[call.samples].dtype).endswith("uint8"):
        raise Error("x0 is uint8, but pixels must be scaled to [-1, 1]: pass x0 / 127.5 - 1")

    if isinstance(options, StepOptions) and options.guidance_scale != 1 and arrays[3] is None:
        raise Error("guidance_scale is set, but there is no uncond to guide from")

    per_sample = Form(batch_shape, F64 if code == F64 else F32)
    forms = Forms(Form(shape, code), Form(model_shape, model_code), per_sample)
    for other, array in zip(call.inputs, arrays, strict=True):
        if array is None:
            continue
        found, needed = tuple(array.shape), forms.of(other).shape
        if other == "mask":
            _check_mask(found, shape)
        elif found != needed:
            like = "model_output" if other in LIKE_MODEL_OUTPUT else name
            raise Error(f"{other} has shape {found}, but {like} has {needed}")
    return forms


def batch_axes(t_shape: Shape, shape: Shape, model_shape: Shape, options: Options | None) -> int:
    """How many leading axes count samples: those that t has, but for any trailing ones of 1."""
    has_channels = options is not None
    fitting = [
        axes
        for axes in range(1, min(len(t_shape), len(shape) - has_channels) + 1)
        if t_shape[:axes] == shape[:axes] and math.prod(t_shape[axes:]) == 1
        if axes == 1 or model_shape[:axes] == shape[:axes]
    ]
    if fitting:
        # With t of [B, 1, 1, 1], x of [B, 1, H, W] has one frame only if v lies along H.
        most = fitting[-1]
        v_follows = options and not options.channels_last and model_shape[most:] != shape[most:]
        return most if most == len(t_shape) or v_follows else fitting[0]
    if math.prod(t_shape) == 1 or (has_channels and len(shape) < 2):
        return 1
    outputs = f" and model_output {model_shape}" if has_channels else ""
    raise Error(
        f"t has shape {t_shape}, but the samples have shape {shape}{outputs}: give one timestep, "
        "or an array with the shape of the axes that count samples"
    )


def along_samples(name: str, values: Array, shape: Shape) -> Array:
    """One value, or one for each sample, with the axes that make it broadcast over the samples."""
    found = (*values.shape, *[1] * len(shape))
    needed = (*shape, *[1] * values.ndim)
    for own, other in zip(found, needed, strict=True):
        if own != 1 and own != other:
            raise Error(
                f"{name} has shape {tuple(values.shape)}, but the samples have shape "
                f"{tuple(shape)}: give one value, or one for each sample"
            )
    return values.reshape(found[: len(shape)])


def _check_network(name: str, shape: Shape, found: Shape, axes: int, options: Options) -> None:
    if len(shape) < 2:
        raise Error(
            f"{name} has shape {shape} and model_output {found}, but both need a batch axis and "
            "a channel axis"
        )
    doubled_first = (*shape[:axes], 2 * shape[axes], *shape[axes + 1 :])
    doubled_last = (*shape[:-1], 2 * shape[-1])
    doubled = doubled_last if options.channels_last else doubled_first
    is_learned = options.variance == "learned_range"
    needed = doubled if is_learned else shape
    if found == needed:
        return

    message = f"model_output has shape {found}, but {name} has {shape} and so it needs {needed}"
    if found == shape:
        message += ': it has no v channels, so use variance="fixed_small" or "fixed_large"'
    elif not is_learned and found in (doubled_first, doubled_last):
        message += ': it has v channels, so leave variance at "learned_range", whatever the sampler'
    elif found == doubled_last:
        message += ": its channels are on the last axis, so pass channels_last=True"
    elif found == doubled_first:
        message += (
            ": its channels are not on the last axis, so leave channels_last unset. That option "
            "is about the shape, not PyTorch's memory format."
        )
    elif is_learned and len(shape) > 3 and found == (*shape[:2], 2 * shape[2], *shape[3:]):
        message += f": if axis 1 counts frames, give t the shape {shape[:2]}"
        message += ", or in sample pass batch_axes=2"
    raise Error(message)


def _check_mask(found: Shape, shape: Shape) -> None:
    lengths = zip(reversed(found), reversed(shape), strict=False)
    if len(found) > len(shape) or any(own != 1 and own != other for own, other in lengths):
        raise Error(
            f"mask has shape {found}, which does not broadcast to x0's {shape}: give it an axis "
            "of length 1 for each one that it lacks"
        )
