"""The options that commands share."""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of the random choices.")]
Label = Annotated[str, Option(metavar="COLUMN", help="The column to predict, by name or position.")]
KnownGroups = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Leave this column out, and compare the clusters with it."),
]
Categorical = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN", help="Take a column as categories even if it has numbers. Repeatable."
    ),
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


@dataclass
class Job:
    """The table that a command works on, how to read it, and where to compute."""

    file: Annotated[
        str,
        Argument(help="CSV, TSV, ARFF or SVMlight (gzip too), .npy, or sample:iris|digits|wine."),
    ]
    backend: BackendName = None
    ignore: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Leave out a column, by name or position. Repeatable."),
    ] = None
    sep: Separator = None
    header: Header = None
    decimal: Decimal = None
    encoding: Encoding = "utf-8"

    def __post_init__(self) -> None:
        from tenalgos.core.selection import get_backend

        get_backend(self.backend)  # refuse an unusable one before a long read
