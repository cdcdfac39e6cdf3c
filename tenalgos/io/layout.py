"""Find from a delimited file's first rows its separator, header and decimal mark.

Where two readings are both likely, the user is asked to choose.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from tenalgos.io.cells import MISSING, NUMBER, check_decimal, is_number, tidy
from tenalgos.io.rows import Row, find_decimal, ragged
from tenalgos.io.text import SEPARATORS, TextFile, check_separator

_HEAD_ROWS = 100
_SNIFFED_LINES = 30


@dataclass(frozen=True)
class Layout:
    file: TextFile
    sep: str
    decimal: str | None  # None if the first rows do not show it
    names: list[str] | None  # None without a header
    width: int
    first_line: int  # of the data

    def rows(self) -> Iterator[Row]:
        """Yield the data rows that the fast parser sees: all but blank ones of another width."""
        for row in self.file.rows(self.sep):
            if row.line >= self.first_line and (len(row.cells) == self.width or row.filled):
                yield row


def find_layout(
    file: TextFile, sep: str | None, header: bool | None, decimal: str | None
) -> Layout:
    """Work out whatever is given as None."""
    sep = _find_separator(file) if sep is None else check_separator(sep)
    check_decimal(decimal)

    head = islice((row for row in file.rows(sep) if row.filled), _HEAD_ROWS)
    rows = [Row(row.line, tidy(pa.chunked_array([row.cells])).to_pylist()) for row in head]
    rows = _skip_titles(rows)
    if header is None:
        header = bool(rows) and _has_header(rows[0], rows[1:])
    data = rows[1:] if header else rows
    if not data:
        raise ValueError("there are no rows of data")
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    names = _column_names(rows[0], data, width) if header else None
    return Layout(file, sep, decimal or find_decimal(data, sep), names, width, data[0].line)


def _find_separator(file: TextFile) -> str:
    text = "".join(islice((line for line in file.lines() if line.strip()), _SNIFFED_LINES))
    # The sniffer is misled by quoted text and by apostrophes, so it sees neither.
    lines = re.sub('"[^"]*"|\'', "x", text).splitlines()
    separated = [line for line in lines if any(sep in line for sep in SEPARATORS)]
    if separated and lines[0] not in separated and all(map(NUMBER[","].match, lines[1:])):
        raise ValueError(
            f"{separated[0]!r} may be two cells or one number; set sep to ',' or else to ';'"
        )
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    for start in range(len(separated)):  # titles fit no separator, so drop them one by one
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(separated[start:]), SEPARATORS).delimiter
    # Spaces separate only numbers, as numpy.savetxt writes them.
    words = lines[-1].split() if lines else []
    if len(words) < 2 or not all(map(is_number, words)):
        return ","
    if any("  " in line for line in lines):
        raise ValueError("the columns are aligned with spaces; put one comma or tab between cells")
    return " "


def _skip_titles(rows: list[Row]) -> list[Row]:
    """Drop leading comments, and leading rows of a few words. Neither can be data."""
    fullest = max((row.filled for row in rows), default=0)
    for start, row in enumerate(rows):
        is_comment = row.cells[0].startswith("#") and len(row.cells) != len(rows[-1].cells)
        is_short = 2 * row.filled < fullest or (row.filled == 1 < fullest and row.cells[0] != "")
        if not is_comment and (not is_short or any(map(is_number, row.cells))):
            return rows[start:]
    return []


def _has_header(first: Row, rest: list[Row]) -> bool:
    """Tell whether the first row names the columns, by the cells that stand above numbers."""
    if not rest:
        return not any(map(is_number, first.cells))
    words, numbers, repeats, fractions = [], [], False, False
    for position, cell in enumerate(first.cells):
        below = [row.cells[position] for row in rest if position < len(row.cells)]
        below = [value for value in below if value not in MISSING]
        if not below or cell in MISSING:
            continue
        if is_number(cell):
            numbers.append(cell)
            fractions = fractions or not all(value.lstrip("-").isdigit() for value in below)
        elif 2 * sum(map(is_number, below)) >= len(below):
            words.append(cell)
        else:
            repeats = repeats or cell in below
    if not numbers:
        return bool(words) or not repeats

    # Numbers name columns too (0, 1, 2 from pandas, or years), but data may count by chance.
    counts = _counts_up(numbers)
    unlike_data = len(numbers) > 2 and (fractions or numbers[0] != "0")
    if counts and (words or first.cells[0] == "" or unlike_data):
        return True
    if counts or words:
        raise ValueError(
            f"line {first.line}, with {(words or numbers)[0]!r} and {numbers[-1]!r}, may be a "
            "header or data; choose with header=True or False (--header or --no-header)"
        )
    return False


def _counts_up(cells: list[str]) -> bool:
    if len(cells) < 2 or not re.fullmatch(r"0|(19|20)\d\d", cells[0]):
        return False
    return cells == [str(int(cells[0]) + step) for step in range(len(cells))]


def _column_names(header: Row, data: list[Row], width: int) -> list[str]:
    """Return a name for each cell. The header or the data alone may have a trailing separator."""
    names = header.cells
    if any(names[width:]) or all(any(row.cells[len(names) :]) for row in data):
        raise ragged(header, len(data[0].cells))
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"line {header.line} names {count} columns {name!r}; rename them")
    return (names + [""] * width)[:width]
