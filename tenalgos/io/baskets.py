"""The basket reader."""

import os
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from tenalgos.core.backend import HostArray
from tenalgos.core.baskets import Baskets
from tenalgos.io import head as heads
from tenalgos.io.basket_forms import (
    ABSENT,
    PRESENT,
    Form,
    Plan,
    are_bracketed,
    check_form,
    find_padding,
    find_plan,
    is_header,
)
from tenalgos.io.cells import is_word, tidy
from tenalgos.io.head import ColumnName, Head
from tenalgos.io.id_column import IdColumn, parse_ids
from tenalgos.io.records import Records, as_text, is_empty
from tenalgos.io.rows import column
from tenalgos.io.text import TextFile, is_parquet, reading, refuse_options


def read_baskets(
    path: str | os.PathLike[str],
    *,
    form: Form | None = None,
    order: ColumnName | None = None,
    item: ColumnName | None = None,
    sep: str | None = None,
    header: bool | None = None,
    comments: bool | None = None,
    encoding: str = "utf-8",
    allow_text: bool = False,
) -> Baskets:
    """Read baskets for `apriori` from FIMI text or CSV (gzip too), or Parquet or a folder of it.

    Args:
        form: "lists", with a basket's items on each line; "orders", with a line for each order
            and item; or "flags", with a column of 0 and 1 for each item.
        order: The column that says which basket a line belongs to, by name or position.
        item: The column of the items. For "lists", each of its cells has commas between them.
        sep: The character between cells; " " is any run of spaces and tabs.
        header: Whether the first row names the columns.
        comments: Whether a line that starts with `#` or `%` is a comment. All these are found
            from the file by default.
        allow_text: Whether a few words among numbered ids are ids too, and not faulty lines.

    Returns:
        Baskets, which have a length and iterate as lists. Items are integers if all are plainly
        written ones of 64 bits, and else text.

    Raises:
        ValueError: The file is malformed or can be read in two ways. It names line and remedy.
    """
    check_form(form, item)
    with reading(path) as file:
        if is_parquet(file):
            from tenalgos.io.parquet_ids import basket_parts, baskets_in

            refuse_options("Parquet", {"sep": sep, "header": header, "comments": comments})
            return baskets_in(basket_parts(file, False, form, order, item))
        judge = partial(is_header, wanted=[order, item])
        head = heads.find_head(TextFile(file, encoding), sep, header, comments, judge)
        plan = find_plan(head, form, order, item)
        if plan.form == "flags":
            return _read_flags(head, plan.order)
        if plan.form == "orders" and plan.order is not None and plan.item is not None:
            return _read_orders(head, plan.order, plan.item, allow_text)
        return _read_lists(head, plan, allow_text)


def _read_lists(head: Head, plan: Plan, allow_text: bool) -> Baskets:
    order = plan.order if plan.item is None else None
    padding = pa.array(find_padding(head.rows), pa.string())
    has_brackets = are_bracketed(
        [",".join(row.filled_part[order == 0 :]) for row in head.rows]
        if plan.item is None
        else column(head.rows, plan.item)
    )

    def convert(records: Records) -> tuple[pa.Array, HostArray]:
        if plan.item is not None:
            records.check_width(head.width)
            lists = pc.split_pattern(as_text(records.columns([plan.item])), ",")
            records = Records(tidy(lists.values), lists.offsets.to_numpy(), records.lines)
        cells, lengths = records.cells, np.diff(records.bounds)
        if has_brackets:
            cells = pc.utf8_trim(as_text(cells), "[]{}'\" ")
        is_item = ~is_empty(cells)
        if len(padding):
            is_item &= ~np.asarray(pc.is_in(as_text(cells), padding))
        if order is not None:
            is_item[records.bounds[:-1][lengths > order] + order] = False
        if not is_item.all():
            cells = cells.filter(is_item)
            lengths = np.add.reduceat(is_item, records.bounds[:-1], dtype=np.int32)
        return parse_ids(cells), lengths

    items, lengths = IdColumn(), []
    for some_items, some_lengths in head.source.map(convert, head.first_line):
        items.add(some_items)
        lengths.append(some_lengths)
    baskets = Baskets.of(items.finish().coded(), _bounds(lengths))
    if items.is_text and not head.is_sure:
        _check_first_basket(head, baskets)
    if not allow_text:
        items.refuse_strays(baskets.codes, head, None if plan.item is None else [plan.item])
    return baskets


