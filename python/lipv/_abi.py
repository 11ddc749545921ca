"""lipv.h in ctypes."""

import sys
from ctypes import CDLL, Structure, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint64
from ctypes import c_void_p as pointer
from pathlib import Path
from typing import Any


class Error(ValueError):
    """A refused call. Nothing was written."""


F32, F64, F16, BF16 = 1, 2, 3, 4
DEVICE_CUDA = 1
CHANNELS_LAST, CHANNELS_LAST_IN_MEMORY = 1, 2
LARGEST_PIXEL = 2.0
TABLE_COLUMNS = 23
SPACING = {
    "openai": 0,
    "ddim": 1,
    "leading": 2,
    "trailing": 3,
    "linspace": 4,
    "fitted": 5,
    "multistep": 6,
}
PREDICTION = {"epsilon": 0, "sample": 1, "v_prediction": 2}
VARIANCE = {"learned_range": 0, "fixed_small": 1, "fixed_large": 2, "fitted": 3}
SAMPLER = {"ddpm": 0, "ddim": 1, "multistep": 2}
OBJECTIVE = {"hybrid": 0, "vlb": 1}
DATA = {"pixels": 1, "continuous": 2, "unchecked_pixels": 3}


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


_HEAD: list[tuple[str, Any]] = [("struct_size", c_size_t), ("struct_tag", c_uint64)]
_NETWORK: list[tuple[str, Any]] = [
    ("model_output", pointer),
    ("model_output_size", c_size_t),
    ("v", pointer),
    *_fields(c_int32, "model_dtype layout"),
    ("channels", c_size_t),
    *_fields(c_int32, "prediction variance"),
    ("clip", c_double),
]


class lipv_coefficients(Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        *_fields(c_double, "beta alpha_bar alpha_bar_prev beta_tilde mean_x0 mean_x"),
        *_fields(c_double, "min_log_variance gap"),
    ]


class lipv_batch(Structure):
    _fields_ = [
        *_HEAD,
        *_fields(c_size_t, "batch sample_size"),
        *_fields(c_int32, "dtype device"),
        *_fields(pointer, "stream parallel"),
        ("threads", c_size_t),
    ]


class lipv_generator(Structure):
    _fields_ = _fields(c_uint64, "seed draws first_sample")


class lipv_step_args(Structure):
    _fields_ = [
        *_HEAD,
        *_NETWORK,
        *_fields(pointer, "x x_prev mean log_variance x0 noise generator"),
        *_fields(c_double, "temperature threshold_quantile threshold_max"),
        ("uncond", pointer),
        ("guidance_scale", c_double),
        ("classifier_grad", pointer),
        *_fields(c_int32, "sampler reserved"),
        ("eta", c_double),
        ("previous_x0", pointer),
    ]


class lipv_loss_args(Structure):
    _fields_ = [
        *_HEAD,
        *_NETWORK,
        *_fields(pointer, "x0 noise"),
        *_fields(c_int32, "data objective"),
        ("vb_weight", c_double),
        *_fields(pointer, "weights mse_weights mask loss mse vb grad grad_v grad_x0 grad_noise"),
    ]


_FILE = {"win32": "lipv.dll", "darwin": "liblipv.dylib"}.get(sys.platform, "liblipv.so")
library = CDLL(str(Path(__file__).with_name(_FILE)))

_TIMED = [pointer, pointer, pointer, c_size_t]
_SIGNATURES: dict[str, list[Any]] = {
    "learned_variance variance_f64 variance_f32": [pointer, c_size_t, *[c_double] * 3, pointer],
    "schedule_from_betas": [pointer, c_size_t, pointer],
    "schedule_linear schedule_scaled_linear schedule_sigmoid": [c_size_t, *[c_double] * 2, pointer],
    "schedule_cosine": [c_size_t, pointer],
    "schedule_with_zero_terminal_snr": [pointer, pointer],
    "schedule_respace": [pointer, c_char_p, pointer],
    "schedule_respace_n": [pointer, c_size_t, c_int32, c_int64, pointer],
    "schedule_keep": [pointer, pointer, c_size_t, pointer],
    "schedule_fit": [pointer, pointer, pointer, c_size_t, pointer],
    "schedule_timesteps schedule_table": [pointer, pointer, c_size_t],
    "schedule_at": [pointer, c_int64, pointer],
    "schedule_free schedule_length": [pointer],
    "batch_init": [pointer, c_size_t, c_int32, c_size_t, c_size_t],
    "step_init loss_init": [pointer, c_size_t],
    "normal": [pointer] * 3,
    "step loss": [*_TIMED, pointer],
    "add_noise variance_at": [*_TIMED, *[pointer] * 3],
    "prior_bpd": [pointer] * 4,
    "set_num_threads": [c_int32],
    "version last_error num_threads": [],
}
for _names, _arguments in _SIGNATURES.items():
    for _name in _names.split():
        getattr(library, f"lipv_{_name}").argtypes = _arguments
library.lipv_schedule_free.restype = None
library.lipv_schedule_length.restype = c_size_t
library.lipv_version.restype = library.lipv_last_error.restype = c_char_p


def check(status: int) -> None:
    if status:
        raise Error(library.lipv_last_error().decode(errors="replace"))
