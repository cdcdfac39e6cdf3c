"""What the commands for basket and edge files share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tenalgos.cli.options import Computing, Encoding, Header, Separator


@dataclass(kw_only=True)
class IdFile(Computing):
    """How to read the file, and where to compute."""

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
    allow_text: Annotated[
        bool, Option("--allow-text", help="Take a few words among numbered ids as ids too.")
    ] = False

    @contextmanager
    def spreading(self, file: str, **options: Any) -> Iterator[Path]:
        """For the workers' reading of Parquet, to which the options for text do not apply."""
        from tenalgos.io.text import reading, refuse_options

        with reading(file) as path:
            refuse_options("Parquet", self.reading | options, but=["encoding", "allow_text"])
            yield path

    @property
    def reading(self) -> dict[str, Any]:
        names = "sep", "header", "comments", "encoding", "allow_text"
        return {name: getattr(self, name) for name in names}
