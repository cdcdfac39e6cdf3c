"""A text file, perhaps gzipped, and its rows with their line numbers."""

import codecs
import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa


class Row(NamedTuple):
    line: int  # where the row starts, counted from 1
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


class TextFile:
    """Python's parser is slow but knows line numbers: it serves to look ahead and to explain."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path = path
        try:
            self.encoding = codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f"there is no encoding {encoding!r}; try utf-8 or cp1252") from None

    def open(self) -> pa.NativeFile:
        return pa.input_stream(self.path, "gzip" if self.path.suffix.lower() == ".gz" else None)

    def lines(self) -> Iterator[str]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with io.TextIOWrapper(self.open(), encoding, newline="") as text:
                yield from text
        except UnicodeError:
            raise ValueError(
                f"this is not {self.encoding} text; save it as text in UTF-8, "
                "or name its encoding (such as cp1252 or utf-16) with the encoding option"
            ) from None
        except OSError as error:
            raise OSError(f"{self.path}: cannot be read to its end ({error})") from error

    def rows(self, sep: str, *, strict: bool = False) -> Iterator[Row]:
        """Yield every row, blank ones too. `strict` refuses quotes that do not pair up."""
        reader, line = csv.reader(self.lines(), delimiter=sep, strict=strict), 1
        try:
            for cells in reader:
                yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"line {line} opens a quote that does not close with its cell ({error}); "
                "close or remove it"
            ) from None
