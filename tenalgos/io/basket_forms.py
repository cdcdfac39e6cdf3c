"""Tell from a basket file's first rows which form it has. In doubt, the user is asked."""

import re
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

import pyarrow as pa

from tenalgos.core.checks import check_choice
from tenalgos.io import head as heads
from tenalgos.io.cells import MISSING, is_number
from tenalgos.io.head import ColumnName, Head
from tenalgos.io.rows import Row, column
from tenalgos.io.text import SPACES

type Form = Literal["lists", "orders", "flags"]

PRESENT = ["1", "1.0", "1,0", "true", "t", "yes", "y", "x"]
ABSENT = ["0", "0.0", "0,0", "false", "f", "no", "n", *sorted({cell.lower() for cell in MISSING})]

_ORDER = "(order|transaction|trans|basket|invoice|receipt|bill|cart)(id|no|nr|number)?|tid"
_ITEM = "(item|product|article|sku)(id|no|name|description)?"
_ITEMS = "(item|product|article|sku)(s|s?list)"
_NUMBERED = r"(item|product|article|col|column|v|x)\d+"
_FEWEST_NUMBERS = 4  # fewer count up by chance
_MOST_ORDER_COLUMNS = 6
_PADDING = [*filter(None, MISSING), "None"]
_FLAGS = {*PRESENT, *ABSENT}


class Plan(NamedTuple):
    form: Form
    order: int | None  # the column of the baskets' ids
    item: int | None = None  # of the item or, for "lists", of a cell that lists them


def check_form(form: Form | None, item: ColumnName | None) -> None:
    if (
        check_choice(form or "orders", "form", get_args(Form.__value__)) == "flags"
        and item is not None
    ):
        raise ValueError("item names a column of the form 'orders' or 'lists', not of 'flags'")


def is_header(row: Row, below: list[Row], wanted: list[object]) -> bool:
    names = row.filled_part
    if heads.has_names(row, wanted) or _numbers_its_columns(names, below):
        return True
    if _are_flags(below) and not _are_flags([row]) and len(names) == len(below[0].cells):
        return True
    return (
        heads.names_each(row, _ORDER, f"{_ITEM}|{_ITEMS}")
        or (len(names) == 1 and heads.names_each(row, _ITEMS))
        or heads.stands_above_numbers(row, below)
    )


def find_plan(
    head: Head, form: Form | None, order: ColumnName | None, item: ColumnName | None
) -> Plan:
    order_at, item_at = (None if name is None else head.position(name) for name in (order, item))
    if form == "lists" and item_at is not None:
        return Plan(form, order_at, item_at)
    if form in (None, "lists") and (at := _column_of_lists(head, order_at, item_at)) is not None:
        return Plan("lists", order_at, at)
    if order is None and item is None and form is None:
        _refuse_numbered_lists(head)
    form = form or ("orders" if item is not None else _find_form(head, order_at))
    may_be_header = not head.is_sure and head.source.sep != SPACES
    if form == "lists" and may_be_header and _is_from_pandas(head.rows[0].cells, head.rows[1:]):
        raise head.doubt()
    if form != "orders":
        return Plan(form, 0 if order_at is None and _names_ids_first(head) else order_at)
    return _orders(head, order_at, item_at)


def find_typed_plan(
    head: Head,
    types: list[pa.DataType],
    form: Form | None,
    order: ColumnName | None,
    item: ColumnName | None,
) -> Plan:
    """For Parquet, whose columns' types tell the form."""
    order_at, item_at = (None if name is None else head.position(name) for name in (order, item))
    lists = [at for at, kind in enumerate(types) if is_list(kind) and item_at in (None, at)]
    if form == "lists" or lists:
        if len(lists) != 1 or form not in (None, "lists"):
            raise ValueError(
                f"the form 'lists' needs one column of lists, and no other form takes any; among "
                f"{head.names[:10]} are {len(lists)}, so check form and item (--form and --item)"
            )
        return Plan("lists", None, lists[0])
    ids = 0 if order_at is None and _names_ids_first(head) else order_at
    are_truths = all(kind == pa.bool_() for at, kind in enumerate(types) if at != ids)
    may_be_orders = item is not None or (len(head.named(_ITEM)) == 1 and not are_truths)
    if form == "flags" or (form is None and not may_be_orders):
        return Plan("flags", ids)
    return _orders(head, order_at, item_at)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _orders(head: Head, order: int | None, item: int | None) -> Plan:
    if (found := _order_and_item(head, order, item)) is None:
        raise ValueError(
            f"it is unclear which of {head.names or head.rows[0].cells} are the order and the "
            "item; name two columns with order and item (--order and --item)"
        )
    return Plan("orders", *found)


def find_padding(rows: list[Row]) -> list[str]:
    """The words that fill up short rows. `NA` is an item, unless it only stands at rows' ends."""
    padding, is_table = [], len({len(row.cells) for row in rows}) == 1
    for word in _PADDING:
        tails = [row.cells[row.cells.index(word) :] for row in rows if word in row.cells[1:]]
        are_ends = all({*tail} <= {*_PADDING, ""} for tail in tails)
        if tails and are_ends and (is_table or any(tail.count(word) > 1 for tail in tails)):
            padding.append(word)
    return padding


def are_bracketed(lists: list[str]) -> bool:
    """As Python writes `['a', 'b']`, and R's arules `{a,b}`."""
    return bool(lists) and all(text[:1] + text[-1:] in ("[]", "{}") for text in lists)


