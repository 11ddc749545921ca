"""Makes the C calls that take three scalars in place of a schedule. They run on the CPU alone."""

import math
from collections.abc import Sequence
from sys import modules

from ._abi import F32, F64, check, library
from ._memory import Array, Form, Memory
from ._options import number
from ._run import fill, output

NAMES = "beta_t", "alpha_bar_t", "alpha_bar_prev"


def run_scalars(
    memory: Memory,
    v: Array,
    scalars: Sequence[float],
    rounded: bool,
    out: Array | None = None,
    channels_inmost: bool | None = None,
) -> Array:
    # As in `run`, Dynamo would free the buffers before C reads them.
    torch = modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(run_scalars)(
            memory, v, scalars, rounded, out, channels_inmost
        )

    v = memory.adopt("v", v)
    if channels_inmost is None:
        channels_inmost = memory.has_channels_inmost(v)
    code = F64 if rounded else memory.code(v)
    form = Form(tuple(v.shape), F64 if code == F64 else F32, channels_inmost)
    result = memory.maker(form)() if out is None else output(memory, out, form)
    source = v if memory.fits(v, form) else memory.copy(memory.maker(form)(), v)
    target = result
    if memory.on_gpu:
        source = target = source.cpu()

    function = library.lipv_variance_f64 if code == F64 else library.lipv_variance_f32
    status = (library.lipv_learned_variance if rounded else function)(
        memory.address(source),
        math.prod(form.shape),
        *map(number, NAMES, scalars),
        memory.address(target),
    )
    check(status)
    if out is not None:
        return fill(memory, out, target)
    if code != form.code:
        result = memory.maker(Form(form.shape, code, channels_inmost))()
    return result if result is target else memory.copy(result, target)
