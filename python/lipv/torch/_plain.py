"""Runs a call through the plain formulas: finds its steps' numbers, and settles its types."""

from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _call
from .._abi import F64, Error
from .._arrays import whole_numbers
from .._call import Call
from .._chain import Chain, from_recipe
from .._options import LossOptions, Options, StepOptions, signed
from .._pytorch import constant
from .._shapes import Forms, along_samples
from . import _formulas
from ._tensors import TYPES, checked, from_numpy, is_plain, is_unwatched

_ORDINARY = Tensor, torch.nn.Parameter, type(None), list, float


def as_tensor(name: str, value: Any, device: torch.device) -> Any:
    if value is None or isinstance(value, Tensor):
        return value if value is None else checked(name, value, device)
    if is_dynamo_compiling():
        is_array = isinstance(value, numpy.ndarray)
        tensor = torch.as_tensor(value) if is_array else torch.tensor(value, dtype=torch.float64)
    else:
        tensor = from_numpy(name, value)
    return moved(tensor, device)


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """Apple's GPUs have no doubles."""
    is_too_wide = device.type == "mps" and tensor.dtype is torch.float64
    return (tensor.float() if is_too_wide else tensor).to(device)


def own_times(t: Any) -> Any:
    """A copy of t: an int or a NumPy array if it can be read at no cost, and otherwise a tensor."""
    if not isinstance(t, Tensor) and (is_dynamo_compiling() or isinstance(t, torch.SymInt)):
        # Unlike as_tensor, a product lets the compiler keep a changing int as a variable.
        is_int = isinstance(t, (int, torch.SymInt))
        return (
            torch.ones((), dtype=torch.int64, device="cpu") * t
            if is_int
            else torch.as_tensor(t).clone()
        )
    if type(t) is int:
        return t
    if isinstance(t, Tensor) and not (t.is_cpu and is_plain(t)):
        t = t.full_tensor() if hasattr(t, "full_tensor") else t.clone()
        return checked("t", t, t.device)
    array = whole_numbers("t", t)
    return array.item() if not array.ndim else array.copy()


