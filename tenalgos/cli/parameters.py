"""Annotated parameters as Click's. Typer does this too, but takes as long to import as pandas."""

import inspect
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click

_TYPES = {int: (click.INT, click.IntRange), float: (click.FLOAT, click.FloatRange)}


class Option:
    """Stands in `Annotated` beside the type. Without `names`, the parameter's own is used."""

    def __init__(
        self,
        *names: str,
        help: str,
        metavar: str | None = None,
        min: float | None = None,
        max: float | None = None,
    ) -> None:
        self.names, self.help, self.metavar, self.bounds = names, help, metavar, (min, max)


class Argument(Option):
    """One that is given by position."""


def for_click(parameter: inspect.Parameter) -> click.Parameter:
    kind, declared = get_args(parameter.annotation)
    if isinstance(declared, Argument):
        return click.Argument([parameter.name], metavar=declared.metavar)
    if get_origin(kind) in (Union, UnionType):
        kind = get_args(kind)[0]  # the other is None
    settings: dict[str, Any] = (
        {"required": True}
        if parameter.default is parameter.empty
        else {"default": parameter.default, "show_default": True}
    )
    if kind is bool:
        settings["is_flag"] = True
    elif get_origin(kind) is Literal:
        settings["type"] = click.Choice(get_args(kind))
    elif kind in _TYPES:
        plain, ranged = _TYPES[kind]
        settings["type"] = plain if declared.bounds == (None, None) else ranged(*declared.bounds)
    return click.Option(
        [*(declared.names or [f"--{parameter.name.replace('_', '-')}"]), parameter.name],
        multiple=get_origin(kind) is tuple,
        help=declared.help,
        metavar=declared.metavar,
        **settings,
    )


def help_on_arguments(parameters: list[inspect.Parameter]) -> list[str]:
    """A paragraph for each, since Click lists only options."""
    pairs = ((parameter.name, get_args(parameter.annotation)[1]) for parameter in parameters)
    return [
        f"{a.metavar or name.upper()}: {a.help}" for name, a in pairs if isinstance(a, Argument)
    ]
