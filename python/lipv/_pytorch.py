"""What the NumPy side has to know about PyTorch. It never imports PyTorch itself."""

import os
from collections.abc import Callable
from functools import wraps
from sys import modules
from threading import RLock
from typing import Any, TypeVar, cast

from ._abi import Error

Function = TypeVar("Function", bound=Callable[..., Any])

# A fork waits for this, since its child could never finish an import that another thread began.
_loading = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )
_loaded: Any = None


def imported(name: str) -> Any:
    """The module, or None if it is absent or another thread is still importing it."""
    module = modules.get(name)
    return None if module is None or getattr(module.__spec__, "_initializing", False) else module


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(modules.get("torch"), "Tensor", ()))


def is_compiling() -> bool:
    """Whether Dynamo, the tracer of torch.compile, is reading this code."""
    return getattr(modules.get("torch.compiler"), "is_dynamo_compiling", bool)()


def tensor_side() -> Any:
    """The calls on tensors. They load here if a program imported PyTorch after lipv."""
    global _loaded
    if is_compiling():
        # Dynamo carries out an import that it reads, but cannot take a lock.
        from .torch import _compiled

        return _compiled
    if _loaded is None:
        with _loading:
            from .torch import _dispatch as _loaded
    return _loaded


def uncompiled(function: Function) -> Function:
    """Keeps torch.compile out of code that it would rewrite in its own version of NumPy."""
    disabled: Any = None

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        nonlocal disabled
        if is_compiling():
            return modules["torch"].compiler.disable(function)(*args, **kwargs)
        if disabled is None and imported("torch._dynamo"):
            disabled = modules["torch"].compiler.disable(function)
        return (disabled or function)(*args, **kwargs)

    return cast(Function, wrapper)


def constant(function: Function) -> Function:
    """torch.compiler.assume_constant_result, which would take a second to import the compiler."""
    # PyTorch 2.5 stores the result as a global of this name, in whichever module it is compiling.
    function.__code__ = function.__code__.replace(co_name=f"_lipv_{function.__name__}_result")
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant
def is_recording() -> bool:
    """Whether an export or a trace is being made, whose program will run without lipv."""
    if not (torch := imported("torch")):
        return False
    has_modes = torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack()
    tracers = has_modes and imported("torch.fx.experimental.proxy_tensor")
    return bool(
        getattr(torch.compiler, "is_exporting", _is_exporting_in_old_pytorch)()
        or torch._C._get_tracing_state()
        or (tracers and tracers.get_proxy_mode())
    )


def _is_exporting_in_old_pytorch() -> bool:
    """It set is_compiling only for an export that is not strict. Dynamo knows of a strict one."""
    dynamo = imported("torch._dynamo.symbolic_convert")
    translator = dynamo and getattr(dynamo.tls, "current_tx", None)
    return bool(modules["torch"].compiler.is_compiling() or (translator and translator.export))


RECORDING, CUDA_GRAPH, SECOND_PASS = -1, -2, 1
PLACES = {
    RECORDING: "a traced or exported program, which would repeat it at every run",
    CUDA_GRAPH: "a CUDA graph, which would repeat it at every replay",
    SECOND_PASS: "a backward pass, where checkpointing would not get what the forward pass had",
}


def rerun() -> int:
    """0, unless this code is being recorded or run again, so that state held in Python goes wrong.

    Each backward pass has a number of its own, from SECOND_PASS up. Compiled code has to ask
    through an operator, since it may later run anywhere.
    """
    if not (torch := imported("torch")):
        return 0
    if is_recording():
        return RECORDING
    if torch.compiler.is_dynamo_compiling():
        return 0
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return CUDA_GRAPH
    return SECOND_PASS + int(torch._C._current_graph_task_id())


def refuse_generator(place: int | str) -> Error:
    return Error(
        f"noise is drawn in {place if isinstance(place, str) else PLACES[min(place, SECOND_PASS)]}."
        " A lipv.Generator or any other cannot serve there, but PyTorch's global one can, for "
        "tensors. Or draw beforehand with lipv.normal, and pass noise"
    )
