"""Makes one C call over a batch."""

import math
import struct
from collections.abc import Hashable, Sequence
from ctypes import c_void_p
from sys import modules
from typing import Any

import numpy

from ._abi import LARGEST_PIXEL, Error, check
from ._cache import remember
from ._calls import Call
from ._chain import Chain
from ._generator import Generator, key_of
from ._key import NO_NOISE
from ._memory import Array, Memory, Shape
from ._options import LossOptions, Options
from ._out import fill, target_for
from ._plan import Plan

_PLANS: dict[Hashable, Plan] = {}
_pack_timestep = struct.Struct("q").pack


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
    # So this function is never compiled, by whichever way Dynamo comes to it.
    torch = modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        arguments = memory, call, chain, options, t, inputs, generator, out, channels_inmost
        return list(torch.compiler.disable(run)(*arguments))

    arrays = [*inputs]
    description = memory.describe(call.inputs, arrays)
    t_pointer: bytes | c_void_p
    if type(t) is int or type(t) is numpy.int64:
        try:
            t_shape: Shape = ()
            t_pointer = _pack_timestep(t)
        except struct.error:
            raise Error(f"t is {t}, which is too large for a timestep") from None
    else:
        t_shape, t_pointer, t = memory.times(t)

    description += call, t_shape, channels_inmost
    try:
        plan = _PLANS[options, tuple(description)]
    except (KeyError, TypeError):
        plan = None
    if plan is None:
        # Plans are filed under checked options alone, which cannot change as a tensor could.
        options = options and options.checked()
        signature = options, tuple(description)
        plan = _PLANS.get(signature) or remember(
            _PLANS, signature, Plan(memory, call, options, t_shape, arrays, channels_inmost)
        )

    for index, make in plan.copies:
        arrays[index] = memory.copy(make(), arrays[index])
    if out is None:
        for make in plan.makers:
            arrays.append(make())
    elif out is arrays[call.samples]:
        arrays.append(memory.writable(out))
    else:
        arrays.append(target_for(memory, out, plan.forms.samples))
    words, address, lock = plan.template[:], memory.address, None
    for index, slot in plan.slots:
        words[slot] = address(arrays[index])
    if generator is not NO_NOISE:
        key = generator._key if type(generator) is Generator else key_of(generator)
        words[plan.generator_slot], lock = key.buffer_info()[0], key.lock

    handle = None if chain is None else chain.handle
    if lock is None:
        status = call.function(handle, plan.batch, t_pointer, plan.t_count, words.tobytes())
    else:
        with lock:
            status = call.function(handle, plan.batch, t_pointer, plan.t_count, words.tobytes())
    if status:
        check(status)

    results = arrays[len(inputs) :]
    if out is not None:
        return [fill(memory, out, results[0])]
    if plan.checks_loss and _has_nan(results[0]):
        _explain_nan(options, arrays[1], arrays[3])
    for index, make in plan.reorders:
        results[index] = memory.copy(make(), results[index])
    return results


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
