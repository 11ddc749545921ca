"""The C calls over a batch: what each reads and writes, by the names in lipv.h."""

from collections.abc import Callable
from ctypes import c_size_t, c_void_p
from dataclasses import dataclass, replace
from struct import Struct, unpack
from typing import TypeAlias

from ._abi import library
from ._options import LossOptions, Options, StepOptions

Function: TypeAlias = Callable[[c_void_p | None, bytes, bytes | c_void_p, c_size_t, bytes], int]
"""Takes the schedule, the batch, t, its count, and a struct or a row of pointers."""


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    function: Function
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    required: int = 1
    """How many of the inputs, from the first, cannot be None."""
    samples: int = 0
    """Which input has the shape of the samples."""
    leader: int = 0
    """Which input gives the results their memory format."""
    options: type[Options] | None = None
    pointers: tuple[str, ...] = ()
    """The order of the pointers, in a call that has no struct."""
    draws: bool = False
    """Whether it can generate noise."""


def _with_three_pointers(name: str) -> Function:
    function, pointer, unpack_row = library[name], c_void_p.from_param, Struct("3P").unpack

    def call(schedule: object, batch: bytes, t: object, count: c_size_t, row: bytes) -> int:
        a, b, c = unpack_row(row)
        status: int = function(schedule, batch, t, count, pointer(a), pointer(b), pointer(c))
        return status

    return call


# Indexing the library gives a function with no argtypes, which saves converting the arguments.
VARIANCE = Call(
    "variance_at",
    _with_three_pointers("lipv_variance_at"),
    inputs=("v",),
    outputs=("variance",),
    pointers=("v", "variance", "log_variance"),
)
LOG_VARIANCE = replace(VARIANCE, name="log_variance_at", outputs=("log_variance",))

NORMAL = Call(
    "normal",
    lambda schedule, batch, t, count, row: library.lipv_normal(batch, *unpack("2P", row)),
    inputs=("out",),
    outputs=(),
    pointers=("generator", "out"),
    draws=True,
)

STEP = Call(
    "step",
    library["lipv_step"],
    inputs=("model_output", "x", "noise", "uncond", "classifier_grad", "previous_x0"),
    outputs=("x_prev",),
    required=2,
    samples=1,
    leader=1,
    options=StepOptions,
    draws=True,
)
STEP_WITH_X0 = replace(STEP, name="step_with_x0", outputs=("x_prev", "x0"))
POSTERIOR = replace(STEP, name="posterior", outputs=("mean", "log_variance", "x0"), draws=False)

ADD_NOISE = Call(
    "add_noise",
    _with_three_pointers("lipv_add_noise"),
    inputs=("x0", "noise"),
    outputs=("x_t",),
    required=2,
    pointers=("x0", "noise", "x_t"),
)

LOSS = Call(
    "loss",
    library["lipv_loss"],
    inputs=("model_output", "x0", "noise", "mask"),
    outputs=("loss",),
    required=3,
    samples=1,
    options=LossOptions,
)
LOSSES = replace(LOSS, name="losses", outputs=("loss", "mse", "vb"))
LOSSES_AND_GRAD = replace(LOSS, name="losses_and_grad", outputs=("loss", "mse", "vb", "grad"))
LOSS_GRAD = replace(
    LOSS, name="loss_grad", inputs=(*LOSS.inputs, "weights", "mse_weights"), outputs=("grad",)
)
LOSS_GRADS = replace(LOSS_GRAD, name="loss_grads", outputs=("grad", "grad_x0", "grad_noise"))

PRIOR_BPD = Call(
    "prior_bpd",
    lambda schedule, batch, t, count, row: library.lipv_prior_bpd(
        schedule, batch, *unpack("2P", row)
    ),
    inputs=("x0",),
    outputs=("prior_bpd",),
    pointers=("x0", "prior_bpd"),
)

LIKE_MODEL_OUTPUT = {"model_output", "uncond", "grad"}
AVERAGES = {"loss", "mse", "vb", "prior_bpd"}
PER_SAMPLE = {*AVERAGES, "weights", "mse_weights"}
