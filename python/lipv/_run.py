"""Makes one C call over a batch."""

import math
import struct
from array import array as Words
from collections.abc import Hashable, Sequence
from ctypes import Structure, byref, c_size_t, c_void_p, sizeof
from typing import Any, TypeVar

import numpy

from . import _abi
from ._abi import F64, LARGEST_PIXEL, Error, check, library
from ._arrays import Array, Memory, Shape
from ._call import AVERAGES, Call
from ._chain import Chain
from ._generator import NO_NOISE, Generator, Key
from ._options import LossOptions, Options
from ._pytorch import is_compiling, uncompiled
from ._shapes import Forms, forms_of

Entry = TypeVar("Entry")

_PLANS: dict[Hashable, "Plan"] = {}
_pack_timestep = struct.Struct("q").pack


def remember(cache: dict[Hashable, Entry], key: Hashable, entry: Entry) -> Entry:
    # Far more kinds of call than a training or sampling loop makes, in a few megabytes.
    if len(cache) >= 4096:
        cache.clear()
    cache[key] = entry
    return entry


class Plan:
    """All that can be worked out about a call before its buffers are known. It never changes."""

    def __init__(
        self,
        memory: Memory,
        call: Call,
        options: Options | None,
        t_shape: Shape,
        arrays: Sequence[Array],
        channels_inmost: bool | None,
    ) -> None:
        row_major = forms_of(call, options, t_shape, arrays, memory.code)
        samples = math.prod(row_major.per_sample.shape)
        sample_size = math.prod(row_major.samples.shape) // max(samples, 1)

        if channels_inmost is None:
            channels_inmost = memory.has_channels_inmost(arrays[call.leader])
        forms = wanted = row_major.with_channels_inmost(True) if channels_inmost else row_major
        if channels_inmost and not _works_in_any_order(call, options, forms):
            forms = row_major

        batch = _abi.lipv_batch()
        code = forms.samples.code
        check(library.lipv_batch_init(byref(batch), sizeof(batch), code, samples, sample_size))
        memory.place(batch)
        self.batch, self.options, self.forms = bytes(batch), options, forms
        self.t_count = c_size_t(math.prod(t_shape))
        self.frames = math.prod(forms.per_sample.shape[1:])

        args = _struct(options, forms) if options else None
        self.template = Words("Q", bytes(args) if args else [0] * len(call.pointers))
        """The call's struct or its row of pointers, with every pointer NULL."""

        def slot(name: str) -> int:
            if args is None:
                return call.pointers.index(name)
            offset: int = getattr(type(args), name).offset
            return offset // self.template.itemsize

        given = [(i, name) for i, name in enumerate(call.inputs) if arrays[i] is not None]
        buffers = [*given, *enumerate(call.outputs, len(call.inputs))]
        self.slots = [(index, slot(name)) for index, name in buffers]
        self.copies = [
            (index, memory.maker(forms.of(name)))
            for index, name in given
            if not memory.fits(arrays[index], forms.of(name))
        ]
        self.generator_slot = slot("generator") if call.draws else -1
        self.makers = [memory.maker(forms.of(name), forms.samples) for name in call.outputs]
        self.checks_loss = "loss" in call.outputs and not memory.on_gpu
        self.reorders = [
            (index, memory.maker(wanted.of(name)))
            for index, name in enumerate(call.outputs)
            if wanted.of(name) != forms.of(name)
        ]


def _works_in_any_order(call: Call, options: Options | None, forms: Forms) -> bool:
    """Whether C can take the channels inmost, and give the values of the row-major call."""
    if len(forms.per_sample.shape) > 1 or (options and options.channels_last):
        return False
    # The library sums in memory order. Below f64 it has spare digits, and the order does not show.
    return forms.samples.code != F64 or AVERAGES.isdisjoint(call.outputs)


def _struct(options: Options, forms: Forms) -> Structure:
    kind = "loss" if isinstance(options, LossOptions) else "step"
    args: Structure = getattr(_abi, f"lipv_{kind}_args")()
    check(getattr(library, f"lipv_{kind}_init")(byref(args), sizeof(args)))
    for name, value in options._asdict().items():
        if name == "threshold" and value:
            args.threshold_quantile, args.threshold_max = value
        elif name != "channels_last" and value is not None:
            setattr(args, name, getattr(_abi, name.upper())[value] if type(value) is str else value)
    args.model_output_size = math.prod(forms.model_output.shape)
    args.model_dtype = forms.model_output.code
    if options.channels_last:
        args.layout, args.channels = _abi.CHANNELS_LAST, forms.samples.shape[-1]
    elif forms.samples.channels_inmost:
        args.layout, args.channels = _abi.CHANNELS_LAST_IN_MEMORY, forms.samples.shape[1]
    return args


