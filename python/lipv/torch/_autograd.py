"""The loss's gradient from its kernel. Any derivative of that comes from the plain formulas."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._call import LOSS, LOSS_GRAD, LOSS_GRADS, LOSSES, Call
from .._chain import Chain
from .._options import LossOptions
from .._run import remember, run
from .._shapes import Forms, forms_of
from ._plain import evaluate
from ._steps import own_times
from ._tensors import TYPES, TensorMemory, code_of, is_plain, is_transformed, memory_on

Gradients = Sequence[Tensor | None]


def gradients(
    kernel: Callable[[Call, LossOptions, Sequence[Any]], Sequence[Tensor]] | None,
    chain: Chain,
    options: LossOptions,
    t: Any,
    inputs: Sequence[Any],
    needed: Sequence[bool],
    grads: Gradients,
) -> Gradients:
    """The gradients by the loss's four inputs, from those by its loss, mse and vb."""
    by_loss, by_mse, by_vb = grads = (*grads, None, None)[:3]
    given = [grad for grad in grads if grad is not None]
    if not given:
        return [None] * 4
    if kernel is None or torch.is_grad_enabled():
        return _by_formulas(chain, options, t, inputs, needed, grads)

    # The kernel takes the incoming gradient as its weights. So a loss scale is applied before the
    # rounding to f16, where an unscaled gradient would underflow.
    weights, mse_weights = by_loss, None
    if by_mse is not None or by_vb is not None:
        zero = torch.zeros_like(given[0])
        by_loss, mse_weights, weights = (zero if grad is None else grad for grad in grads)
        if options.objective == "hybrid":
            share = chain.length / 1000 if options.vb_weight is None else options.vb_weight
            mse_weights, weights = mse_weights + by_loss, weights + share * by_loss
            options = options._replace(vb_weight=1.0)
        else:
            weights = weights + by_loss
    call = LOSS_GRADS if needed[1] or needed[2] else LOSS_GRAD
    return [*kernel(call, options, (*inputs, weights, mse_weights)), None, None, None][:4]


def _by_formulas(
    chain: Chain, options: LossOptions, t: Any, inputs: Any, needed: Sequence[bool], grads: Any
) -> Gradients:
    create_graph, t = torch.is_grad_enabled(), own_times(t)
    forms = forms_of(LOSSES, options, getattr(t, "shape", ()), inputs, code_of)
    with torch.enable_grad():
        # Through views, so that no input's gradient includes a path through another input.
        views = [
            each.view_as(each) if is_needed else each
            for each, is_needed in zip(inputs, needed, strict=False)
        ]
        terms = evaluate(LOSSES, chain, options, t, views, forms)
    pairs = [
        (term, grad)
        for term, grad in zip(terms, grads, strict=True)
        if grad is not None and term.requires_grad
    ]
    wanted = [view for view, is_needed in zip(views, needed, strict=False) if is_needed]
    outputs, by_outputs = zip(*pairs, strict=True)
    found = iter(
        torch.autograd.grad(
            outputs, wanted, by_outputs, create_graph=create_graph, allow_unused=True
        )
    )
    return [next(found) if is_needed else None for is_needed in needed[:4]]


def own_gradient(
    chain: Chain, options: LossOptions, t: Any, inputs: Sequence[Any], forms: Forms
) -> Any:
    """The `.grad` of `Schedule.loss`, by whichever of PyTorch's two ways works here."""

    def total(*inputs: Any) -> Tensor:
        return evaluate(LOSS, chain, options, t, inputs, forms)[0].sum()

    if is_transformed():
        return torch.func.grad(total)(*inputs).to(TYPES[forms.model_output.code])
    with torch.inference_mode(False), torch.enable_grad():
        output = inputs[0].detach().to(TYPES[forms.model_output.code], copy=True).requires_grad_()
        others = [each if each is None else each.detach().clone() for each in inputs[1:]]
        (grad,) = torch.autograd.grad(total(output, *others), output)
        return torch.empty_like(output).copy_(grad)


