"""What commands print: a report on standard output, and messages on standard error."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import typer

from tenalgos.core.text import printable


@dataclass
class Report:
    """A command's result, as `fields` for scripts and as headed `lines` for people."""

    fields: dict[str, Any] = field(default_factory=dict)
    lines: list[tuple[str, str]] = field(default_factory=list)
    failed: bool = False
    blocks: list[str] = field(default_factory=list)  # printable text that follows the lines
    alone: str | None = None  # text for a program, which replaces all the rest

    def add(self, heading: str, text: str, /, **fields: Any) -> None:
        """Add a line, and the fields that say the same."""
        self.lines.append((heading, text))
        self.fields.update(fields)

    @contextmanager
    def timed(self, backend: str | None) -> Iterator[None]:
        """Add the backend, and how long the block took on it."""
        start = time.perf_counter()
        yield
        self.add_time(backend, time.perf_counter() - start)

    def add_time(self, backend: str | None, seconds: float) -> None:
        from tenalgos.core.selection import get_backend

        name = get_backend(backend).name
        self.add("Backend", f"{name}, {seconds:.2f} s", backend=name, seconds=seconds)

    def add_iterations(self, count: int, converged: bool) -> None:
        ending = "converged" if converged else "not converged"
        self.add("Iterations", f"{count}, {ending}", iterations=count, converged=converged)

    def complete(self) -> None:
        """Compute the fields that were left as functions, since only the JSON has room for them."""
        self.fields |= {name: value() for name, value in self.fields.items() if callable(value)}

    def print(self, as_json: bool) -> None:
        if as_json or self.alone:
            typer.echo(_as_json(self.fields) if as_json else self.alone)
            return
        width = max((len(heading) for heading, _ in self.lines), default=0)
        for heading, text in self.lines:
            typer.echo(printable(f"{heading:{width}}  {text}"))
        for block in filter(None, self.blocks):
            typer.echo(f"\n{block}")


def _as_json(fields: dict[str, Any]) -> str:
    """With null for infinity and NaN, which JSON lacks."""
    try:
        return json.dumps(fields, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(fields), parse_constant=lambda _: None))


def print_message(kind: str, message: object) -> None:
    """Print one line on standard error."""
    text = " ".join(line.strip() for line in str(message).splitlines())
    typer.echo(printable(f"{kind}: {text}"), err=True)


def aligned(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of numbers. Its last column is users' text, whose width is not known."""
    lines = [headings, *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([*map(str.rjust, numbers, widths), printable(text)]) for *numbers, text in lines
    )
