"""Makes the C calls that take three scalars in place of a schedule. They run on the CPU alone."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

from ._abi import F32, F64, Error, check, library
from ._arrays import Array, Form, Memory
from ._options import number
from ._pytorch import is_compiling, uncompiled
from ._run import remember

NAMES = "beta_t", "alpha_bar_t", "alpha_bar_prev"


class _Plan:
    def __init__(self, memory: Memory, v: Array, rounded: bool) -> None:
        if v is None:
            raise Error("v is None, but must be an array")
        inmost = memory.has_channels_inmost(v)
        code = F64 if rounded else memory.code(v)
        self.form = Form(tuple(v.shape), F64 if code == F64 else F32, inmost)
        self.count, self.fits = prod(v.shape), memory.fits(v, self.form)
        self.make = memory.maker(self.form)
        self.make_like = memory.maker(self.form, self.form)
        self.make_half = None if code in (F32, F64) else memory.maker(self.form._replace(code=code))
        exact = library.lipv_variance_f64 if code == F64 else library.lipv_variance_f32
        self.function = library.lipv_learned_variance if rounded else exact


_PLANS: dict[Hashable, _Plan] = {}


def run_scalars(
    memory: Memory, v: Array, scalars: Sequence[Any], rounded: bool, out: Array | None = None
) -> Array:
    # As in `run`, Dynamo would free the buffers before C reads them.
    if is_compiling():
        return _uncompiled(memory, v, scalars, rounded, out)

    beta_t, a, p = scalars
    if not (isinstance(beta_t, float) and isinstance(a, float) and isinstance(p, float)):
        beta_t, a, p = map(number, NAMES, scalars)
    arrays = [v]
    signature: Any = memory.describe(("v",), arrays)[0], memory, rounded
    (v,) = arrays
    plan = _PLANS.get(signature) or remember(_PLANS, signature, _Plan(memory, v, rounded))

    source = v if plan.fits else memory.copy(plan.make(None), v)
    if out is None:
        result = plan.make_like(v) if plan.fits else source
    else:
        result = memory.writable(out) if out is source else memory.target_for(out, plan.form)
    target = result
    if memory.on_gpu:
        source = target = source.cpu()
    if status := plan.function(
        memory.address(source), plan.count, beta_t, a, p, memory.address(target)
    ):
        check(status)

    if out is not None:
        return memory.fill(out, target)
    if plan.make_half:
        result = plan.make_half(None)
    return result if result is target else memory.copy(result, target)


_uncompiled = uncompiled(run_scalars)
