"""Edges and baskets from Parquet, in parts. Ids are whole numbers or text, as they are stored."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.core.baskets import Baskets, as_baskets
from tenalgos.core.ids import encode_ids
from tenalgos.io.basket_forms import ABSENT, PRESENT, check_form, find_typed_plan, is_list
from tenalgos.io.cells import tidy
from tenalgos.io.column_types import is_numeric
from tenalgos.io.head import ColumnName, Head
from tenalgos.io.parquet_pieces import Piece, pieces_of
from tenalgos.io.parts import Parts
from tenalgos.io.tallies import Tally

_TEXT = pa.large_string()


def edge_parts(pieces: list[Piece], parts: Parts, ends: list[int], weight: int | None) -> Parts:
    """DataFrames with the columns "source", "target" and perhaps "weight"."""
    kind = _id_type(piece.types[at] for piece in pieces for at in ends)

    def edges(piece: Piece) -> pd.DataFrame:
        table = piece.read()
        source, target = (_filled_ids(piece, table, at, kind) for at in ends)
        weights = {} if weight is None else {"weight": _weights(piece, table, weight)}
        return pa.table({"source": source, "target": target} | weights).to_pandas()

    return parts.map(edges).kept()


def basket_parts(
    path: Path, is_remote: bool, form: Any, order: ColumnName | None, item: ColumnName | None
) -> Parts:
    """DataFrames of flags, or Arrow arrays with a list for each basket."""
    check_form(form, item)
    pieces, parts = pieces_of(path, is_remote)
    plan = find_typed_plan(Head.of_names(pieces[0].names), pieces[0].types, form, order, item)
    if plan.item is None:
        return parts.map(partial(_flags, plan.order)).kept()
    kind = _id_type(piece.types[plan.item] for piece in pieces)
    if plan.form == "lists" or plan.order is None:
        return parts.map(partial(_lists, plan.item, kind)).kept()
    kinds = _id_type(piece.types[plan.order] for piece in pieces), kind
    return parts.map(partial(_lines, plan, kinds)).grouped("order").map(_by_order).kept()


def baskets_in(parts: Iterable[Any]) -> Baskets:
    """Of some of `basket_parts`."""
    first, *_ = parts = list(parts)
    if isinstance(first, pd.DataFrame):
        return as_baskets(pd.concat(parts))
    lists = pa.concat_arrays(parts)
    return Baskets.of(encode_ids(lists.flatten().to_pandas()), lists.offsets.to_numpy())


def spread_baskets(
    path: Path, form: Any, order: ColumnName | None, item: ColumnName | None
) -> tuple[Any, int, int, int]:
    """Baskets that Dask's workers read; and how many there are, of what items, with how many."""
    parts = basket_parts(path, True, form, order, item)
    n_baskets, items, n_cells = parts.add_up(_sizes)
    if not isinstance(parts.like, pd.DataFrame):
        parts = parts.map(lambda lists: pd.Series(lists.to_pylist(), dtype=object))
    return parts.whole(), n_baskets, len(items), n_cells


def _sizes(part: Any) -> tuple[int, Tally, int]:
    baskets = baskets_in([part])
    return len(baskets), Tally(baskets.items.tolist()), len(baskets.codes)


def _id_type(types: Iterable[pa.DataType]) -> pa.DataType:
    kinds = {kind.value_type if is_list(kind) else kind for kind in types} - {pa.null()}
    return pa.int64() if all(map(is_numeric, kinds)) else _TEXT


def _ids(cells: Any, kind: pa.DataType, name: str) -> Any:
    """Null where there is none."""
    try:
        if kind != _TEXT:
            return pc.if_else(cells.is_null(nan_is_null=True), None, cells).cast(kind)
        text = tidy(cells.cast(_TEXT))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ValueError(
            f"column {name!r} has ids of the type {cells.type} ({error}); "
            "save them as whole numbers or as text"
        ) from error
    return pc.if_else(pc.equal(text, ""), None, text)


def _filled_ids(piece: Piece, table: pa.Table, at: int, kind: pa.DataType) -> pa.ChunkedArray:
    ids = _ids(table[at], kind, piece.names[at])
    _refuse(piece, table, at, np.asarray(ids.is_null()), "fill it in or delete the row")
    return ids


def _refuse(piece: Piece, table: pa.Table, at: int, marks: Any, remedy: str) -> None:
    if marks.any():
        cell = table[at][row := int(marks.argmax())].as_py()
        found = "nothing" if cell is None else f"{cell!r:.40}"
        raise ValueError(f"{piece.place(row)} has {found} in column {piece.names[at]!r}; {remedy}")


def _weights(piece: Piece, table: pa.Table, at: int) -> Any:
    weights = pd.to_numeric(table[at].to_pandas(), errors="coerce").to_numpy(float)
    are_bad = ~np.isfinite(weights) | (weights < 0)
    _refuse(piece, table, at, are_bad, "a weight is a finite number, 0 or more")
    return weights


def _flags(order: int | None, piece: Piece) -> pd.DataFrame:
    table, flags = piece.read(), {}
    for at in (at for at in range(len(piece.names)) if at != order):
        cells = table[at]
        if cells.type != pa.bool_():
            words = pc.ascii_lower(cells.cast(_TEXT))
            found = pc.index_in(words.fill_null(""), pa.array([*PRESENT, *ABSENT], _TEXT))
            remedy = "write 0 or 1, or name the columns with order and item (--order and --item)"
            _refuse(piece, table, at, np.asarray(found.is_null()), remedy)
            cells = pc.less(found, len(PRESENT))
        flags[piece.names[at]] = cells.fill_null(False)
    return pa.table(flags).to_pandas()


def _lists(item: int, kind: pa.DataType, piece: Piece) -> pa.Array:
    lists = piece.read()[item].cast(pa.large_list(getattr(piece.types[item], "value_type", kind)))
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)
    items = _ids(pc.list_flatten(lists), kind, piece.names[item]).combine_chunks()
    return _filled_lists(np.cumulative_sum(lengths, include_initial=True), items)


def _lines(plan: Any, kinds: tuple[pa.DataType, pa.DataType], piece: Piece) -> pd.DataFrame:
    table = piece.read()
    orders = _filled_ids(piece, table, plan.order, kinds[0])
    items = _ids(table[plan.item], kinds[1], piece.names[plan.item])
    return pa.table({"order": orders, "item": items}).to_pandas(types_mapper=pd.ArrowDtype)


def _by_order(lines: pd.DataFrame) -> pa.Array:
    orders = pd.factorize(lines["order"])[0]
    items = pa.table(lines[["item"]])["item"].take(orders.argsort(kind="stable")).combine_chunks()
    return _filled_lists(np.cumulative_sum(np.bincount(orders), include_initial=True), items)


def _filled_lists(bounds: Any, items: pa.Array) -> pa.Array:
    """Without the items that are null."""
    gaps = np.flatnonzero(items.is_null())
    return pa.LargeListArray.from_arrays(bounds - gaps.searchsorted(bounds), items.drop_null())
