"""Computes the loss's gradient in the forward pass, when the incoming gradient can be foreseen.

A training loop that calls loss.mean().backward() sends the same gradient back at every step. Once
one has come twice running, the next forward pass uses it as its weights, which saves the backward
pass from reading every input again. If another gradient comes, the backward pass runs as usual, so
no result depends on the guess. On a GPU, comparing the two would cost a wait.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ._cache import remember
from ._calls import LOSS, LOSS_GRAD, LOSSES, Call
from ._chain import Chain
from ._options import Options
from ._run import run
from ._storage import is_plain
from ._tensors import TensorMemory
from ._traced import is_recorded

_WITH_GRAD = {
    call: replace(call, name="", inputs=LOSS_GRAD.inputs[:-1], outputs=(*call.outputs, "grad"))
    for call in (LOSS, LOSSES)
}
_MODEL_OUTPUT_ALONE = (True, False, False, False)

# For each kind of call, the last incoming gradient, and whether the one before it was the same.
_HISTORY: dict[Hashable, tuple[Tensor | None, bool]] = {}


class EarlyGradient:
    """One call's guess."""

    kind: Hashable
    weights: Tensor | None = None
    grad: Tensor | None = None

    def forward(
        self,
        memory: TensorMemory,
        call: Call,
        chain: Chain,
        options: Options | None,
        t: Any,
        inputs: Sequence[Any],
    ) -> list[Tensor]:
        # These settle the loss's shape, and so that of the weights.
        self.kind = inputs[0].shape, getattr(inputs[1], "shape", None), getattr(t, "shape", None)
        weights, is_steady = _HISTORY.get(self.kind, (None, False))
        if not is_steady:
            return run(memory, call, chain, options, t, inputs)
        # Until this call's backward pass, no other guesses. So forward passes that pile up, as in
        # validation or under checkpointing, hold one early gradient between them.
        _HISTORY[self.kind] = weights, False
        results = run(memory, _WITH_GRAD[call], chain, options, t, (*inputs, weights))
        self.weights, self.grad = weights, results.pop()
        return results

    def take(self, grads: Sequence[Tensor | None]) -> Tensor | None:
        """The gradient by model_output, if it is ready. Its owner may change it, so only once."""
        incoming, grad, self.grad = grads[0], self.grad, None
        has_others = len(grads) > 1 and (grads[1] is not None or grads[2] is not None)
        if has_others or not _is_plain_backward() or not is_plain(incoming):
            _HISTORY.pop(self.kind, None)
            return None
        last = self.weights if grad is not None else _HISTORY.get(self.kind, (None,))[0]
        is_same = last is not None and last.dtype is incoming.dtype and torch.equal(last, incoming)
        remember(_HISTORY, self.kind, (last if is_same else incoming.clone(), is_same))
        return grad if is_same else None


def _is_plain_backward() -> bool:
    return not (torch.is_grad_enabled() or torch.compiler.is_dynamo_compiling() or is_recorded())


def early_gradient_for(
    memory: TensorMemory, call: Call, needed: tuple[bool, ...]
) -> EarlyGradient | None:
    applies = call in _WITH_GRAD and needed == _MODEL_OUTPUT_ALONE and not memory.on_gpu
    return EarlyGradient() if applies else None
