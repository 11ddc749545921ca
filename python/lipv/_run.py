"""Makes one C call over a batch."""

import math
import struct
from collections.abc import Hashable, Sequence
from ctypes import c_void_p
from sys import modules
from typing import Any

import numpy

from ._abi import LARGEST_PIXEL, Error, check
from ._calls import Call
from ._chain import Chain
from ._generator import Key
from ._memory import Array, Form, Memory, Shape
from ._options import LossOptions, Options
from ._plan import Plan

_PLANS: dict[Hashable, Plan] = {}
_MOST_PLANS = 4096
_INTEGERS = {int, numpy.int64}
_pack_timestep = struct.Struct("q").pack


def run(
    memory: Memory,
    call: Call,
    chain: Chain | None,
    options: Options | None,
    t: Any,
    inputs: Sequence[Array],
    key: Key | None = None,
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
        arguments = memory, call, chain, options, t, inputs, key, out, channels_inmost
        return list(torch.compiler.disable(run)(*arguments))

    arrays = [*inputs]
    description = memory.describe(call.inputs, arrays)
    t_pointer: bytes | c_void_p
    if type(t) in _INTEGERS:
        try:
            t_shape: Shape = ()
            t_pointer = _pack_timestep(t)
        except struct.error:
            raise Error(f"t is {t}, which is too large for a timestep") from None
    else:
        t_shape, t_pointer, t = memory.times(t)

    try:
        plan = _PLANS[call, options, t_shape, channels_inmost, description]
    except (KeyError, TypeError):
        # Plans are filed under checked options alone, which cannot change as a tensor could.
        options = options and options.checked()
        signature = call, options, t_shape, channels_inmost, description
        plan = _PLANS.get(signature) or Plan(
            memory, call, options, t_shape, arrays, channels_inmost
        )
        if len(_PLANS) >= _MOST_PLANS:
            _PLANS.clear()
        _PLANS[signature] = plan

    for index, make in plan.copies:
        arrays[index] = memory.copy(make(), arrays[index])
    words, address = plan.template[:], memory.address
    for index, slot in plan.inputs:
        words[slot] = address(arrays[index])
    results = []
    for slot, make in plan.outputs:
        result = make() if out is None else output(memory, out, plan.first_output)
        words[slot] = address(result)
        results.append(result)

    handle = chain and chain.handle
    if key is None:
        status = call.function(handle, plan.batch, t_pointer, plan.t_count, words.tobytes())
    else:
        words[plan.generator_slot] = key.words.buffer_info()[0]
        with key.lock:
            status = call.function(handle, plan.batch, t_pointer, plan.t_count, words.tobytes())
    if status:
        check(status)

    if out is not None:
        return [fill(memory, out, results[0])]
    if type(options) is LossOptions and call.outputs[0] == "loss" and not memory.on_gpu:
        _check_loss(options, results[0], arrays[1], arrays[3], inputs[3])
    for index, make in plan.reorders:
        results[index] = memory.copy(make(), results[index])
    return results


def output(memory: Memory, out: Array, form: Form) -> Array:
    """What to compute into: `out` itself if its form allows. `fill` then completes it."""
    target = memory.writable(out)
    if target.shape != form.shape:
        raise Error(f"out has shape {tuple(out.shape)}, but the result has shape {form.shape}")
    return target if memory.fits(target, form) else memory.maker(form)()


def fill(memory: Memory, out: Array, result: Array) -> Array:
    if result is out:
        memory.mark_written(out)
    else:
        memory.copy(out, result)
    return out


def _check_loss(options: LossOptions, loss: Array, x0: Array, mask: Array, given: Array) -> None:
    """Refuses values that C takes on trust. On a GPU, reading them would wait for it."""
    if not math.prod(loss.shape):
        return
    is_boolean = str(getattr(given, "dtype", "")).endswith("bool")
    if mask is not None and not is_boolean and not (least := mask.min().item()) >= 0:
        raise Error(f"mask holds {least}, but its values must be at least 0")
    if options.data == "pixels" and math.isnan(loss.max().item()):
        sizes = abs(x0 if mask is None else x0[mask != 0])
        if len(outside := sizes[sizes > LARGEST_PIXEL]):
            raise Error(
                f"x0 has a value of size {outside.max().item():g}, but pixels must be scaled to "
                '[-1, 1], as by x0 / 127.5 - 1. For latents, use data="continuous", or '
                '"unchecked_pixels" for OpenAI\'s bins.'
            )
