"""What the first lines of a basket or edge file show: its separator, comments and header."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.core.schema import find_columns
from tenalgos.io.cells import is_number, is_word
from tenalgos.io.records import COMMENT_MARKS, PLAIN_COMMENT, RecordFile, Records, is_text
from tenalgos.io.rows import (
    INDEX,
    MOST_TITLES,
    Row,
    header_or_data,
    holds_numbers,
    ragged,
    with_index_name,
)
from tenalgos.io.text import SEPARATORS, SPACES, TextFile, check_separator

_HEAD_LINES = 300
_ONLY_NUMBERS = re.compile(r'[-+.\d\s,;|"]+')

ColumnName = str | int


class Head(NamedTuple):
    source: RecordFile
    header: Row | None
    rows: list[Row]  # the first of the data
    is_sure: bool  # if not, the first row is data only if its ids turn up again

    @classmethod
    def of_names(cls, names: list[str]) -> "Head":
        """For finding columns in a format that has no lines to read."""
        return cls(cast(RecordFile, None), Row(1, names), [Row(1, names)], True)

    @property
    def width(self) -> int:
        """Without the empty cells of trailing separators."""
        if self.header:
            return len(self.header.filled_part)
        return Counter(len(row.filled_part) for row in self.rows).most_common(1)[0][0]

    @property
    def names(self) -> list[str]:
        return self.header.filled_part if self.header else []

    @property
    def first_line(self) -> int:
        return self.rows[0].line

    @property
    def indexes(self) -> list[int]:
        return [at for at, name in enumerate(self.names) if re.fullmatch(INDEX, name)]

    def check_width(self) -> None:
        width = self.width
        for row in self.rows:
            if len(row.cells) < width or any(row.cells[width:]):
                raise ragged(row, width)

    def position(self, column: ColumnName) -> int:
        return find_columns(self.names or range(self.width), [column])[0]

    def named(self, pattern: str) -> list[int]:
        return places_named(self.names, pattern)

    def refuse_repeated_header(self, records: Records, positions: list[int]) -> None:
        """As files that were joined end to end have it."""
        cells = records.cells
        if self.header and is_text(cells) and pc.equal(cells, self.names[positions[0]]).true_count:
            one, other = (pc.equal(records.columns([at]), self.names[at]) for at in positions)
            records.refuse(pc.and_(one, other), one, "repeats the header; delete it")

    def doubt(self) -> ValueError:
        return header_or_data(self.rows[0], f"{self.rows[0].cells[0]!r:.40}")


def find_head(
    file: TextFile,
    sep: str | None,
    header: bool | None,
    comments: bool | None,
    is_header: Callable[[Row, list[Row]], bool],
) -> Head:
    """Work out whatever is given as None. `is_header` judges a row by itself and those below."""
    numbered = ((n, line.rstrip("\r\n")) for n, line in enumerate(file.lines(), 1) if line.strip())
    kept = (p for p in numbered if comments is False or not re.match(PLAIN_COMMENT, p[1]))
    lines = dict(islice(kept, _HEAD_LINES))
    n_quotes = sum(line.count('"') for line in lines.values())
    while n_quotes % 2 and len(lines) < 2 * _HEAD_LINES and (more := next(kept, None)):
        lines[more[0]] = more[1]  # to the end of a cell that spans lines
        n_quotes += more[1].count('"')
    if re.fullmatch("sep=.", lines.get(1, "")):  # Excel's hint
        hint = lines.pop(1)[-1]
        sep = sep or hint
    if any("\0" in line for line in lines.values()):
        raise ValueError("this is not text; save it as CSV in UTF-8, or name its encoding")
    unmarked = [line for line in lines.values() if not line.lstrip().startswith(COMMENT_MARKS)]
    if comments is None and unmarked and _are_numbers(unmarked):
        comments = True
    if sep is None:
        sep = _find_separator(unmarked if comments else list(lines.values()), file)
    source = RecordFile(file, check_separator(sep), comments)
    rows = source.split(pa.array(lines.values(), pa.string()), np.array(list(lines))).rows()
    if header is not False:
        for at, row in enumerate(rows[: MOST_TITLES + 1]):
            below = rows[at + 1 :]
            if is_header(row := with_index_name(row, below, lines[row.line]), below):
                return _with_data(Head(source, row, below, True))
            if not _may_be_title(row, rows[-1], source.sep):
                break
    if header is not False and _stands_apart(rows):
        rows = rows[1:]
    if header and rows:
        return _with_data(Head(source, rows[0], rows[1:], True))
    return _with_data(Head(source, None, rows, header is not None or len(rows) == 1))


def stands_above_numbers(row: Row, below: list[Row]) -> bool:
    """Whether it has a word for each column, and some column is otherwise numbers."""
    names = row.filled_part
    return (
        len(names) > 1
        and all(not name or (is_word(name) and not _ONLY_NUMBERS.fullmatch(name)) for name in names)
        and 2 * sum(len(r.filled_part) <= len(names) <= len(r.cells) for r in below) >= len(below)
        and {*filter(None, names)}.isdisjoint(cell for r in below for cell in r.cells)
        and any(holds_numbers(below, at) for at in range(len(names)))
    )


def places_named(names: Sequence[str], pattern: str) -> list[int]:
    """The positions of the names that match, whatever their case, spaces and punctuation."""
    plain = (re.sub(r"[\W_]", "", name.casefold()) for name in names)
    return [at for at, name in enumerate(plain) if re.fullmatch(pattern, name)]


def names_each(row: Row, *patterns: str) -> bool:
    return all(places_named(row.cells, pattern) for pattern in patterns)


def has_names(row: Row, wanted: Sequence[object]) -> bool:
    """Whether it holds a column name that the user gave."""
    names = {name.casefold() for name in wanted if isinstance(name, str) and not is_number(name)}
    return any(cell.casefold() in names for cell in row.cells)


def _may_be_title(row: Row, last: Row, sep: str) -> bool:
    """Text that leaves cells empty or, above numbers, a phrase that was split at its spaces."""
    is_phrase = sep == SPACES and is_number(last.cells[0])
    is_short = row.filled == 1 or row.filled < last.filled
    return is_word(next(filter(None, row.cells), "")) and (is_short or is_phrase)


def _stands_apart(rows: list[Row]) -> bool:
    """Whether the first is a title: a phrase of its own, above the only blank line."""
    gaps = [below.line > above.line + 1 for above, below in pairwise(rows)]
    if len(gaps) < 2 or not gaps[0] or any(gaps[1:]) or rows[0].filled > 1:
        return False
    title = rows[0].cells[0]
    return " " in title and is_word(title) and not any(title in row.cells for row in rows[1:])


def _with_data(head: Head) -> Head:
    if not head.rows:
        raise ValueError("there are no rows of data")
    return head


def _are_numbers(lines: list[str]) -> bool:
    """Apart from a title or header."""
    return all(map(_ONLY_NUMBERS.fullmatch, lines[min(len(lines) // 2, MOST_TITLES) :]))


def _find_separator(lines: list[str], file: TextFile) -> str:
    """By how many lines have it: Python's sniffer needs rows of one length."""
    lines = [line.strip(" ") for line in re.sub('"[^"]*"', "x", "\n".join(lines)).split("\n")]
    seen = {sep: sum(sep in line for line in lines) for sep in SEPARATORS}
    spaced = sum(" " in line and "\t" not in line for line in lines[1:])
    likely = [sep for sep, count in seen.items() if count and 2 * count >= max(seen.values())]
    if not likely:
        if spaced and ".csv" in file.path.suffixes:
            raise _unclear(",", SPACES)
        return SPACES
    best = likely[0]
    spaces_numbers = any(_ONLY_NUMBERS.fullmatch(x) and re.search(r"\d +\d", x) for x in lines)
    if best == "\t" and spaces_numbers and _are_numbers(lines):
        return SPACES
    if 10 * seen[best] < spaced or (best == "," and spaces_numbers and _are_numbers(lines)):
        raise _unclear(best, SPACES)
    if len(likely) > 1 and len({line.count(best) for line in lines[len(lines) // 2 :]}) > 1:
        raise _unclear(*likely[:2])
    return best


def _unclear(one: str, other: str) -> ValueError:
    return ValueError(f"{one!r} or {other!r} may stand between cells; choose with sep (--sep)")
