"""The calls that take a schedule."""

import os
from ctypes import byref
from typing import Any, NamedTuple

from . import _abi
from ._abi import Error, check, library
from ._arrays import Array, as_given, is_bytes, kind_of, output
from ._batch import Batch, common_type, network_batch
from ._chain import Chain
from ._options import choice, explicit, integer, number, positive_or_none


class Posterior(NamedTuple):
    mean: Array
    log_variance: Array
    x0: Array


class Loss(NamedTuple):
    """`loss`, `mse` and `vb` for each sample, and the gradient of sum(loss) by model_output."""

    loss: Array
    mse: Array
    vb: Array
    grad: Array


class Schedule(Chain):
    """A chain of timesteps.

    `t` is always the training timestep, the number that the network is given: one for the batch,
    or one for each sample. Samples are [batch, C, ...], or [batch, ..., C] with `channels_last`,
    and a network's output has 2C channels unless the variance is fixed.
    """

    def variance(self, v: Array, t: Any) -> Array:
        """The learned variance, from the network's v channels alone."""
        return self._variance("variance", v, t)

    def log_variance(self, v: Array, t: Any) -> Array:
        return self._variance("log_variance", v, t)

    def _variance(self, field: str, v: Array, t: Any) -> Array:
        kind = kind_of(v)
        array = kind.adopt("v", v)
        batch = Batch(_abi.lipv_variance_at_args, kind, array.shape, kind.code(array))
        batch.at(t)
        batch.args.v = batch.address(array, batch.code)
        result = batch.write(field)
        check(library.lipv_variance_at(self._handle, byref(batch.args)))
        return as_given(result, v)

    def step(
        self,
        model_output: Array,
        x: Array,
        t: Any,
        *,
        noise: Array | None = None,
        seed: int | None = None,
        first_sample: int = 0,
        prediction: str = "epsilon",
        variance: str = "learned_range",
        clip: float | None = None,
        threshold: tuple[float, float] | None = None,
        uncond: Array | None = None,
        guidance_scale: float = 1.0,
        classifier_grad: Array | None = None,
        temperature: float = 1.0,
        channels_last: bool = False,
        out: Array | None = None,
    ) -> Array:
        """x at the previous kept timestep. `out` may be `x`.

        The noise is `noise`, or comes from `seed` and `t`, or else from a fresh seed. `threshold`
        is (quantile, max). `uncond` is the unconditional output, of the shape of `model_output`.
        """
        network = prediction, variance, clip, channels_last
        guidance = uncond, guidance_scale, classifier_grad
        batch = _step_batch(model_output, x, t, network, threshold, guidance)
        args, kind = batch.args, batch.kind
        if noise is not None:
            args.noise = batch.read("noise", noise, "x")
        elif seed is None:
            seed = int.from_bytes(os.urandom(8), "little")
        if seed is not None:
            args.seed, args.use_seed = integer("seed", seed), 1
        if first_sample:
            args.first_sample = integer("first_sample", first_sample)
        args.temperature = explicit("temperature", temperature)
        result = output(kind, out, batch.shape, batch.code)
        args.x_prev = kind.address(result)
        check(library.lipv_step(self._handle, byref(args)))
        if out is None:
            return result
        kind.fill(out, result)
        return out

    def posterior(
        self,
        model_output: Array,
        x: Array,
        t: Any,
        *,
        prediction: str = "epsilon",
        variance: str = "learned_range",
        clip: float | None = None,
        threshold: tuple[float, float] | None = None,
        uncond: Array | None = None,
        guidance_scale: float = 1.0,
        classifier_grad: Array | None = None,
        channels_last: bool = False,
    ) -> Posterior:
        """The Gaussian that `step` draws from, and the predicted x0."""
        network = prediction, variance, clip, channels_last
        guidance = uncond, guidance_scale, classifier_grad
        batch = _step_batch(model_output, x, t, network, threshold, guidance)
        result = Posterior(*map(batch.write, Posterior._fields))
        check(library.lipv_step(self._handle, byref(batch.args)))
        return result

    def _step_and_x0(
        self,
        model_output: Array,
        x: Array,
        t: Any,
        noise: Array | None,
        network: Any,
        threshold: Any,
    ) -> tuple[Array, Array]:
        """What diffusers wants of a step, in one pass."""
        batch = _step_batch(model_output, x, t, network, threshold, (None, 1.0, None))
        if noise is not None:
            batch.args.noise = batch.read("noise", noise, "x")
        result = batch.write("mean" if noise is None else "x_prev"), batch.write("x0")
        check(library.lipv_step(self._handle, byref(batch.args)))
        return result

    def add_noise(self, x0: Array, noise: Array, t: Any) -> Array:
        """Forward noising: x_t."""
        kind = kind_of(x0, noise)
        x0, noise = kind.adopt("x0", x0), kind.adopt("noise", noise)
        code = common_type(kind.code(x0), kind.code(noise))
        batch = Batch(_abi.lipv_add_noise_args, kind, x0.shape, code)
        batch.at(t)
        batch.args.x0, batch.args.noise = batch.address(x0, code), batch.read("noise", noise, "x0")
        result = batch.write("x_t")
        check(library.lipv_add_noise(self._handle, byref(batch.args)))
        return result

    def loss(
        self,
        model_output: Array,
        x0: Array,
        noise: Array,
        t: Any,
        *,
        data: str,
        objective: str = "hybrid",
        prediction: str = "epsilon",
        variance: str = "learned_range",
        vb_weight: float | None = None,
        clip: float | None = None,
        channels_last: bool = False,
    ) -> Loss:
        """The loss and its gradient, for the network's output at `add_noise(x0, noise, t)`.

        `data` is "pixels" for 8-bit values scaled to [-1, 1], or "continuous". `vb` is in bits per
        dimension, and `vb_weight` defaults to len(self) / 1000.
        """
        options = (data, objective, vb_weight), (prediction, variance, clip, channels_last)
        return Loss(*self._loss(Loss._fields, model_output, x0, noise, t, options))

    def _loss(
        self,
        fields: tuple[str, ...],
        model_output: Array,
        x0: Array,
        noise: Array,
        t: Any,
        options: Any,
        weights: Array | None = None,
    ) -> list[Array]:
        (data, objective, vb_weight), network = options
        kind = kind_of(x0, model_output)
        batch, shape = network_batch(_abi.lipv_loss_args, kind, model_output, "x0", x0, *network)
        args = batch.args
        batch.at(t)
        args.noise = batch.read("noise", noise, "x0")
        args.data = choice("data", data, _abi.DATA)
        args.objective = choice("objective", objective, _abi.OBJECTIVE)
        if args.data == _abi.DATA["pixels"] and is_bytes(x0):
            raise Error("x0 is uint8, but pixels must be scaled to [-1, 1]: pass x0 / 127.5 - 1")
        if vb_weight is not None:
            args.vb_weight = explicit("vb_weight", vb_weight)
        if weights is not None:
            args.weights = batch.address(weights, batch.per_sample_code)
        results = [
            batch.write(field, shape, args.model_dtype)
            if field == "grad"
            else batch.write_per_sample(field)
            for field in fields
        ]
        check(library.lipv_loss(self._handle, byref(args)))
        return results

    def prior_bpd(self, x0: Array) -> Array:
        """Each sample's prior term. With `vb` at every timestep, it sums to bits per dimension."""
        kind = kind_of(x0)
        x0 = kind.adopt("x0", x0)
        batch = Batch(_abi.lipv_prior_bpd_args, kind, x0.shape, kind.code(x0))
        batch.args.x0 = batch.address(x0, batch.code)
        result = batch.write_per_sample("out")
        check(library.lipv_prior_bpd(self._handle, byref(batch.args)))
        return result


def _step_batch(
    model_output: Array, x: Array, t: Any, network: Any, threshold: Any, guidance: Any
) -> Batch:
    kind = kind_of(x, model_output)
    batch, shape = network_batch(_abi.lipv_step_args, kind, model_output, "x", x, *network)
    args = batch.args
    batch.at(t)
    if threshold is not None:
        try:
            quantile, most = threshold
        except (TypeError, ValueError):
            raise Error(f"threshold is {threshold!r}, but must be (quantile, max)") from None
        args.threshold_quantile = positive_or_none("the threshold's quantile", quantile)
        args.threshold_max = number("the threshold's max", most)
    uncond, guidance_scale, classifier_grad = guidance
    args.guidance_scale = explicit("guidance_scale", guidance_scale)
    if uncond is not None:
        args.uncond = batch.read("uncond", uncond, "model_output", shape, args.model_dtype)
    if classifier_grad is not None:
        args.classifier_grad = batch.read("classifier_grad", classifier_grad, "x")
    return batch
