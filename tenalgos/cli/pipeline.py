"""What every command goes through: options in, a report or one line of error out."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import is_dataclass
from functools import cache, partial
from typing import Annotated, Any

import typer

from tenalgos.cli.destinations import check_destinations
from tenalgos.cli.options import Computing
from tenalgos.cli.output import Report, print_message

_JSON = inspect.Parameter(
    "as_json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")],
)


def command(function: Callable[..., Report]) -> Callable[..., None]:
    """Turn a function that returns a report into a typer command, with `--json`.

    A parameter whose type is a dataclass stands for that class's fields, so that the options
    which commands share are declared once.
    """
    parameters = _parameters(function)
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if is_dataclass(p.annotation)
    }

    def run(**options: Any) -> None:
        as_json = options.pop(_JSON.name)
        with _plain_messages(), ExitStack() as stack:
            check_destinations(options)
            for name, group in groups.items():
                options[name] = group(**{p.name: options.pop(p.name) for p in _parameters(group)})
                if isinstance(options[name], Computing):
                    stack.enter_context(options[name].connections)
            report = function(**options)
            if as_json:
                report.complete()
        report.print(as_json)
        if report.failed:
            raise typer.Exit(1)

    own = [p for p in parameters if p.name not in groups]
    shared = [p for group in groups.values() for p in _parameters(group)]
    run.__signature__ = inspect.Signature([*own, *shared, _JSON])  # type: ignore[attr-defined]
    run.__name__, run.__doc__ = function.__name__, function.__doc__
    return run


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Return the parameters as keyword-only ones, which may stand in any order."""
    parameters = inspect.signature(function).parameters.values()
    return [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Show warnings, and errors that the user can mend, as one line each."""
    from tenalgos.core.backend import BackendError

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        show_once = cache(partial(print_message, "Warning"))  # models and folds repeat them
        warnings.showwarning = lambda message, *_, **__: show_once(str(message))
        try:
            yield
        except (ValueError, TypeError, OSError, MemoryError, BackendError) as error:
            print_message("Error", _describe(error))
            raise typer.Exit(1) from None


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return str(error) or "out of memory; use fewer rows or columns"
    return str(error)
