"""A file's first rows as plain text, and what every reader asks of them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tenalgos.io.cells import NUMBER, is_number

MOST_TITLES = 10
INDEX = r"|Unnamed: 0(\.\d+)?|\.\.\.1"  # what pandas and R call the row labels that they export
_FEWEST_TO_COUNT = 10


class Row(NamedTuple):
    line: int  # where the row starts, counted from 1
    cells: list[str]
    unit: str = "line"

    @property
    def place(self) -> str:
        return f"{self.unit} {self.line}"

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def filled_part(self) -> list[str]:
        """Without the empty cells of trailing separators."""
        return self.cells[: max((at + 1 for at, cell in enumerate(self.cells) if cell), default=0)]


def column(rows: Sequence[Row], position: int) -> list[str]:
    """Its cells that are not empty."""
    return [cell for row in rows for cell in row.cells[position : position + 1] if cell]


def holds_numbers(rows: Sequence[Row], position: int) -> bool:
    cells = column(rows, position)
    return bool(cells) and all(map(is_number, cells))


def with_index_name(header: Row, data: Sequence[Row], line: str) -> Row:
    """R's `write.table` gives the row labels no cell in the header; add an empty one."""
    labels, width = column(data, 0), len(header.cells)
    are_longer = width > 1 and all(len(row.filled_part) == width + 1 for row in data)
    # Without R's quotes or a long count, it is as likely that the last name is lacking.
    do_count = labels == [str(n + 1) for n in range(max(len(data), _FEWEST_TO_COUNT))]
    are_labels = len(set(labels)) == len(data) and (line.startswith('"') or do_count)
    is_index = are_longer and are_labels and not re.search("(?i)(id|index)$", header.cells[0])
    return header._replace(cells=["", *header.cells]) if is_index else header


def ragged(row: Row, width: int) -> ValueError:
    cells = "1 cell" if len(row.cells) == 1 else f"{len(row.cells)} cells"
    return ValueError(
        f"{row.place} has {cells} where the table has {width}; correct or "
        "delete it, and put quotes round any cell that holds the separator"
    )


def header_or_data(row: Row, cells: str) -> ValueError:
    return ValueError(
        f"{row.place}, with {cells}, may be a header or data; "
        "choose with header=True or False (--header or --no-header), or put '# ' before titles"
    )


def find_decimal(data: Sequence[Row], sep: str | None) -> str | None:
    """Return the mark that the numbers show. 1,234 shows none: it fits both."""
    sure: dict[str, str] = {}  # an example for each mark
    unsure: dict[str, str] = {}
    for row in data:
        for cell in row.cells:
            if written := [mark for mark in NUMBER if mark in cell]:
                marks = [mark for mark, pattern in NUMBER.items() if pattern.match(cell)]
                if len(marks) == 1 or (marks and written == ["."] and sep == ","):
                    sure.setdefault(marks[0], f"{cell!r} on {row.place}")
                elif marks:
                    unsure.setdefault(written[0], f"{cell!r} on {row.place}")
    if not sure and "." in unsure and sep != ";":
        return "."  # points between thousands come with semicolons or decimal commas
    if len(sure) > 1 or (unsure and not sure):
        raise ValueError(
            f"the decimal mark is unclear from {' and '.join((sure or unsure).values())}; "
            "set decimal (--decimal) to '.' or ','"
        )
    return next(iter(sure), None)