def plan_for(
    memory: Memory,
    call: Call,
    options: Options | None,
    t_shape: Shape,
    arrays: list[Array],
    channels_inmost: bool | None = None,
) -> Plan:
    """Checks a call, and adopts `arrays` in place."""
    # Plans are filed under checked options and adopted arrays, so finding one settles every check.
    try:
        return _PLANS[(options, call, t_shape, channels_inmost, *memory.describe(arrays))]
    except Exception:
        pass
    arrays[:] = memory.adopt_each(call.inputs, arrays)
    options = options and options.checked()
    key = options, call, t_shape, channels_inmost, *memory.describe(arrays)
    return _PLANS.get(key) or remember(
        _PLANS, key, Plan(memory, call, options, t_shape, arrays, channels_inmost)
    )


def run(
    memory: Memory,
    call: Call,
    chain: Chain | None,
    options: Options | None,
    t: Any,
    inputs: Sequence[Array],
    generator: object = NO_NOISE,
    out: Array | None = None,
    channels_inmost: bool | None = None,
) -> list[Array]:
    """The call's outputs, the first in `out` if there is one.

    By default they have the memory format of the call's leading input.
    """
    # The buffers belong to this frame's locals, which Dynamo would free before C reads them.
    if is_compiling():
        return _uncompiled(memory, call, chain, options, t, inputs, generator, out, channels_inmost)

    t_pointer: bytes | c_void_p
    if type(t) is int or type(t) is numpy.int64:
        try:
            t_shape, t_pointer = (), _pack_timestep(t)
        except struct.error:
            raise Error(f"t is {t}, which is too large for a timestep") from None
    else:
        t, t_pointer = memory.times(t)
        t_shape = t.shape
    arrays = [*inputs]
    plan = plan_for(memory, call, options, t_shape, arrays, channels_inmost)

    for index, make in plan.copies:
        arrays[index] = memory.copy(make(None), arrays[index])
    makers = plan.makers
    if out is not None:
        is_ready, form = out is arrays[call.samples], plan.forms.samples
        arrays.append(memory.writable(out) if is_ready else memory.target_for(out, form))
        makers = makers[1:]
    for make in makers:
        arrays.append(make(arrays[call.samples]))
    words, address = plan.template[:], memory.address
    for index, slot in plan.slots:
        words[slot] = address(arrays[index])
    if generator is not NO_NOISE:
        seed, draws, first = key = generator if type(generator) is Key else memory.key(generator)
        # C counts each frame as a sample, but first_sample counts along the first axis.
        state = Words("Q", (seed, draws, first * plan.frames % 2**64))
        words[plan.generator_slot] = state.buffer_info()[0]

    handle = None if chain is None else chain.handle
    if status := call.function(handle, plan.batch, t_pointer, plan.t_count, words.tobytes()):
        if isinstance(generator, Generator):
            generator._put_back(key)
        check(status)

    results = arrays[len(inputs) :]
    if out is not None:
        results[0] = memory.fill(out, results[0])
    if plan.checks_loss and _has_nan(results[0]):
        _explain_nan(plan.options, arrays[1], arrays[3])
    for index, make in plan.reorders:
        if results[index] is not out:
            results[index] = memory.copy(make(None), results[index])
    return results


_uncompiled = uncompiled(run)


def _explain_nan(options: Options | None, x0: Array, mask: Array | None) -> None:
    """Refuses the values for which C gives NaN. On a GPU, looking would mean waiting."""
    if mask is not None and len(unusable := mask[~((mask >= 0) & (mask < math.inf))]):
        raise Error(
            f"mask holds {unusable[0].item()} as {mask.dtype}, but its values must be finite and "
            "at least 0"
        )
    if isinstance(options, LossOptions) and options.data == "pixels":
        sizes = abs(x0 if mask is None else x0[mask != 0])
        if len(outside := sizes[sizes > LARGEST_PIXEL]):
            raise Error(
                f"x0 has a value of size {outside.max().item():g}, but pixels must be scaled to "
                '[-1, 1], as by x0 / 127.5 - 1. For latents, use data="continuous", or '
                '"unchecked_pixels" for OpenAI\'s bins.'
            )


def _has_nan(values: Array) -> bool:
    # For a few values, a list is quicker than an array's reduction.
    shape = values.shape
    if len(shape) == 1 and shape[0] <= 64:
        return math.isnan(sum(values.tolist()))
    return 0 not in shape and math.isnan(values.max())
