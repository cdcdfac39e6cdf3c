"""Read Parquet files as one table, with the column types that it has as CSV.

Each piece types its own cells and says what it found. The findings settle each column's type.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.io.cells import NUMBER, PADDED_FRACTION, check_decimal, number_pattern
from tenalgos.io.column_types import Typed, is_numeric, plain_text, typed
from tenalgos.io.columns import AllowText, allowed, named_positions, refuse_totals, stray_error
from tenalgos.io.parquet_pieces import Piece, pieces_of
from tenalgos.io.parts import Parts
from tenalgos.io.rows import INDEX

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_TEXT = pa.large_string()


class _Finding(NamedTuple):
    """About one column of one piece."""

    piece: Piece
    sample: pa.ChunkedArray  # of the column's type, and with all of any declared categories
    n_filled: int
    taken_for: str
    is_padded: bool
    is_meant_as_numbers: bool
    word: tuple[int, str] | None  # the first row that is no number, and its text


class _Target(NamedTuple):
    position: int
    type: pa.DataType
    categories: pa.Array | None = None


def read_parquet(
    path: Path, decimal: str | None, allow_text: AllowText, codes: AllowText
) -> pd.DataFrame:
    return pa.concat_tables(_tables(path, decimal, allow_text, codes, False)).to_pandas()


def spread_parquet(
    path: Path, decimal: str | None, allow_text: AllowText, codes: AllowText
) -> Parts:
    """The same table, which Dask's workers read and keep. Its index numbers the rows from 1."""
    tables = _tables(path, decimal, allow_text, codes, True)
    return tables.map(_numbered, tables.given(tables.starts[:-1], 0)).kept()


def _numbered(table: pa.Table, start: int) -> pd.DataFrame:
    return table.to_pandas().set_axis(range(start + 1, start + len(table) + 1))


def _tables(
    path: Path, decimal: str | None, allow_text: AllowText, codes: AllowText, is_remote: bool
) -> Parts:
    check_decimal(decimal)
    listed_pieces, pieces = pieces_of(path, is_remote)
    first, last = listed_pieces[0], listed_pieces[-1]
    read = partial(_read, decimal=decimal)
    typed_pieces, filled = _surveyed(pieces.map(read))
    if decimal is None and (marks := _shared_marks(pieces, filled)):
        typed_pieces, filled = _surveyed(pieces.map(read := partial(read, marks=marks)))
    positions = named_positions([column[0].sample for column in filled], first.names)
    free = set(allowed(list(positions), allow_text))
    targets = {
        name: _settled(name, at, filled[at], pieces.n_rows, place in free)
        for place, (name, at) in enumerate(positions.items())
    }
    unsure = {at for at in positions.values() if _are_read_in_two_ways(filled[at])}
    listed = set(allowed(list(positions), codes))
    for place, (name, at) in enumerate(positions.items()):
        if place in listed and any(found.is_padded for found in filled[at]):
            targets[name], unsure = _Target(at, _TEXT), unsure | {at}
    if unsure:
        typed_pieces = pieces.map(partial(read, as_text=unsure))
    tables = typed_pieces.map(partial(_conformed, targets))
    refuse_totals(tables, partial(last.place, last.n_rows - 1))
    return tables


def _surveyed(typed_pieces: Parts) -> tuple[Parts, list[Sequence[_Finding]]]:
    """The pieces, kept; and for each column, the findings of those in which it has cells."""
    kept = typed_pieces.kept()
    columns = zip(*kept.each(_findings), strict=True)
    return kept, [[found for found in column if found.n_filled] or column[:1] for column in columns]


def _shared_marks(pieces: Parts, filled: list[Sequence[_Finding]]) -> dict[int, str]:
    """1.500 is not 1.5 if another piece has 1.500,25, or if the other columns have only such."""

    def fitting(piece: Piece) -> tuple[set[str], ...]:
        table = piece.read()
        return tuple(_marks_that_fit(table[at]) for at in spelt)

    spelt = [
        at
        for at, column in enumerate(filled)
        if any(f.is_meant_as_numbers and _is_text(f.piece.types[at]) for f in column)
    ]
    if not spelt:
        return {}
    shared = [set.intersection(*marks) for marks in zip(*pieces.each(fitting), strict=True)]
    shown = set().union(*(marks for marks in shared if len(marks) == 1))
    chosen = (marks if len(marks) < 2 else marks & shown or marks for marks in shared)
    return {
        at: "," if "," in marks else "."
        for at, marks in zip(spelt, chosen, strict=True)
        if len(marks) < 2
    }


def _marks_that_fit(column: pa.ChunkedArray) -> set[str]:
    text = plain_text(column if _is_text(column.type) else pa.chunked_array([], _TEXT))
    matches = {m: pc.match_substring_regex(text, number_pattern(m)) for m in NUMBER}
    return {mark for mark in matches if pc.all(matches[mark], min_count=0).as_py()}


def _read(
    piece: Piece,
    decimal: str | None,
    marks: Mapping[int, str] | None = None,
    as_text: Collection[int] = (),
) -> tuple[Piece, list[Typed]]:
    return piece, [
        Typed(plain_text(column))
        if at in as_text and _is_text(column.type)
        else _typed(column, (marks or {}).get(at, decimal))
        for at, column in enumerate(piece.read().columns)
    ]


