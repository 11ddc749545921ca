"""Defines operators of `torch.ops.lipv`."""

from collections.abc import Callable
from typing import Any

import torch

# In a file of its own, so that it outlives an interrupted import of a file that defines operators.
_LIBRARIES: dict[str, Any] = {}
_Library: Any = torch.library.Library


def define(
    name: str,
    schema: str,
    compute: Callable[..., Any],
    fake: Callable[..., Any] | None = None,
    on_host: bool = False,
) -> Any:
    """Without `fake`, tracers and autograd look inside `compute`."""
    # An import that Ctrl-C cut short is run again from its start.
    if name in _LIBRARIES:
        _LIBRARIES.pop(name)._destroy()
    library = _LIBRARIES[name] = _Library("lipv", "FRAGMENT")
    # This keeps an operator out of CUDA graphs. Older versions have no such tag.
    unsafe = (
        [torch.Tag.cudagraph_unsafe] if on_host and hasattr(torch.Tag, "cudagraph_unsafe") else []
    )
    library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag, *unsafe])
    library.impl(
        name, compute, "CompositeExplicitAutograd" if fake else "CompositeImplicitAutograd"
    )
    if fake:
        torch.library.register_fake(f"lipv::{name}", fake, lib=library)
    return library
