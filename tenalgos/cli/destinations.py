"""The files that a command writes: checked before the work, and replaced only when all are done."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import tenalgos as ta
from tenalgos.cli.output import Report
from tenalgos.core.text import listing
from tenalgos.io.writing import check_writable, replacing

_INPUTS = "file", "test", "model_file"
_TABLES = ".csv", ".csv.gz", ".parquet"

Out = Annotated[
    str | None, Option(metavar="FILE", help="Write the full results, as .csv or .parquet.")
]


@dataclass(kw_only=True)
class Destinations:
    out: Out = None
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Draw the result, as .png, .svg or .pdf.")
    ] = None

    def write(
        self,
        report: Report,
        table: Callable[[], Iterable[Mapping[str, Any]]],
        picture: Callable[[], Any],
        model: Any = None,
    ) -> None:
        """Write those of the results that were asked for. The table comes as runs of rows."""
        paths = {option: path for option, path in vars(self).items() if path is not None}
        with ExitStack() as stack:
            drafts = {option: stack.enter_context(replacing(paths[option])) for option in paths}
            if "out" in drafts:
                from tenalgos.io.results import write_table

                write_table(table(), drafts["out"])
            if "plot" in drafts:
                ta.plot.save(picture(), drafts["plot"])
            if "save" in drafts:
                ta.save(model, drafts["save"])
        if paths:
            report.add("Wrote", listing(paths.values()), wrote=paths)


@dataclass(kw_only=True)
class ModelDestinations(Destinations):
    save: Annotated[
        str | None, Option(metavar="FILE", help="Save the model, for tenalgos predict.")
    ] = None


def check_destinations(options: Mapping[str, Any]) -> None:
    """Refuse a file that cannot be written, or whose writing would destroy another of the job's."""
    taken = {Path(options[name]): "read" for name in _INPUTS if options.get(name)}
    for folder in list(filter(Path.is_dir, taken)):
        from tenalgos.io.parquet_pieces import files_in

        with suppress(ValueError):  # the reader says what is wrong with the folder
            taken |= dict.fromkeys(files_in(folder).values(), "read")
    for option in ("out", "plot", "save"):
        if (path := options.get(option)) is None:
            continue
        if option == "out" and not path.lower().endswith(_TABLES):
            raise ValueError(f"--out {path} must end in one of {listing(_TABLES)}")
        check_writable(path)
        for other, use in taken.items():
            if _are_one_file(Path(path), other):
                raise ValueError(f"--{option} {path} is also {use} by this command; rename it")
            if (
                path.lower().endswith(".parquet")
                and other.resolve() in Path(path).resolve().parents
            ):
                raise ValueError(
                    f"--{option} {path} would become part of the table {other}; move it"
                )
        taken[Path(path)] = "written"
    if options.get("plot"):
        try:
            import_module("tenalgos.plot").format_of(options["plot"])
        except ImportError as error:
            raise ValueError(str(error)) from error


def _are_one_file(first: Path, second: Path) -> bool:
    both_exist = first.exists() and second.exists()
    return first.samefile(second) if both_exist else first.resolve() == second.resolve()
