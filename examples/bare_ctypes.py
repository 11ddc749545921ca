"""lipv without its Python package: the pattern for any language that can call C."""

from ctypes import CDLL, c_char_p, c_double, c_size_t, c_void_p

lipv = CDLL("liblipv.so.0.2")
lipv.lipv_learned_variance.argtypes = [c_void_p, c_size_t, c_double, c_double, c_double, c_void_p]
lipv.lipv_last_error.restype = c_char_p
v = (c_double * 3)(-1, 0, 1)
if lipv.lipv_learned_variance(v, len(v), 0.2, 0.72, 0.9, v) != 0:
    raise ValueError(lipv.lipv_last_error().decode())
print(list(v))