def rows_at(chain: Chain, t: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """The chain's table at `own_times`. A timestep outside it is refused, or in a tensor is NaN."""
    if isinstance(t, int):
        row = chain.table[:, t].tolist() if 0 <= t < chain.training_steps else [numpy.nan]
        return row if row[0] > 0 else chain.at(signed("t", t))
    if not isinstance(t, Tensor):
        return torch.from_numpy(chain.rows(t).astype("f8" if dtype is torch.float64 else "f4")).to(
            device
        )
    t, end = t.to(device), chain.training_steps
    index = t.long()
    is_inside = (index >= 0) & (index < end)
    if t.is_floating_point():
        is_inside = is_inside & (index == t)
    index = torch.where(is_inside, index, end)
    table = _table(chain, device, dtype)
    # Plain indexing would read a t that has no axes.
    return table.index_select(1, index.flatten()).reshape(len(table), *t.shape)


def _table(chain: Chain, device: torch.device, dtype: torch.dtype) -> Any:
    if is_dynamo_compiling():
        if device.type == "cpu" and chain.tensor is not None:
            return chain.tensor.to(dtype)
        return _constant_table(chain.recipe, device, dtype)
    if not is_unwatched():
        return _uploaded(chain, device, dtype)
    if (device, dtype) not in chain.uploads:
        with torch.inference_mode(False):
            chain.uploads[device, dtype] = _uploaded(chain, device, dtype)
    return chain.uploads[device, dtype]


def _uploaded(chain: Chain, device: torch.device, dtype: torch.dtype) -> Tensor:
    with numpy.errstate(over="ignore"):
        table = chain.table.astype("f8" if dtype is torch.float64 else "f4")
    return torch.from_numpy(table).to(device)


@constant
def _constant_table(recipe: str, device: torch.device, dtype: torch.dtype) -> Tensor:
    if device.type == "cpu":
        Chain.to_tensor = _input_table
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        return _uploaded(from_recipe(recipe), device, dtype)


def _input_table(table: Any) -> Tensor | None:
    with torch.inference_mode(False):
        return torch.from_numpy(table) if is_unwatched() else None


def alike(tensors: Sequence[Any]) -> Sequence[Any]:
    """A DTensor meets only other DTensors, so beside one all the rest are replicated."""
    for leader in tensors:
        if type(leader) not in _ORDINARY and hasattr(leader, "device_mesh"):
            lift, mesh = leader.from_local, leader.device_mesh
            return [lift(each, mesh) if type(each) in _ORDINARY[:2] else each for each in tensors]
    return tensors


def evaluate(
    call: Call, chain: Chain, options: Options | None, t: Any, inputs: Sequence[Any], forms: Forms
) -> list[Tensor]:
    """The call's outputs. Its options and shapes have been checked, and `t` is from `own_times`."""
    samples = inputs[call.samples]
    dtype = torch.float64 if forms.samples.code == F64 else torch.float32
    rows = rows_at(chain, t, samples.device, dtype)
    if isinstance(rows, Tensor):
        rows = rows.reshape((*rows.shape, *[1] * samples.ndim)[: samples.ndim + 1])
    is_fitted = options is not None and options.variance == "fitted"
    if is_fitted and not chain.has_fit:
        raise Error("the fitted variance needs the network's errors, but the schedule has no fit")
    if options is not None and not isinstance(t, Tensor):
        _check_signal(chain, options, t, inputs, dtype)

    inputs = [each if each is None or each.dtype is dtype else each.to(dtype) for each in inputs]
    if isinstance(options, StepOptions) and (
        isinstance(options.guidance_scale, Tensor) or isinstance(options.temperature, Tensor)
    ):
        scale = _factor("guidance_scale", options.guidance_scale, inputs[1])
        heat = _factor("temperature", options.temperature, inputs[1])
        scale, heat, *_ = alike([scale, heat, *inputs])
        options = options._replace(guidance_scale=scale, temperature=heat)
    rows, *inputs = alike([rows, *inputs])
    step = _formulas.FittedStep(rows) if is_fitted else _formulas.Step(rows)
    results = _results(call, chain, step, options, len(forms.per_sample.shape), inputs)
    outputs = []
    for name in call.outputs:
        result, wanted = results[name], TYPES[forms.of(name).code]
        outputs.append(result if result.dtype is wanted else result.to(wanted))
    return outputs


def _results(
    call: Call, chain: Chain, step: _formulas.Step, options: Options | None, axes: int, inputs: Any
) -> dict[str, Tensor]:
    if isinstance(options, StepOptions):
        return _formulas.reverse_step(step, options, axes, inputs, call.outputs)
    if isinstance(options, LossOptions):
        weight = chain.length / 1000 if options.vb_weight is None else options.vb_weight
        return _formulas.losses(step, options, axes, inputs, weight)
    if call is _call.ADD_NOISE:
        return {"x_t": _formulas.add_noise(step, *inputs)}
    if call is _call.PRIOR_BPD:
        return {"prior_bpd": _formulas.average(_formulas.prior_bits(step, *inputs), None, 1)}
    logarithm = _formulas.log_variance(step, *inputs)
    return {"variance": logarithm.exp()} if call is _call.VARIANCE else {"log_variance": logarithm}


def _factor(name: str, value: Any, x: Tensor) -> Any:
    return (
        along_samples(name, value.to(x.dtype).to(x.device), x.shape)
        if isinstance(value, Tensor)
        else value
    )


def _check_signal(chain: Chain, options: Options, t: Any, inputs: Any, dtype: torch.dtype) -> None:
    is_guided = (
        isinstance(options, StepOptions) and options.sampler != "ddpm" and inputs[4] is not None
    )
    weakest = 1e-150 if dtype is torch.float64 else 1e-30
    if (options.prediction == "epsilon" or is_guided) and not chain.table[
        8, chain.kept[0]
    ] >= weakest:
        if numpy.any(chain.table[8, t] < weakest):
            raise Error(
                f"t is {numpy.max(t)}, at zero SNR, where epsilon prediction cannot give x0: use "
                "v_prediction or sample. Nor can DDIM or multistep take classifier_grad there"
            )
