"""The learned variance of Improved DDPM, its sampling step and its loss.

Arrays are NumPy's or PyTorch's, and come back as they came. The C library does the work.
"""

from ._abi import Error, library
from ._chain import Coefficients
from ._functions import learned_variance, normal, num_threads, set_num_threads, variance
from ._generator import Generator
from ._pytorch import imported, tensor_side
from ._sampling import History
from ._schedule import Loss, Posterior, Schedule

__version__: str = library.lipv_version().decode()
__all__ = [
    "Coefficients",
    "Error",
    "Generator",
    "History",
    "Loss",
    "Posterior",
    "Schedule",
    "learned_variance",
    "normal",
    "num_threads",
    "set_num_threads",
    "variance",
]

if imported("torch"):
    tensor_side()
