"""Keeps a dictionary of earlier results from growing without limit."""

from collections.abc import Hashable
from typing import TypeVar

Entry = TypeVar("Entry")

# Far more kinds of call than a training or sampling loop makes, in a few megabytes.
_MOST_ENTRIES = 4096


def remember(cache: dict[Hashable, Entry], key: Hashable, entry: Entry) -> Entry:
    if len(cache) >= _MOST_ENTRIES:
        cache.clear()
    cache[key] = entry
    return entry