# A training loop that calls loss.mean().backward() sends the same gradient back at every step. Once
# one has come twice running, the next forward pass takes it as its weights, which saves the
# backward pass from reading every input again. If another comes, the backward pass runs as usual,
# so no result depends on the guess. On a GPU, comparing the two would cost a wait.
_WITH_GRAD = {
    call: replace(call, inputs=LOSS_GRAD.inputs[:-1], outputs=(*call.outputs, "grad"))
    for call in (LOSS, LOSSES)
}
_MODEL_OUTPUT_ALONE = (False, True, False, False, False)
# For each kind of call, the last incoming gradient, and whether the one before it was the same.
_INCOMING: dict[Hashable, tuple[Tensor | None, bool]] = {}


class _Loss(torch.autograd.Function):
    """An operator's wrappers would take longer than a small call itself."""

    @staticmethod
    def forward(
        ctx: Any, request: tuple[TensorMemory, Call, Chain, LossOptions, Any], *inputs: Any
    ) -> Any:
        memory, call, chain, options, t = ctx.request = request
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(t if isinstance(t, Tensor) else None, *inputs)
        ctx.kind = ctx.early = None
        if call in _WITH_GRAD and ctx.needs_input_grad == _MODEL_OUTPUT_ALONE and not memory.on_gpu:
            # These settle the loss's shape, and so that of the weights.
            ctx.kind = inputs[0].shape, inputs[1].shape, getattr(t, "shape", None)
        weights, is_steady = _INCOMING.get(ctx.kind, (None, False))
        if not is_steady:
            return tuple(run(memory, call, chain, options, t, inputs))
        # Until this call's backward pass, no other guesses. So forward passes that pile up, as in
        # validation or under checkpointing, hold one early gradient between them.
        _INCOMING[ctx.kind] = weights, False
        *results, grad = run(memory, _WITH_GRAD[call], chain, options, t, (*inputs, weights))
        ctx.early = weights, grad
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        saved_t, *inputs = ctx.saved_tensors
        memory, _, chain, options, t = ctx.request
        t, early, ctx.early = t if saved_t is None else saved_t, ctx.early, None
        is_usual = is_plain(*grads) and not any(map(_is_batched, grads))
        has_others = len(grads) > 1 and (grads[1] is not None or grads[2] is not None)
        if (
            ctx.kind
            and is_usual
            and not (has_others or grads[0] is None or torch.is_grad_enabled())
        ):
            incoming = grads[0]
            last, grad = early or (_INCOMING.get(ctx.kind, (None,))[0], None)
            is_same = (
                last is not None and last.dtype is incoming.dtype and torch.equal(last, incoming)
            )
            remember(_INCOMING, ctx.kind, (last if is_same else incoming.clone(), is_same))
            if is_same and grad is not None:
                return None, grad, None, None, None

        def kernel(call: Call, options: LossOptions, inputs: Sequence[Any]) -> Sequence[Tensor]:
            return run(memory, call, chain, options, t, inputs)

        needed = ctx.needs_input_grad[1:]
        return None, *gradients(
            kernel if is_usual else None, chain, options, t, inputs, needed, grads
        )


def _is_batched(grad: Tensor | None) -> bool:
    """As by `is_grads_batched`, whose vmap is older than torch.func."""
    return grad is not None and torch._C._functorch.is_legacy_batchedtensor(grad)


def loss_with_autograd(
    device: torch.device,
    call: Call,
    chain: Chain,
    options: LossOptions,
    t: Any,
    inputs: Sequence[Any],
) -> Sequence[Tensor]:
    memory, tensors = memory_on(device), [*inputs]
    for index, value in enumerate(inputs):
        if value is not None and type(value) is not Tensor:
            tensors[index] = memory.adopt(call.inputs[index], value)
    # The caller may change an array or an option before the backward pass.
    t = t if isinstance(t, Tensor) else own_times(t)
    results: Sequence[Tensor] = _Loss.apply((memory, call, chain, options.checked(), t), *tensors)
    return results
