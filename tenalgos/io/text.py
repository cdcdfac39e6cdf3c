"""A text file, perhaps gzipped, and its rows with their line numbers."""

import codecs
import csv
import io
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from tenalgos.io.rows import Row

SPACES = " "  # as a separator: any run of spaces and tabs
SEPARATORS = "\t;|,"  # by preference: where two fit, the commas are decimal marks

PARQUET = ".parquet", ".parq", ".pq"

_NOT_TEXT = {".xlsx", ".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz"}
_CELL = r'("([^"]|"")*"|[^"\t][^\t]*)?'
WELL_QUOTED = rf"^{_CELL}(\t{_CELL})*$"  # a line of cells between tabs


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Errors about the contents get the file's name."""
    file = Path(path)
    file.stat()  # raises the usual error for a missing file
    try:
        if not (file.is_file() or file.is_dir()):
            raise ValueError("this is a pipe or a device; give a file")
        yield file
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error


def is_parquet(path: str | os.PathLike[str]) -> bool:
    """A folder is taken for one of Parquet files."""
    return os.fspath(path).lower().endswith(PARQUET) or Path(path).is_dir()


def refuse_options(kind: str, options: Mapping[str, object], but: Collection[str] = ()) -> None:
    for name, value in options.items():
        if value is not None and name not in but:
            raise ValueError(f"{name} does not apply to {kind}; leave it out")


def check_separator(sep: str) -> str:
    sep = sep.replace(r"\t", "\t")
    if len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise ValueError(f"sep must be one character such as ',' or '\\t', not {sep!r}")
    return sep


class TextFile:
    """Python's parser is slow but knows line numbers: it serves to look ahead and to explain."""

    def __init__(self, path: Path, encoding: str) -> None:
        if path.suffix.lower() in _NOT_TEXT:
            raise ValueError(f"a {path.suffix} file is not read here; save it as CSV")
        self.path, self.is_gzipped = path, path.suffix.lower() == ".gz"
        try:
            self.encoding = codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f"there is no encoding {encoding!r}; try utf-8 or cp1252") from None

    def open(self) -> pa.NativeFile:
        return pa.input_stream(self.path, "gzip" if self.is_gzipped else None)

    def lines(self) -> Iterator[str]:
        """With their ends as they are written."""
        with self.text(newline="") as text:
            yield from text

    @contextmanager
    def text(self, newline: str | None) -> Iterator[TextIO]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with io.TextIOWrapper(self.open(), encoding, newline=newline) as text:
                yield text
        except UnicodeError:
            raise ValueError(
                f"this is not {self.encoding} text; save it as text in UTF-8, "
                "or name its encoding (such as cp1252 or utf-16) with the encoding option"
            ) from None
        except OSError as error:
            raise OSError(f"{self.path}: cannot be read to its end ({error})") from error

    def rows(self, sep: str, *, has_quoting: bool = True, strict: bool = False) -> Iterator[Row]:
        """Yield every row, blank ones too. `strict` refuses quotes that do not pair up."""
        lines, line = self.lines(), 1
        reader = csv.reader(
            (text.replace("\t", " ").strip() + "\n" for text in lines) if sep == SPACES else lines,
            delimiter=sep,
            quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        try:
            for cells in reader:
                yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"line {line} opens a quote that does not close with its cell ({error}); "
                "close or remove it"
            ) from None
