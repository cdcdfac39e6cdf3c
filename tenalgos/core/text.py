"""Users' text in what is printed."""

from collections.abc import Iterable

_LISTED = 10


def printable(value: object) -> str:
    """With control characters escaped, so that a name cannot start a line or drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def listing(values: Iterable[object]) -> str:
    """Join the first few values, and count the rest."""
    texts = [str(value) for value in values]
    more = f" and {len(texts) - _LISTED:,} more" if len(texts) > _LISTED else ""
    return ", ".join(texts[:_LISTED]) + more


def braced(items: Iterable[object]) -> str:
    """A set of items, in order. One with a comma is quoted."""
    names = sorted(map(str, items), key=lambda name: (len(name) * name.isdecimal(), name))
    return "{" + ", ".join(repr(name) if "," in name else name for name in names) + "}"