def _column_of_lists(head: Head, order: int | None, item: int | None) -> int | None:
    """One whose cells each hold a whole basket, with commas between the items."""
    orders = head.named(_ORDER) if order is None else [order]
    if any(len({*column(head.rows, at)}) < len(head.rows) for at in orders):
        return None
    if any(len(row.filled_part) > head.width for row in head.rows):
        return None
    if item is None and head.width == 2 and len(orders) == 1:
        item = 1 - orders[0]
    named = [0] if head.width == 1 else head.named(f"{_ITEM}|{_ITEMS}" if orders else _ITEMS)
    places = named if item is None else [item]
    if len(places) != 1 or not (orders or head.width == 1 or places[0] in named):
        return None
    return places[0] if any("," in cell for cell in column(head.rows, places[0])) else None


def _find_form(head: Head, order: int | None) -> Form:
    rows, width = head.rows, head.width
    if _are_flags(rows, order or 0):
        if head.header:
            return "flags"
        raise _unclear("the cells may be flags or items", "flags")
    if _numbers_its_columns(head.names, rows):
        return "lists"
    if head.named(_ITEM) and _order_and_item(head, order, None):
        return "orders"
    if head.named(_ITEMS) and any(len(row.filled_part) > width for row in rows):
        return "lists"
    if head.header and width > 1 and all(len(row.cells) >= width for row in rows):
        raise _unclear(f"the columns {head.names[:10]} may each hold items, or not", "orders")
    is_table = len(rows) > 1 and {len(row.filled_part) for row in rows} == {width}
    if is_table and width > 1 and order is None and (width == 2 or _may_be_orders(head)):
        raise _unclear(f"each line may be a basket of {width} or an order and an item", "orders")
    return "lists"


def _unclear(doubt: str, other: Form) -> ValueError:
    advice = ", or name the columns with order and item (--order and --item)"
    return ValueError(
        f"{doubt}; choose with form='lists' or {other!r} (--form){advice * (other == 'orders')}"
    )


def _order_and_item(head: Head, order: int | None, item: int | None) -> tuple[int, int] | None:
    orders = head.named(_ORDER) if order is None else [order]
    items = head.named(_ITEM) if item is None else [item]
    if len(both := sorted({*range(head.width)} - {*head.indexes})) == 2:
        orders = orders or [at for at in both if at not in items][:1]
        items = items or [at for at in both if at not in orders]
    return (orders[0], items[0]) if len(orders) == len(items) == 1 and orders != items else None


def _names_ids_first(head: Head) -> bool:
    return head.width > 1 and 0 in [*head.indexes, *head.named(f"id|items|{_ORDER}")]


def _refuse_numbered_lists(head: Head) -> None:
    """First cells that count the baskets, or each one's items, would pass for items."""
    first = [row.cells[0] for row in head.rows]
    numbers = [int(match[1]) for cell in first if (match := re.fullmatch(r"\D*(\d{1,18}):?", cell))]
    if len(set(numbers)) < _FEWEST_NUMBERS or _names_ids_first(head):
        return
    counts_up = len(numbers) == len(first) and len({b - a for a, b in pairwise(numbers)}) == 1
    if counts_up or numbers == [row.filled - 1 for row in head.rows]:
        raise ValueError(
            f"the first cells, {', '.join(first[:3])} and so on, may be counts or items; leave "
            "them out with order=0 (--order 0), or keep them with form='lists' (--form lists)"
        )


def _are_flags(rows: list[Row], ids: int = 0) -> bool:
    """Whether they are a table of flags, but for a few slips and a column that may hold ids."""
    width = len(rows[len(rows) // 2].cells) if rows else 0
    table = [
        {cell.lower() for at, cell in enumerate(row.cells) if at != ids or width <= 2}
        for row in rows
        if len(row.cells) == width
    ]
    fitting = [cells for cells in table if cells <= _FLAGS]
    return len(fitting) >= 0.8 * len(rows) and any(cells & {*PRESENT} for cells in fitting)


def _numbers_its_columns(names: list[str], below: list[Row]) -> bool:
    """As `Item 1, Item 2` does, or pandas with `0, 1`. The first may be a name of its own."""
    numbered = names[1:]
    if not numbered or (any({*numbered} & {*row.cells} for row in below) and names[0]):
        return False
    if len(heads.places_named(numbered, _NUMBERED)) == len(numbered):
        are_items = any(heads.places_named(row.cells[1:], _NUMBERED) for row in below)
        return not are_items and all(len(row.filled_part) <= len(names) for row in below)
    has_numbers = any(is_number(cell) for row in below for cell in row.cells)
    return _is_from_pandas(names, below) and not (names[0] and has_numbers)


def _is_from_pandas(names: list[str], below: list[Row]) -> bool:
    counted = names if names[0] else names[1:]
    is_padded = all(len(row.cells) == len(names) for row in below) and not _are_flags(below)
    return is_padded and len(counted) > 1 and counted == [*map(str, range(len(counted)))]


def _may_be_orders(head: Head) -> bool:
    """Whether rows of one length seem to have ids, times or amounts beside their items."""
    table = [row.filled_part for row in head.rows[1:]]
    if not all(cell.isdecimal() for cells in table for cell in cells):
        columns = zip(*table, strict=True)
        return any(all(re.search(r"\d", cell) for cell in cells) for cells in columns)
    if all(int(a) < int(b) for cells in table for a, b in pairwise(cells)):  # as FIMI's items are
        return False
    has_runs = 3 * sum(a[0] == b[0] for a, b in pairwise(table)) > len(table)
    return has_runs or (head.source.sep != SPACES and head.width <= _MOST_ORDER_COLUMNS)
