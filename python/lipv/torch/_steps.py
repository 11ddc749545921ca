"""Finds the numbers of each sample's step, for the plain formulas."""

import math
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from .._arrays import copy_of_times
from .._chain import Chain
from .._options import signed
from .._sampling import follows
from .._shapes import along_samples
from ._tensors import alike, checked, is_plain

# The columns of Chain.table, most by their names in src/math/coefficients.rs.
_NAMES = """beta alpha_bar alpha_bar_prev beta_tilde mean_from_x0 mean_from_x min_log_variance gap
signal noise_level signal_prev noise_level_prev root_beta_tilde inverse_signal is_lowest
extrapolation prior_offset half_gap log_middle error_scale""".split()
_COLUMNS = {name: index for index, name in enumerate(_NAMES)} | {"above": -1}
_FITTED_COLUMNS = _COLUMNS | {"half_gap": 20, "log_middle": 21, "error_scale": 22}


class Step:
    """Floats for one timestep, or tensors. Each is picked out when a formula first asks for it."""

    def __init__(self, row: Any, is_fitted: bool = False) -> None:
        self.row, self.columns = row, _FITTED_COLUMNS if is_fitted else _COLUMNS

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = value = self.row[self.columns[name]]
        return value


def own_times(t: Any) -> Any:
    """A copy of t: an int or a NumPy array if reading it costs nothing, and otherwise a tensor."""
    if type(t) is int or type(t) is numpy.int64:
        return int(t)
    if isinstance(t, torch.SymInt):
        return torch.full((), t, dtype=torch.int64, device="cpu")
    if isinstance(t, Tensor):
        if not (t.is_cpu and is_plain(t)):
            return checked(
                "t", t.full_tensor() if hasattr(t, "full_tensor") else t.clone(), t.device
            )
        t = t.numpy() if t.dtype is torch.int64 else t
    return copy_of_times(t)


def step_at(chain: Chain, t: Any, like: Tensor, dtype: torch.dtype, is_fitted: bool) -> Step:
    """The step at `own_times`, ready to broadcast over `like`."""
    if type(t) is int or (type(t) is numpy.ndarray and t.size == 1):
        key = t if isinstance(t, int) else t.item(), is_fitted
        if key not in chain.cache:
            chain.at(signed("t", key[0]))
            chain.cache[key] = Step(chain.table[:, key[0]].tolist(), is_fitted)
        return chain.cache[key]  # type: ignore[no-any-return]
    rows = _rows(chain, t.reshape((*t.shape, *[1] * like.ndim)[: like.ndim]), like.device, dtype)
    # PyTorch 2.5 cannot index a DTensor, so each row becomes one by itself.
    step = Step(alike([*rows, like])[:-1] if hasattr(like, "device_mesh") else rows, is_fitted)
    if type(t) is numpy.ndarray and chain.kept[-1] not in t.ravel().tolist():
        vars(step)["is_lowest"] = 0.0
    return step


def _rows(chain: Chain, t: Any, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A timestep outside the chain is refused, or gives NaN if it is in a tensor."""
    if not isinstance(t, Tensor):
        return _moved(chain.rows(t), device, dtype)
    table: Any = chain.table
    if not isinstance(table, numpy.ndarray):
        table = table.to(dtype)
    elif not is_plain():
        table = _moved(table, device, dtype)
    elif (table := chain.cache.get((device, dtype))) is None:
        with torch.inference_mode(False):
            table = chain.cache[device, dtype] = _moved(chain.table, device, dtype)

    t = t.to(device)
    index, end = t.long(), chain.training_steps
    is_inside = (index >= 0) & (index < end)
    index = torch.where(
        is_inside & (index == t) if t.is_floating_point() else is_inside, index, end
    )
    # Plain indexing would read a t that has no axes.
    rows: Tensor = table.index_select(1, index.flatten())
    return rows.reshape(table.shape[0], *t.shape)


def _moved(table: Any, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Rounded on the host, since not every device has doubles."""
    table = table.astype(numpy.float64 if dtype is torch.float64 else numpy.float32)
    # from_numpy is quicker, but PyTorch 2.5 exports it wrongly.
    rows = torch.from_numpy(table) if is_plain() else torch.tensor(table, device="cpu")
    return rows if device.type == "cpu" else rows.to(device)


def coefficients(chain: Chain, t: Tensor) -> Sequence[Any]:
    """`Schedule.at` for a tensor."""
    device, times = t.device, own_times(t.cpu() if is_plain(t) else t)
    if type(times) is int:
        return chain.at(times)
    return _rows(chain, times, device, torch.float32 if t.is_mps else torch.float64)[:8].unbind()


def stacked_coefficients(chain: Chain, t: Tensor) -> Tensor:
    return torch.stack([*coefficients(chain, t.reshape(-1))]).reshape(8, *t.shape)


def where_above(chain: Chain, t: Any, last: Any, x0: Tensor) -> Tensor:
    """`x0` for the samples whose `last` timestep is the one above `t`, and NaN for the others."""
    if isinstance(t, Tensor) or isinstance(last, Tensor):
        t, last = (along_samples("t", torch.as_tensor(each), x0.shape) for each in (t, last))
        belongs = Step(_rows(chain, t, x0.device, torch.float32)).above == last.to(x0.device)
    elif (found := follows(chain, t, last, x0.shape)) is True:
        return x0
    else:
        belongs = torch.as_tensor(found, device=x0.device)
    belongs, x0 = alike([belongs, x0])
    return torch.where(belongs, x0, math.nan)


def for_each_sample(t: int, x: Tensor, axes: int) -> Tensor:
    return torch.full(x.shape[:axes], t, dtype=torch.int64, device=x.device)
