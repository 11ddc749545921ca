"""A sampling step without lipv's Python package: the pattern for any language that can call C."""

from ctypes import CDLL, Structure, byref, sizeof
from ctypes import addressof as address
from ctypes import c_char_p as text
from ctypes import c_double as double
from ctypes import c_int32 as int32
from ctypes import c_int64 as int64
from ctypes import c_size_t as size
from ctypes import c_uint64 as uint64
from ctypes import c_void_p as pointer


def fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


# Each struct has the fields of lipv.h, in its order. An init call refuses one of the wrong size.
class Batch(Structure):
    _fields_ = [
        *fields(size, "struct_size struct_tag batch sample_size"),
        *fields(int32, "dtype device"),
        *fields(pointer, "stream parallel"),
        ("threads", size),
    ]


class StepArgs(Structure):
    _fields_ = [
        *fields(size, "struct_size struct_tag"),
        ("model_output", pointer),
        ("model_output_size", size),
        ("v", pointer),
        *fields(int32, "model_dtype layout"),
        ("channels", size),
        *fields(int32, "prediction variance"),
        ("clip", double),
        *fields(pointer, "x x_prev mean log_variance x0 noise generator"),
        *fields(double, "temperature threshold_quantile threshold_max"),
        ("uncond", pointer),
        ("guidance_scale", double),
        ("classifier_grad", pointer),
    ]


LIPV_F64 = 2
lipv = CDLL("liblipv.so.0.2")
lipv.lipv_last_error.restype = text


def check(status: int) -> None:
    # The message belongs to the thread that made the call. Where a runtime moves code between
    # threads, as Go's does, pin the thread from the call until the message has been copied.
    if status:
        raise ValueError(lipv.lipv_last_error().decode())


schedule, batch, step = pointer(), Batch(), StepArgs()
generator = (uint64 * 3)(42, 0, 0)  # seed, draws, first_sample
x, output = (double * 3)(), (double * 6)()  # your network would fill in the output

check(lipv.lipv_schedule_cosine(size(1000), byref(schedule)))
check(lipv.lipv_batch_init(byref(batch), size(sizeof(batch)), LIPV_F64, size(1), size(len(x))))
check(lipv.lipv_normal(byref(batch), generator, x))

check(lipv.lipv_step_init(byref(step), size(sizeof(step))))
step.model_output, step.model_output_size = address(output), len(output)
step.x = step.x_prev = address(x)
step.generator = address(generator)
check(lipv.lipv_step(schedule, byref(batch), byref(int64(500)), size(1), byref(step)))

lipv.lipv_schedule_free(schedule)
print(list(x))
