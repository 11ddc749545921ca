"""Puts a result into the caller's `out`, whatever its type and strides."""

from ._abi import Error
from ._memory import Array, Form, Memory


def target_for(memory: Memory, out: Array, form: Form) -> Array:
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
