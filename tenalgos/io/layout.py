"""Find from a table's first rows where it starts and what its columns are called.

Where two readings are both likely, the user is asked to choose.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from tenalgos.core.schema import fold
from tenalgos.io.cells import MISSING, is_number, is_word, tidy
from tenalgos.io.rows import (
    MOST_TITLES,
    Row,
    column,
    header_or_data,
    holds_numbers,
    ragged,
    with_index_name,
)

_HEAD_ROWS = 100
_RULER = re.compile(r"[-=+: ]*(---|===)[-=+: ]*")  # a line drawn round the header
_ROWS_PER_CATEGORY = 10  # where values recur this often, a cell that does not is a name
_RARE = 0.1

Training = Collection[Hashable] | None  # the columns of the table that this one follows


@dataclass(frozen=True)
class Layout:
    all_rows: Callable[[], Iterable[Row]]
    names: list[str] | None  # None without a header
    width: int
    head: list[Row]  # the first of the data
    training: Training

    @property
    def first_line(self) -> int:
        return self.head[0].line

    def rows(self) -> Iterator[Row]:
        """Yield the data rows that the fast parser sees: all but blank ones of another width."""
        start = self.first_line
        for row in self.all_rows():
            if row.line >= start and (len(row.cells) == self.width or row.filled):
                yield row


def find_layout(
    all_rows: Callable[[], Iterable[Row]],
    header: bool | None,
    training: Training,
    wanted: Collection[str | int] | bool,
    first_text: str = "",
) -> Layout:
    """`wanted` has any columns that the user named. `first_text` is the first line as written."""
    filled = (row for row in all_rows() if row.filled and not _RULER.fullmatch("".join(row.cells)))
    rows = _skip_titles(list(map(_tidied, islice(filled, _HEAD_ROWS))))
    if rows[1:] and header is not False:
        rows[0] = with_index_name(rows[0], rows[1:], first_text)
    if header is None:
        header = bool(rows) and _has_header(rows[0], rows[1:], training, wanted)
    data = rows[1:] if header else rows
    if not data:
        raise ValueError("there are no rows of data")
    width = Counter(len(row.cells) for row in data + rows).most_common(1)[0][0]
    names = _column_names(rows[0], data, width) if header else None
    return Layout(all_rows, names, width, data, training)


def check_names(names: Iterable[str], place: str) -> None:
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"{place} names {count} columns {name!r}; rename them")


def _tidied(row: Row) -> Row:
    return row._replace(cells=tidy(pa.array(row.cells)).to_pylist())


def _skip_titles(rows: list[Row]) -> list[Row]:
    """Drop what stands above a clear header, or else leading comments and rows of a few words."""
    for start in range(min(MOST_TITLES, len(rows) - 2), 0, -1):
        if _is_header_below(rows[:start], rows[start], rows[start + 1 :]):
            return rows[start:]
    fullest = max((row.filled for row in rows), default=0)
    for start, row in enumerate(rows):
        is_comment = row.cells[0].startswith("#") and len(row.cells) != len(rows[-1].cells)
        is_short = 2 * row.filled < fullest or (row.filled == 1 < fullest and row.cells[0] != "")
        if not is_comment and (not is_short or any(map(is_number, row.cells))):
            return rows[start:]
    return []


def _is_header_below(titles: list[Row], row: Row, data: list[Row]) -> bool:
    """Whether it is words above numbers, and the rows before it are short or stand apart."""
    is_apart = row.line > titles[-1].line + 1 and data[0].line == row.line + 1
    are_titles = all(
        title.cells[0].startswith("#")
        or (title.filled < row.filled and 2 * title.filled <= max(row.filled, 4))
        or (is_apart and not any(map(is_number, title.cells)))
        for title in titles
    )
    return (
        are_titles
        and 2 * row.filled > data[-1].filled
        and not row.cells[0].startswith("# ")
        and not any(map(is_number, row.cells))
        and any(is_word(cell) and holds_numbers(data, at) for at, cell in enumerate(row.cells))
    )


def _has_header(
    first: Row, rest: list[Row], training: Training, wanted: Collection[str | int] | bool
) -> bool:
    """Tell whether the first row names the columns, by the cells below it and the known names."""
    names = {fold(name) for name in (() if training is None else training) if isinstance(name, str)}
    n_known = len(names & {fold(cell) for cell in first.cells if is_word(cell)})
    if n_known and 2 * n_known > min(len(names), first.filled):
        return True
    is_presumed = training is None or n_known > 0
    if not rest:
        return is_presumed and not any(map(is_number, first.cells))
    words, numbers, repeats, loners, fractions = [], [], 0, 0, False
    chance = 1.0  # that a row of data has so many words that no row below it has
    for position, cell in enumerate(first.cells):
        below = [value for value in column(rest, position) if value not in MISSING]
        if not below or cell in MISSING:
            continue
        if is_number(cell):
            numbers.append(cell)
            fractions = fractions or not all(value.lstrip("-").isdigit() for value in below)
        elif 2 * sum(map(is_number, below)) >= len(below):
            words.append(cell)
        elif cell in below:
            repeats += 1
        else:
            loners += len(below) >= _ROWS_PER_CATEGORY * len(set(below))
            chance *= (list(Counter(below).values()).count(1) + 1) / (len(below) + 1)  # Good-Turing
    if not numbers:
        if words or repeats or loners or not is_presumed:
            return bool(words) or loners > repeats
        keys = () if isinstance(wanted, bool) else map(fold, wanted)
        if chance > _RARE and not n_known and {*map(fold, first.cells)}.isdisjoint(keys):
            raise header_or_data(first, f"{first.cells[0]!r:.40} above other words")
        return True

    # Numbers name columns too (0, 1, 2 from pandas, or years), but data may count by chance.
    counts = _counts_up(numbers)
    unlike_data = len(numbers) > 2 and (fractions or numbers[0] != "0")
    if counts and (words or first.cells[0] == "" or unlike_data):
        return True
    if counts or words:
        raise header_or_data(first, f"{(words or numbers)[0]!r} and {numbers[-1]!r}")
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
    check_names(names, header.place)
    return (names + [""] * width)[:width]
