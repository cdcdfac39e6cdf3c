"""Progress bars on standard error."""

import sys
from time import monotonic
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress as Display

_QUIET_SECONDS = 1.0


class Progress:
    """A bar that shows at once if `verbose`, and otherwise only in a terminal, after a second."""

    def __init__(self, description: str, total: int | None, verbose: bool = False) -> None:
        self._description, self._total, self._verbose = description, total, verbose
        self._done = 0
        self._display: Display | None = None
        self._due = monotonic() + (0 if verbose else _QUIET_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._display is not None:
            self._display.stop()

    def advance(self) -> None:
        self._done += 1
        if monotonic() >= self._due:
            self._due = float("inf")
            if self._verbose or (sys.stderr is not None and sys.stderr.isatty()):
                self._display = self._open()
        if self._display is not None:
            self._display.update(self._display.task_ids[0], completed=self._done)

    def _open(self) -> "Display":
        from rich import progress
        from rich.console import Console

        display = progress.Progress(
            progress.TextColumn(self._description, markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=not self._verbose,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        display.add_task(self._description, total=self._total)
        display.start()
        return display
