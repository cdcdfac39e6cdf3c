"""What commands print: a report on standard output, and messages on standard error."""

import json
import time
from collections.abc import Iterator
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
    _attachment: str = ""

    def add(self, heading: str, text: str, /, **fields: Any) -> None:
        """Add a line, and the fields that say the same."""
        self.lines.append((heading, text))
        self.fields.update(fields)

    def attach(self, name: str, text: str, alone: bool = False) -> None:
        """Add printable text to follow the lines or, if it is for a program, to replace them."""
        self.fields[name], self._attachment = text, text if alone else f"\n{text}"
        self.lines = [] if alone else self.lines

    def append(self, text: str) -> None:
        """Add printable text to follow the lines, which has no field of its own."""
        self._attachment = f"\n{text}" if text else ""

    @contextmanager
    def timed(self, backend: str | None) -> Iterator[None]:
        """Add the backend, and how long the block took on it."""
        from tenalgos.core.selection import get_backend

        name, start = get_backend(backend).name, time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        self.add("Backend", f"{name}, {seconds:.2f} s", backend=name, seconds=seconds)

    def add_iterations(self, count: int, converged: bool) -> None:
        ending = "converged" if converged else "not converged"
        self.add("Iterations", f"{count}, {ending}", iterations=count, converged=converged)

    def print(self, as_json: bool) -> None:
        if as_json:
            typer.echo(json.dumps(self.fields))
            return
        width = max((len(heading) for heading, _ in self.lines), default=0)
        for heading, text in self.lines:
            typer.echo(printable(f"{heading:{width}}  {text}"))
        if self._attachment:
            typer.echo(self._attachment)


def print_message(kind: str, message: object) -> None:
    """Print one line on standard error."""
    text = " ".join(line.strip() for line in str(message).splitlines())
    typer.echo(printable(f"{kind}: {text}"), err=True)
