"""A whole sampler through cffi, for Gaussian data of spread 0.5.

Run: python sampler_cffi.py PREFIX/include/lipv.h PREFIX/lib/liblipv.so
"""

import math
import re
import sys
from pathlib import Path

import cffi

N, STEPS = 20000, 50

# cffi reads the header once its conditions and includes are gone.
ffi, header = cffi.FFI(), Path(sys.argv[1]).read_text()
ffi.cdef(re.sub(r"#ifdef __cplusplus\n.*\n|#(ifndef|include|endif).*", "", header))
lipv = ffi.dlopen(sys.argv[2])


def check(status):
    if status != lipv.LIPV_OK:
        raise ValueError(ffi.string(lipv.lipv_last_error()).decode())


def alpha_bar(t):
    return math.cos(1.56 * t / STEPS) ** 2


x, noise = ffi.new("double[]", N), ffi.new("double[]", N)
check(lipv.lipv_normal_f64(42, 0, N, x))
for t in range(STEPS, 0, -1):
    a, p = alpha_bar(t), alpha_bar(t - 1)
    # What a perfect network would output for this data.
    epsilon = [math.sqrt(1 - a) / (1 - 0.75 * a) * value for value in x]
    v = 1 + 2 * math.log((1 - 0.75 * p) / (1 - 0.75 * a), (1 - a) / (1 - p)) if p < 1 else 0
    check(lipv.lipv_normal_f64(42, t, N, noise))
    check(lipv.lipv_step_f64(epsilon, [v] * N, x, noise, N, a, p, 0, x))
print("spread", math.sqrt(sum(value**2 for value in x) / N))