def _check_first_basket(head: Head, baskets: Baskets) -> None:
    """It may be a header or a title, unless its words are in other baskets too."""
    first, rest = np.split(baskets.codes, [baskets.bounds[1]])
    words = [code for code in first if is_word(str(baskets.items[code]))]
    if words and not any(code in rest for code in words):
        raise head.doubt()


def _read_orders(head: Head, order: int, item: int, allow_text: bool) -> Baskets:
    width = head.width

    def convert(records: Records) -> tuple[pa.Array, pa.Array, HostArray]:
        records.check_width(width)
        head.refuse_repeated_header(records, [order, item])
        orders, items = records.columns([order]), records.columns([item])
        records.refuse(is_empty(orders), orders, "has no order; fill it in or delete the line")
        is_filled = ~is_empty(items)
        return parse_ids(orders), parse_ids(items.filter(is_filled)), is_filled

    orders, items, filled = IdColumn(), IdColumn(), []
    for some_orders, some_items, is_filled in head.source.map(convert, head.first_line):
        orders.add(some_orders)
        items.add(some_items)
        filled.append(is_filled)
    (rows, order_ids), (codes, item_ids) = orders.finish().coded(), items.finish().coded()
    is_alone = rows[0] not in rows[1:] and not (codes.size and codes[0] in codes[1:])
    if is_alone and not head.is_sure and is_word(head.rows[0].cells[order]):
        raise head.doubt()
    if not allow_text:
        orders.refuse_strays(rows, head, [order])
        items.refuse_strays(codes, head, [item])
    if len(order_ids) == len(rows) > 1:
        warnings.warn("no two lines are of one order; check form and order", stacklevel=3)
    if len(codes) < len(rows):  # an order whose items are all blank is an empty basket
        rows = rows[np.concatenate(filled)]
    shape = len(order_ids), len(item_ids)
    matrix = sparse.csr_array((np.ones(len(codes), bool), (rows, codes)), shape)
    return Baskets(item_ids, matrix.indices.astype(np.int32, copy=False), matrix.indptr)


def _read_flags(head: Head, order: int | None) -> Baskets:
    width, flags = head.width, pa.array([*PRESENT, *ABSENT])
    positions = [at for at in range(width) if at != order]
    names = [head.names[at] if head.header else str(at) for at in positions]
    for name, count in Counter(names).items():
        if count > 1 or not name:
            raise ValueError(f"the header has {count} columns named {name!r}; give each its item")

    def convert(records: Records) -> tuple[HostArray, HostArray]:
        records.check_width(width)
        cells = as_text(records.columns(positions))
        found = pc.index_in(pc.ascii_lower(cells), flags)
        fault = "has {!r:.40} among flags; write 0 or 1, or name a column of ids as order (--order)"
        records.refuse(found.is_null(), cells, fault)
        is_present = np.asarray(found).reshape(-1, len(positions)) < len(PRESENT)
        return is_present.nonzero()[1].astype(np.int32), is_present.sum(axis=1)

    codes, lengths = zip(*head.source.map(convert, head.first_line), strict=True)
    items = parse_ids(pa.array(names)).to_numpy(zero_copy_only=False)
    return Baskets(items, np.concatenate(codes), _bounds(list(lengths)))


def _bounds(lengths: list[HostArray]) -> HostArray:
    return np.cumulative_sum(np.concatenate(lengths), dtype=np.int64, include_initial=True)
