"""A schedule, and the calls that take one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy
from numpy import ndarray
from numpy.typing import NDArray

from . import _abi, _call
from ._abi import Error
from ._arrays import NUMPY, Array, as_given, vector, whole_numbers
from ._call import Call
from ._chain import Chain, Coefficients
from ._generator import NO_NOISE
from ._options import (
    LossOptions,
    Options,
    StepOptions,
    choice,
    integer,
    number,
    positive_or_none,
    signed,
)
from ._pytorch import is_tensor, rerun, tensor_side, uncompiled
from ._run import run
from ._sampling import History, sample

Self = TypeVar("Self", bound="Schedule")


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


class Schedule:
    """A chain of timesteps. It never changes, and can be copied and pickled.

    `t` is always the training timestep, the number that the network is given: one for the batch,
    or an array with the shape of the batch's axes. Samples are [batch, C, ...], or
    [batch, ..., C] with `channels_last`, and a network's output has 2C channels unless the
    variance is fixed.
    """

    @uncompiled
    def __init__(self, betas: Array) -> None:
        """The caller's betas, each in (0, 1]. Only the last may be 1."""
        self._chain = Chain.from_betas(vector("betas", betas))

    @classmethod
    def _of(cls: type[Self], chain: Chain) -> Self:
        schedule = cls.__new__(cls)
        schedule._chain = chain
        return schedule

    @classmethod
    @uncompiled
    def linear(
        cls: type[Self], T: int, beta_start: float | None = None, beta_end: float | None = None
    ) -> Self:
        """Evenly spaced betas. Give both ends, or neither for 1e-4 and 0.02 times 1000 / T."""
        start, end = map(positive_or_none, ("beta_start", "beta_end"), (beta_start, beta_end))
        return cls._of(Chain.named("linear", integer("T", T), start or 0.0, end or 0.0))

    @classmethod
    @uncompiled
    def scaled_linear(cls: type[Self], T: int, beta_start: float, beta_end: float) -> Self:
        """Betas whose square roots are evenly spaced."""
        start, end = number("beta_start", beta_start), number("beta_end", beta_end)
        return cls._of(Chain.named("scaled_linear", integer("T", T), start, end))

    @classmethod
    @uncompiled
    def sigmoid(cls: type[Self], T: int, beta_start: float, beta_end: float) -> Self:
        """Betas that follow a sigmoid over [-6, 6]."""
        start, end = number("beta_start", beta_start), number("beta_end", beta_end)
        return cls._of(Chain.named("sigmoid", integer("T", T), start, end))

    @classmethod
    @uncompiled
    def cosine(cls: type[Self], T: int) -> Self:
        """The cosine schedule of Improved DDPM."""
        return cls._of(Chain.named("cosine", integer("T", T)))

    @uncompiled
    def with_zero_terminal_snr(self: Self) -> Self:
        """The same timesteps, rescaled so that the highest training step has no signal."""
        return self._of(self._chain.with_zero_terminal_snr())

    @uncompiled
    def respace(
        self: Self, steps: int | str | Array, spacing: str = "openai", offset: int = 0
    ) -> Self:
        """A shorter chain through the same training steps. To list them yourself, use `keep`.

        `steps` is a count, or OpenAI's notation: "ddim25", or a count for each section as in
        "10,15,20" or [10, 15, 20]. A single count may take a `spacing` of "ddim", "leading" (with
        an `offset`), "trailing", "linspace", "multistep" or, after `fit`, "fitted".
        """
        constant = _abi.SPACING[choice("spacing", spacing, _abi.SPACING)]
        text, offset = (
            steps if isinstance(steps, str) else _as_text(steps),
            signed("offset", offset),
        )
        if constant or offset:
            count = integer("steps", text)
            return self._of(self._chain.respaced("respace_n", count, constant, offset))
        encoded = text.replace("\0", "\\0").encode(errors="replace")
        return self._of(self._chain.respaced("respace", encoded))

    @uncompiled
    def keep(self: Self, timesteps: Array) -> Self:
        """A chain of these training timesteps, in any order."""
        listed = sorted(timesteps) if isinstance(timesteps, set | frozenset) else timesteps
        return self._of(self._chain.keep(whole_numbers("timesteps", vector("timesteps", listed))))

    @uncompiled
    def fit(self: Self, timesteps: Array, errors: Array) -> Self:
        """The same chain, which also has the "fitted" variance and spacing for a network with no v.

        `errors` are the mean squared errors of its predicted x0 at some training `timesteps`, in
        any order. A few dozen are enough. Respacing keeps them.
        """
        timesteps = whole_numbers("timesteps", vector("timesteps", timesteps))
        return self._of(self._chain.fit(timesteps, vector("errors", errors)))

    def __len__(self) -> int:
        return self._chain.length

    def __repr__(self) -> str:
        kept = self.timesteps
        return f"<lipv.Schedule of {len(kept)} steps, from t = {kept[0]} to {kept[-1]}>"

    @property
    @uncompiled
    def timesteps(self) -> NDArray[numpy.int64]:
        """The training timesteps that the chain keeps, in sampling order: from high to low."""
        return self._chain.timesteps()

    def at(self, t: Any) -> Coefficients:
        """One step's numbers. An array or a tensor of timesteps gives doubles of its shape."""
        if is_tensor(t):
            return Coefficients(*tensor_side().coefficients(self._chain, t))
        return self._at(t)

    @uncompiled
    def _at(self, t: Any) -> Coefficients:
        if isinstance(t, (int, str, numpy.integer)):
            return self._chain.at(signed("t", t))
        array = whole_numbers("t", t)
        return Coefficients(*self._chain.rows(array)[:8]) if array.ndim else self.at(array.item())

    def variance(self, v: Array, t: Any) -> Array:
        """The learned variance, from the network's v channels alone."""
        return as_given(_route(_call.VARIANCE, self._chain, None, t, (v,))[0], v)

    def log_variance(self, v: Array, t: Any) -> Array:
        return as_given(_route(_call.LOG_VARIANCE, self._chain, None, t, (v,))[0], v)

    def step(
        self,
        model_output: Array,
        x: Array,
        t: Any,
        *,
        noise: Array | None = None,
        generator: object = None,
        sampler: str = "ddpm",
        eta: float = 0.0,
        history: History | None = None,
        prediction: str = "epsilon",
        variance: str = "learned_range",
        clip: float | None = None,
        threshold: tuple[float, float] | None = None,
        uncond: Array | None = None,
        guidance_scale: float | Array = 1.0,
        classifier_grad: Array | None = None,
        temperature: float | Array = 1.0,
        channels_last: bool = False,
        out: Array | None = None,
    ) -> Array:
        """x at the previous kept timestep. `out` may be `x`.

        The noise is `noise`, or comes from a `generator` of lipv, NumPy or PyTorch. With neither,
        tensors use PyTorch's global generator and arrays a fresh seed. `threshold` is
        (quantile, max). `uncond` is the unconditional output, of the shape of `model_output`.

        `sampler` is the paper's "ddpm", or "ddim" or "multistep", which add noise only if `eta` is
        above 0. "multistep" needs a `history`. With tensors, `temperature` and `guidance_scale`
        may have a value for each sample.
        """
        sampler = sampler if sampler == "ddpm" else choice("sampler", sampler, _abi.SAMPLER)
        options = StepOptions(
            prediction,
            variance,
            clip,
            channels_last,
            threshold,
            guidance_scale,
            temperature,
            sampler,
            eta,
        )
        inputs = model_output, x, noise, uncond, classifier_grad, None
        return self._step(_call.STEP, options, t, inputs, generator, history, out)[0]

    def _step_with_x0(
        self,
        model_output: Array,
        x: Array,
        t: Any,
        *,
        noise: Array | None = None,
        generator: object = None,
        history: History | None = None,
        uncond: Array | None = None,
        classifier_grad: Array | None = None,
        **options: Any,
    ) -> tuple[Array, Array]:
        """`step` and the predicted x0, from one pass."""
        call, inputs = _call.STEP_WITH_X0, (model_output, x, noise, uncond, classifier_grad, None)
        x_prev, x0 = self._step(call, StepOptions(**options), t, inputs, generator, history, None)
        return x_prev, x0

    def _step(
        self,
        call: Call,
        options: StepOptions,
        t: Any,
        inputs: tuple[Array, ...],
        generator: object,
        history: History | None,
        out: Array | None,
    ) -> Sequence[Array]:
        if inputs[2] is not None:
            if generator is not None:
                raise Error("both noise and generator are set: choose one")
            generator = NO_NOISE
        elif not options.adds_noise() and (generator is None or rerun()):
            # Elsewhere a generator counts every call that it is given, as it does in C.
            generator = NO_NOISE
        if history is None:
            if options.sampler == "multistep":
                raise Error('"multistep" needs history: make one lipv.History() before the loop')
            return _route(call, self._chain, options, t, inputs, generator, out)

        if not isinstance(history, History):
            raise Error(f"history is a {type(history).__name__}, but must be a lipv.History")
        above, own_t = history._above(self._chain, inputs[1], t)
        call, inputs = _call.STEP_WITH_X0, (*inputs[:-1], above)
        results = _route(call, self._chain, options, t, inputs, generator, out)
        history.x0, history.t, history._chain = results[1], own_t, self._chain
        return results

    def sample(
        self,
        model: Callable[[Array, Any], Array],
        x: Array,
        *,
        start: int | None = None,
        batch_axes: int = 1,
        progress: bool = False,
        **options: Any,
    ) -> Array:
        """Takes x down the whole chain, or from the timestep `start`, with the options of `step`.

        `model(x, t)` gives the network's output. Its `t` is an int for arrays, and for tensors has
        an entry for each sample. `uncond`, `classifier_grad` and `noise` are functions like it.
        `batch_axes` is 2 for frames, as in [B, F, C, ...]. `progress` shows a bar, and needs tqdm.
        """
        timesteps = self._chain.from_timestep(start)
        return sample(self.step, timesteps, model, x, batch_axes, progress, options)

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
        guidance_scale: float | Array = 1.0,
        classifier_grad: Array | None = None,
        channels_last: bool = False,
    ) -> Posterior:
        """The Gaussian that `step` draws from, and the predicted x0."""
        options = StepOptions(prediction, variance, clip, channels_last, threshold, guidance_scale)
        inputs = model_output, x, None, uncond, classifier_grad, None
        return Posterior(*_route(_call.POSTERIOR, self._chain, options, t, inputs))

    def add_noise(self, x0: Array, noise: Array, t: Any) -> Array:
        """Forward noising: x_t."""
        return _route(_call.ADD_NOISE, self._chain, None, t, (x0, noise))[0]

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
        mask: Array | None = None,
        channels_last: bool = False,
    ) -> Loss:
        """The loss and its gradient, for the network's output at `add_noise(x0, noise, t)`.

        `data` is "pixels" for 8-bit values scaled to [-1, 1], "continuous" for latents, or
        "unchecked_pixels" for the pixels' bins on any values. `vb` is in bits per dimension, and
        `vb_weight` defaults to len(self) / 1000. `mask` broadcasts to x0 and weights each
        sample's averages. Where it is 0 nothing counts, not even a NaN.
        """
        options = LossOptions(prediction, variance, clip, channels_last, data, objective, vb_weight)
        inputs = model_output, x0, noise, mask
        loss, mse, vb, grad = _route(_call.LOSSES_AND_GRAD, self._chain, options, t, inputs)
        return Loss(loss, mse, vb, grad.detach() if getattr(grad, "requires_grad", 0) else grad)

    def prior_bpd(self, x0: Array) -> Array:
        """Each sample's prior term. With `vb` at every timestep, it sums to bits per dimension."""
        return _route(_call.PRIOR_BPD, self._chain, None, 0, (x0,))[0]


def _route(
    call: Call,
    chain: Chain,
    options: Options | None,
    t: Any,
    inputs: Sequence[Array],
    generator: object = NO_NOISE,
    out: Array | None = None,
) -> Sequence[Array]:
    """A tensor among the inputs that a call needs makes it PyTorch's."""
    first, second = inputs[0], inputs[1 if call.required > 1 else 0]
    if type(first) is ndarray is type(second) or not (is_tensor(first) or is_tensor(second)):
        return run(NUMPY, call, chain, options, t, inputs, generator, out)
    results: Sequence[Array] = tensor_side().apply(call, chain, options, t, inputs, generator, out)
    return results


def _as_text(steps: Array) -> str:
    counts = [integer("steps", count) for count in NUMPY.adopt("steps", steps).ravel().tolist()]
    text = ", ".join(map(str, counts))
    is_ordered = len(counts) > 1 and sorted(set(counts)) in (counts, counts[::-1])
    # The counts that people use are few, and of one order of magnitude.
    if is_ordered and max(counts) >= min(100, 10 * min(counts)):
        raise Error(
            "steps rises or falls as timesteps do, but a list gives a count for each section. To "
            f'keep these timesteps, use keep(). If they are counts, write the text "{text:.60}".'
        )
    return text
