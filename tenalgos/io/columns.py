"""From the columns of any format to a DataFrame, refusing what would be misread."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, reduce
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.core.schema import find_columns
from tenalgos.io.cells import PADDED_FRACTION
from tenalgos.io.column_types import Typed, is_numeric, plain_text, typed
from tenalgos.io.layout import Layout
from tenalgos.io.parts import Held, Parts
from tenalgos.io.rows import INDEX, Row, ragged

AllowText = Collection[str | int] | bool
type Columns = dict[str | int, Typed]

_FEWEST_ROWS_TO_TOTAL = 5  # fewer add up to the next row by chance
_CELLS_AT_ONCE = 1 << 18


def text_columns(layout: Layout) -> list[pa.ChunkedArray]:
    """Gather the rows in Python. Each may have trailing separators, or lack them."""
    width = layout.width
    fewest = max(len(row.filled_part) for row in [*layout.head, Row(0, layout.names or [])])
    fewest = min(fewest, width)

    def checked() -> Iterator[list[str]]:
        for row in layout.rows():
            if len(row.cells) < fewest or "".join(row.cells[width:]).strip():
                raise ragged(row, width)
            yield row.cells[:width] + [""] * (width - len(row.cells))

    rows, batches = checked(), []
    while some := list(islice(rows, _CELLS_AT_ONCE // width + 100)):
        batches.append([pa.array(cells, pa.string()) for cells in zip(*some, strict=True)])
    return [pa.chunked_array(chunks) for chunks in zip(*batches, strict=True)]


def all_typed(columns: Sequence[pa.ChunkedArray], decimal: str | None) -> list[Typed]:
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(partial(typed, decimal=decimal), columns))


def frame_of(
    found: list[Typed], layout: Layout, allow_text: AllowText, codes: AllowText
) -> pd.DataFrame:
    """Without blank rows, an exported index, and columns that have neither name nor cells."""
    columns = named(found, layout.names, 0 if layout.training is None else len(layout.training))
    _refuse_strays(columns, allow_text, lambda row: next(islice(layout.rows(), row, None)).place)
    written = cache(partial(text_columns, layout))  # Arrow's parser keeps no spellings
    for name in (list(columns)[at] for at in set(allowed(list(columns), codes))):
        if _has_fractions(numbers := columns[name].values):
            at = next(at for at, column in enumerate(found) if column.values is numbers)
            columns[name] = Typed(_as_codes(numbers, written()[at]))
    table = pa.table([column.values for column in columns.values()], list(map(str, columns)))
    table = _drop_blank_rows(table, layout)
    refuse_totals(Held([table]), lambda: max(row for row in layout.rows() if row.filled).place)
    frame = table.to_pandas()
    frame.columns = list(columns)
    return frame


def named(found: list[Typed], names: list[str] | None, least: int = 0) -> Columns:
    """Without names, empty columns at the end are kept only to make up `least`."""
    columns = [column.values for column in found]
    if names is not None:
        return {name: found[at] for name, at in named_positions(columns, names).items()}
    stop = max((at for at, values in enumerate(columns) if _is_filled(values)), default=0) + 1
    return dict(enumerate(found[: max(stop, least)]))


def named_positions(columns: list[pa.ChunkedArray], names: list[str]) -> dict[str, int]:
    """Of the columns that are data. Only the cells of those that may be an index are looked at."""
    kept = [at for at, name in enumerate(names) if name or _is_filled(columns[at])]
    while kept[1:] and re.fullmatch(INDEX, names[kept[0]]) and _may_be_index(columns[kept[0]]):
        del kept[0]
    return {names[at] or f"unnamed {place}": at for place, at in enumerate(kept)}


def _is_filled(values: pa.ChunkedArray) -> bool:
    return bool(values.null_count < len(values))


def allowed(columns: Sequence[str | int], allow_text: AllowText) -> Sequence[int]:
    return range(len(columns)) if allow_text is True else find_columns(columns, allow_text or ())


def _refuse_strays(columns: Columns, allow_text: AllowText, place: Callable[[int], str]) -> None:
    for position, (name, (values, stray, *_)) in enumerate(columns.items()):
        if stray is not None and position not in allowed(list(columns), allow_text):
            raise stray_error(place(stray), values[stray].as_py(), name)


def stray_error(place: str, cell: str, name: str | int) -> ValueError:
    return ValueError(
        f"{place} has {cell!r:.60} in the numeric column {name!r}; "
        "write a plain number or nothing there, or give the column to allow_text "
        "(--ignore, or --categorical where a command has it)"
    )


def _has_fractions(values: pa.ChunkedArray) -> bool:
    return pa.types.is_floating(values.type) and bool(
        pc.any(pc.not_equal(pc.floor(values), values)).as_py()
    )


def _as_codes(numbers: pa.ChunkedArray, written: pa.ChunkedArray) -> pa.ChunkedArray:
    text = plain_text(written)
    are_padded = pc.match_substring_regex(text, PADDED_FRACTION)
    if not pc.any(are_padded).as_py():
        return numbers
    return pc.if_else(are_padded, pc.replace_substring(text, ",", "."), numbers.cast(text.type))


def _may_be_index(values: pa.ChunkedArray) -> bool:
    """Measurements and repeated words are data, even if their column has no name."""
    if pa.types.is_integer(values.type):
        return True
    some = values[:1000]
    is_text = pa.types.is_large_string(values.type)
    return bool(is_text and pc.count_distinct(some).as_py() == len(some) - some.null_count)


def _drop_blank_rows(table: pa.Table, layout: Layout) -> pa.Table:
    """Drop rows of bare separators. Only the text tells them from rows of `?`, which stay."""
    if not all(column.null_count for column in table.columns):
        return table
    if not pc.any(reduce(pc.and_, map(pc.is_null, table.columns))).as_py():
        return table
    return table.filter([row.filled > 0 for row in layout.rows()])


def refuse_totals(tables: Parts, last_place: Callable[[], str]) -> None:
    """A last row whose numbers are the sums of their columns is no data."""
    if tables.n_rows <= _FEWEST_ROWS_TO_TOTAL:
        return
    numeric = [at for at, kind in enumerate(tables.like.schema.types) if is_numeric(kind)]
    last, is_sure = tables.each(lambda table: [table[at][-1].as_py() for at in numeric])[-1], False
    for at, cell in zip(numeric, last, strict=True):
        if cell is not None:
            total, n_filled, n_as_large = tables.add_up(partial(_sum_and_counts, at, abs(cell)))
            if not math.isclose(cell, total - cell, rel_tol=1e-4):
                return
            # Small numbers of both signs, such as labels, often add up to one of their own.
            is_sure |= n_filled > _FEWEST_ROWS_TO_TOTAL and n_as_large == 1
    if is_sure:
        raise ValueError(f"{last_place()} holds the totals of the rows above it; delete it")


def _sum_and_counts(position: int, size: float, table: pa.Table) -> tuple[float, ...]:
    """The sum, and the numbers of cells that are not 0 and that are at least of this size."""
    cells = table[position].cast(pa.float64(), safe=False)
    terms = cells, pc.not_equal(cells, 0), pc.greater_equal(pc.abs(cells), float(size))
    return tuple(pc.sum(each, min_count=0).as_py() for each in terms)
