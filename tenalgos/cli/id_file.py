"""What the commands for basket and edge files share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tenalgos.cli.options import BackendName, Encoding, Header, Separator
from tenalgos.core.text import printable

if TYPE_CHECKING:
    from tenalgos.core.backend import Backend


@dataclass
class IdFile:
    """How to read the file, and where to compute."""

    backend: BackendName = None
    sep: Separator = None
    header: Header = None
    comments: Annotated[
        bool | None,
        Option(
            "--comments/--no-comments",
            help="Whether lines that start with # or % are comments. Default: found from the file.",
        ),
    ] = None
    encoding: Encoding = "utf-8"

    def __post_init__(self) -> None:
        from tenalgos.core.selection import get_backend

        get_backend(self.backend)  # refuse an unusable one before a long read

    def backend_for(self, is_small: bool) -> "Backend":
        """Loading the compiled kernels takes longer than one small job takes without them."""
        from tenalgos.core.selection import get_backend

        ops = get_backend(self.backend)
        return replace(ops, kernels="portable") if is_small and ops.kernels == "auto" else ops

    @property
    def reading(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "backend"}


def aligned(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of numbers. Its last column is users' text, whose width is not known."""
    lines = [headings, *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([*map(str.rjust, numbers, widths), printable(text)]) for *numbers, text in lines
    )
