"""Read a sheet of an Excel workbook. Its cells become text, and then follow the rules of CSV."""

import datetime
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell.read_only import EMPTY_CELL

from tenalgos.io.columns import AllowText, all_typed, frame_of, text_columns
from tenalgos.io.layout import Training, find_layout
from tenalgos.io.rows import Row, find_decimal

type Cells = dict[int, dict[int, Any]]  # the values by row and column, as the sheet numbers them

# SyntaxError is the base of the XML parsers' errors.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
)


def read_xlsx(
    path: Path,
    sheet: str | int | None,
    header: bool | None,
    decimal: str | None,
    allow_text: AllowText,
    codes: AllowText,
    training: Training,
) -> pd.DataFrame:
    with _workbook(path, data_only=True) as book:
        title, cells, blanks = _choose(book, sheet)
    try:
        if blanks:
            _refuse_bare_formulas(path, title, blanks)
        return _frame(cells, header, decimal, allow_text, codes, training)
    except ValueError as error:
        raise ValueError(f"sheet {title!r}: {error}") from error


def _frame(
    cells: Cells,
    header: bool | None,
    decimal: str | None,
    allow_text: AllowText,
    codes: AllowText,
    training: Training,
) -> pd.DataFrame:
    filled = {at for values in cells.values() for at in values} or {1}
    # A margin on the left is no column, unless the training table has room for it.
    has_room = training is not None and max(filled) == len(training)
    used = range(1 if has_room else min(filled), max(filled) + 1)

    def rows() -> Iterator[Row]:
        for n, values in cells.items():
            yield Row(n, [_text(values.get(at, ""), decimal) for at in used], "row")

    layout = find_layout(rows, header, training, allow_text)
    # Only numbers that are stored as text can show a decimal mark.
    written = [
        row._replace(cells=[v.strip() for v in cells[row.line].values() if isinstance(v, str)])
        for row in layout.head
    ]
    decimal = decimal or find_decimal(written, None)
    return frame_of(all_typed(text_columns(layout), decimal), layout, allow_text, codes)


def _text(value: Any, decimal: str | None) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal or ".")
    return str(value).rstrip("0") if getattr(value, "microsecond", 0) else str(value)


@contextmanager
def _workbook(path: Path, data_only: bool) -> Iterator[Any]:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and such that it drops
        try:
            yield openpyxl.load_workbook(file, read_only=True, data_only=data_only)
        except _DAMAGE as error:
            raise ValueError(
                f"this is no whole xlsx workbook ({error}); if it is cut short, copy it again, "
                "and if it has a password or another format, save it as a plain xlsx"
            ) from error


def _choose(book: Any, wanted: str | int | None) -> tuple[str, Cells, set[tuple[int, int]]]:
    """By default the first visible sheet with a table, or else the one with the most rows."""
    sheets = book.worksheets
    if wanted is None:
        sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    else:
        titles = [sheet.title for sheet in sheets]
        keys = [*(title.casefold() for title in titles), *map(str, range(len(titles)))]
        if (key := str(wanted).casefold()) not in keys:
            raise ValueError(f"there is no sheet {wanted!r}; the sheets are {titles}")
        is_position = isinstance(wanted, int)
        sheets = [sheets[keys.index(key, is_position * len(titles)) % len(titles)]]
    notes = []
    for sheet in sheets:
        cells, blanks = _cells(sheet)
        if sum(len(values) > 1 for values in cells.values()) > 1:
            return sheet.title, cells, blanks
        notes.append((sheet.title, cells, blanks))
    return max(notes, key=lambda found: len(found[1]))


def _cells(sheet: Any) -> tuple[Cells, set[tuple[int, int]]]:
    """The values, and the places of the cells that are stored without one."""
    cells: Cells = {}
    blanks = set()
    for cell in _stored(sheet):
        if cell.value is not None:
            cells.setdefault(cell.row, {})[cell.column] = cell.value
        elif cell.data_type == "n":
            blanks.add((cell.row, cell.column))
    return cells, blanks


def _stored(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs state a wrong size
    return (cell for row in sheet.iter_rows() for cell in row if cell is not EMPTY_CELL)


def _refuse_bare_formulas(path: Path, title: str, blanks: set[tuple[int, int]]) -> None:
    """A program that writes formulas but computes none leaves cells that look empty."""
    with _workbook(path, data_only=False) as book:
        for cell in _stored(book[title]):
            if cell.data_type == "f" and (cell.row, cell.column) in blanks:
                raise ValueError(
                    f"cell {cell.coordinate} has a formula without its value; "
                    "open the file in a spreadsheet program and save it"
                )
