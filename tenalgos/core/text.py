"""Users' text in what is printed."""

from collections.abc import Iterable
from typing import Any

_LISTED = 10


def printable(value: object) -> str:
    """With control characters escaped, so that a name cannot start a line or drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def listing(values: Iterable[object]) -> str:
    """Join the first few values, and count the rest."""
    texts = [str(value) for value in values]
    more = f" and {len(texts) - _LISTED:,} more" if len(texts) > _LISTED else ""
    return ", ".join(texts[:_LISTED]) + more


def braced(items: Iterable[Any]) -> str:
    """A set of items, in order. One with a comma is quoted."""
    names = (repr(item) if "," in str(item) else str(item) for item in sorted(items))
    return "{" + ", ".join(names) + "}"