def _typed(column: pa.ChunkedArray, decimal: str | None) -> Typed:
    kind = column.type
    # A categorical's order is declared, and what an extension type stores is not its value.
    if isinstance(kind, pa.DictionaryType | pa.ExtensionType):
        return Typed(column)
    if pa.types.is_duration(kind):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return Typed(pc.divide(ticks, _PER_SECOND[kind.unit]))
    if pa.types.is_decimal(kind):  # by way of text, which rounds correctly
        return Typed(column.cast(pa.string()).cast(pa.float64()))
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        found = typed(column, decimal)
        if found.values.type == pa.int64() != kind:
            text = column.cast(_TEXT)
            if pc.any(pc.match_substring_regex(text, r"^0\d")).as_py():  # codes such as 007
                return Typed(text)
        if _is_text(kind) and pa.types.is_floating(found.values.type):
            are_padded = pc.match_substring_regex(plain_text(column), PADDED_FRACTION)
            return found._replace(is_padded=bool(pc.any(are_padded).as_py()))
        return found
    return Typed(column)


def _findings(typed_piece: tuple[Piece, list[Typed]]) -> list[_Finding]:
    piece, columns = typed_piece
    return [_finding(piece, *pair) for pair in zip(piece.names, columns, strict=True)]


def _finding(piece: Piece, name: str, column: Typed) -> _Finding:
    values, word = column.values, None
    n_filled = len(values) - values.null_count
    if re.fullmatch(INDEX, name):
        sample = values.drop_null()[:1000]
    else:
        sample = (
            values.unify_dictionaries()[:1] if pa.types.is_dictionary(values.type) else values[:0]
        )
    if values.type == _TEXT and n_filled:
        row = pc.index(values.is_valid(), True).as_py() if column.stray is None else column.stray
        word = row, values[row].as_py()
    is_meant = is_numeric(values.type) or column.stray is not None
    # A copy, since a view would be sent with all its column.
    sample = (
        sample.take(np.arange(len(sample))) if len(sample) else pa.chunked_array([], values.type)
    )
    return _Finding(piece, sample, n_filled, column.taken_for, column.is_padded, is_meant, word)


def _settled(
    name: str, at: int, findings: Sequence[_Finding], n_rows: int, may_be_text: bool
) -> _Target:
    """The column's type, from the pieces in which it has cells."""
    types = [found.sample.type for found in findings]
    if all(map(is_numeric, types)):
        common = np.result_type(*(kind.to_pandas_dtype() for kind in set(types)))
        has_gaps = sum(found.n_filled for found in findings) < n_rows
        return _Target(
            at, pa.float64() if has_gaps and common.kind != "f" else pa.from_numpy_dtype(common)
        )
    if all(map(pa.types.is_dictionary, types)):
        lists = [found.sample.chunk(0).dictionary for found in findings]
        categories = pc.unique(pa.chunked_array([some.cast(lists[0].type) for some in lists]))
        return _Target(at, pa.dictionary(pa.int32(), categories.type, types[0].ordered), categories)
    if not may_be_text:
        _refuse_as_text(name, at, findings)
    return _Target(at, _TEXT)


def _refuse_as_text(name: str, at: int, findings: Sequence[_Finding]) -> None:
    remedy = "or give the column to allow_text (--ignore)"
    others = [found for found in findings if not is_numeric(found.sample.type)]
    for found in findings:
        kind, piece = found.sample.type, found.piece
        if not (is_numeric(kind) or kind == _TEXT or pa.types.is_dictionary(kind)):
            raise ValueError(
                f"column {name!r} has the type {kind}; "
                f"save one number or text in each cell, {remedy}"
            )
        if is_numeric(kind) and not _is_text(piece.types[at]):
            raise ValueError(
                f"the files' columns differ: {name!r} has numbers in {piece.name}, and text in "
                f"{others[0].piece.name}; save it as one of them in all files, {remedy}"
            )
    n_meant = sum(found.n_filled for found in findings if found.is_meant_as_numbers)
    if 2 * n_meant >= sum(found.n_filled for found in findings):
        for found in others:
            if found.word and not found.word[1].isdecimal():
                raise stray_error(found.piece.place(found.word[0]), found.word[1], name)


def _are_read_in_two_ways(findings: Sequence[_Finding]) -> bool:
    """Text is numbers, truth values or times only if it is so in every piece."""
    return len({(is_numeric(found.sample.type), found.taken_for) for found in findings}) > 1


def _conformed(targets: dict[str, _Target], typed_piece: tuple[Piece, list[Typed]]) -> pa.Table:
    columns = typed_piece[1]
    return pa.table({name: _cast(columns[to.position].values, to) for name, to in targets.items()})


def _cast(values: pa.ChunkedArray, to: _Target) -> pa.ChunkedArray | pa.Array:
    if values.null_count == len(values):
        values = pa.chunked_array([pa.nulls(len(values), getattr(to.type, "value_type", to.type))])
    if to.categories is not None:
        codes = pc.index_in(values.cast(to.categories.type), to.categories).combine_chunks()
        return pa.DictionaryArray.from_arrays(codes, to.categories, ordered=to.type.ordered)
    if is_numeric(values.type) or _is_text(values.type) or pa.types.is_dictionary(values.type):
        return values if values.type == to.type else values.cast(to.type, safe=False)
    return pa.array([None if cell is None else str(cell) for cell in values.to_pylist()], _TEXT)


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), _TEXT, pa.string_view())
