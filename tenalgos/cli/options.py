"""The options that commands share."""

import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from tenalgos.core.backend import Backend
    from tenalgos.io.parts import Parts

Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of the random choices.")]
Label = Annotated[str, Option(metavar="COLUMN", help="The column to predict, by name or position.")]
KnownGroups = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Leave this column out, and compare the clusters with it."),
]
Task = Annotated[
    Literal["classify", "regress"] | None,
    Option(help="Whether the label is a class or a number. Default: classify, if that is plain."),
]
Scale = Annotated[
    Literal["auto", "standard", "minmax", "none"],
    Option(help="How to scale numbers. auto is standard if some columns would drown out others."),
]
TestFile = Annotated[
    str | None,
    Option(metavar="FILE", help="The table to test on. Default: a quarter of every class."),
]
BackendName = Annotated[
    str | None, Option(help="numpy, cupy or jax. Default: TENALGOS_BACKEND, else numpy.")
]
Separator = Annotated[
    str | None, Option(help="The character between cells. Default: found from the file.")
]
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Whether the first row names the columns. Default: found from the file.",
    ),
]
Decimal = Annotated[
    str | None, Option(help="The decimal mark, '.' or ','. Default: found from the file.")
]
Encoding = Annotated[str, Option(help="The file's text encoding.")]


@dataclass(kw_only=True)
class Computing:
    """Where to compute. Closing `connections` ends the use of the cluster."""

    backend: BackendName = None
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Run on this Dask cluster, whose workers read Parquet."),
    ] = None

    def __post_init__(self) -> None:
        from tenalgos.core.selection import get_backend

        get_backend(self.backend)  # refuse an unusable one before a long read
        self.connections = ExitStack()

    def backend_for(self, is_small: bool) -> "Backend":
        """Loading the compiled kernels takes longer than one small job takes without them."""
        from tenalgos.core.selection import get_backend

        ops = get_backend(self.backend)
        return replace(ops, kernels="portable") if is_small and ops.kernels == "auto" else ops

    def refuse_cluster(self, models: str, remedy: str) -> None:
        if self.scheduler is not None:
            raise ValueError(f"{models} fit in memory only; drop --scheduler, or {remedy}")

    def is_for_workers(self, file: str, may_be_local: bool = False) -> bool:
        """Whether the cluster is to read the file. If so, it is connected and can."""
        from tenalgos.cli.scheduler import check_visible
        from tenalgos.io.text import is_parquet

        if self.scheduler is None or (may_be_local and not is_parquet(file)):
            return False
        if not file.startswith("sample:"):
            Path(file).stat()  # raises the usual error for a missing file
        if not is_parquet(file):
            raise ValueError(
                f"--scheduler needs a Parquet file or a folder of them, and {file} is neither"
            )
        check_visible(self._client, file)
        return True

    @cached_property
    def _client(self) -> Any:
        from tenalgos.cli.scheduler import connected

        return self.connections.enter_context(connected(str(self.scheduler)))


@dataclass(kw_only=True)
class TableFile(Computing):
    """The table that a command works on, and how to read it."""

    file: Annotated[
        str,
        Argument(
            help="CSV, TSV, ARFF or SVMlight (gzip too), Parquet or a folder of it, xlsx, "
            ".npy, or sample:iris|digits|wine."
        ),
    ]
    sep: Separator = None
    header: Header = None
    decimal: Decimal = None
    encoding: Encoding = "utf-8"
    sheet: Annotated[
        str | None, Option(help="A workbook's sheet. Default: the first that has a table.")
    ] = None

    def read(self, file: str, **options: Any) -> "Parts":
        """A table read in this way, whose index numbers its rows from 1."""
        from tenalgos.io.parts import parts_of
        from tenalgos.io.table import open_table, options_of
        from tenalgos.io.text import reading

        layout: dict[str, Any] = {}
        for name in ("sep", "header", "decimal", "sheet"):
            if name in options_of(file):
                layout[name] = getattr(self, name)
            elif getattr(self, name) is not None:  # it may be meant for the command's other file
                warnings.warn(f"--{name} does not apply to {file}", stacklevel=2)
        if self.is_for_workers(file, may_be_local=file != self.file):
            from tenalgos.io.parquet import spread_parquet

            with reading(file) as path:
                return spread_parquet(path, self.decimal, options["allow_text"], options["codes"])
        table = open_table(file, layout, self.encoding, mapped=True, **options)
        table.index = range(1, len(table) + 1)
        return parts_of(table)


@dataclass(kw_only=True)
class Job(TableFile):
    """A table to learn from, and what to make of its columns."""

    ignore: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Leave out a column, by name or position. Repeatable."),
    ] = None
    categorical: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Take a column of numbers as categories. Repeatable."),
    ] = None
    text: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Turn a column into counts of its words. Repeatable."),
    ] = None
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Drop the rows that have a missing cell.")
    ] = False
