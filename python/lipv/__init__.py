"""The learned variance of Improved DDPM, its sampling step and its loss.

Arrays are NumPy's or PyTorch's, and come back as they came. The maths is all in the C library.
"""

from ._abi import Error, library
from ._chain import Coefficients
from ._functions import learned_variance, normal, num_threads, set_num_threads, variance
from ._generator import Generator
from ._schedule import Loss, Posterior, Schedule

__version__: str = library.lipv_version().decode()
__all__ = [
    "Coefficients",
    "Error",
    "Generator",
    "Loss",
    "Posterior",
    "Schedule",
    "learned_variance",
    "normal",
    "num_threads",
    "set_num_threads",
    "variance",
]
