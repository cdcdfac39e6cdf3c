"""Writing a picture to a file."""

import os
from pathlib import Path

from matplotlib.figure import Figure

from tenalgos.io.writing import replacing


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a PNG, SVG or PDF file, whole or not at all."""
    kind = format_of(path)
    with replacing(path) as draft:
        figure.savefig(draft, format=kind, dpi=150)


def format_of(path: str | os.PathLike[str]) -> str:
    """The format that `save` would write, or the error that it would raise for the name."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf"):
        raise ValueError(f"The name of a picture must end in .png, .svg or .pdf, unlike {path}.")
    return kind
