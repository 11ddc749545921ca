"""All that can be worked out about a call before its buffers are known."""

import math
from array import array as Words
from collections.abc import Sequence
from ctypes import Structure, byref, c_size_t, sizeof

from . import _abi
from ._abi import F64, check, library
from ._calls import AVERAGES, Call
from ._memory import Array, Memory, Shape
from ._options import Options
from ._shapes import Forms, forms_of


class Plan:
    """It never changes, so calls on any thread may share it."""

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
        self.batch = bytes(batch)
        self.t_count = c_size_t(math.prod(t_shape))

        struct = _struct(options, forms) if options else None
        self.template = Words("Q", bytes(struct) if struct else [0] * len(call.pointers))
        """The call's struct or its row of pointers, with every pointer NULL."""

        def slot(name: str) -> int:
            if struct is None:
                return call.pointers.index(name)
            offset: int = getattr(type(struct), name).offset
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
        self.forms = forms
        self.makers = [memory.maker(forms.of(name)) for name in call.outputs]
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
    args = options.struct()
    args.model_output_size = math.prod(forms.model_output.shape)
    args.model_dtype = forms.model_output.code
    if options.channels_last:
        args.layout, args.channels = _abi.CHANNELS_LAST, forms.samples.shape[-1]
    elif forms.samples.channels_inmost:
        args.layout, args.channels = _abi.CHANNELS_LAST_IN_MEMORY, forms.samples.shape[1]
    return args
