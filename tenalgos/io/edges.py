"""The edge list reader."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.core.backend import HostArray
from tenalgos.io import head as heads
from tenalgos.io.cells import check_decimal, is_word, number_pattern, parse_numbers
from tenalgos.io.head import ColumnName, Head
from tenalgos.io.id_column import IdColumn, parse_ids
from tenalgos.io.records import Records, is_empty, is_text
from tenalgos.io.rows import Row, column, find_decimal, holds_numbers
from tenalgos.io.text import TextFile, is_parquet, reading, refuse_options

if TYPE_CHECKING:
    from tenalgos.io.parts import Parts

_SOURCE = "(source|src|from|origin|sender|follower|citing)(node)?(id)?"
_TARGET = "(target|dst|dest|destination|to|receiver|recipient|followee|cited)(node)?(id)?"
_WEIGHT = "weights?"
_NETWORKX_WEIGHT = "{'weight':"
_MARKS = [{mark} for mark in ("->", "-->", "=>", "\u2192", "{}", _NETWORKX_WEIGHT)]


class _Columns(NamedTuple):
    width: int
    ends: list[int]
    weight: int | None
    decimal: str | None


def read_edges(
    path: str | os.PathLike[str],
    *,
    source: ColumnName | None = None,
    target: ColumnName | None = None,
    weights: ColumnName | bool | None = None,
    sep: str | None = None,
    header: bool | None = None,
    comments: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    allow_text: bool = False,
) -> pd.DataFrame:
    """Read a file with an edge on each line: SNAP text or CSV (gzip too), or Parquet or a folder.

    Args:
        source, target: Their columns, by name or position. By default those with such names,
            or else the first two.
        weights: Their column, True for the one after the nodes, or False for none. By default
            the one named "weight". A third column with no name needs this choice.
        sep: The character between cells; " " is any run of spaces and tabs.
        header: Whether the first row names the columns.
        comments: Whether a line that starts with `#` or `%` is a comment.
        decimal: The weights' decimal mark. These four are found from the file by default.
        allow_text: Whether a few words among numbered ids are ids too, and not faulty lines.

    Returns:
        The columns "source", "target" and perhaps "weight", as `pagerank` takes them. Ids are
        integers if all are plainly written ones of 64 bits, and else categoricals of their text.

    Raises:
        ValueError: The file is malformed or can be read in two ways. It names line and remedy.
    """
    check_decimal(decimal)
    with reading(path) as found:
        if is_parquet(found):
            options = {"sep": sep, "header": header, "comments": comments, "decimal": decimal}
            refuse_options("Parquet", options)
            return (
                parquet_edges(found, False, source, target, weights).whole().reset_index(drop=True)
            )
        file = TextFile(found, encoding)
        if next(file.lines(), "").startswith("%%MatrixMarket"):  # its sizes look like an edge
            raise ValueError("this is a Matrix Market file; read it with scipy.io.mmread")
        is_header = partial(_is_header, wanted=[source, target, weights])
        head = _without_titles(heads.find_head(file, sep, header, comments, is_header))
        head.check_width()
        ends = _find_ends(head, source, target)
        weight = _find_weight(head, weights, ends)
        if weight is not None and decimal is None:
            cells = [Row(row.line, [row.cells[weight]]) for row in head.rows]
            decimal = find_decimal(cells, head.source.sep)
        return _read(head, _Columns(head.width, ends, weight, decimal), allow_text)


def parquet_edges(
    path: Path,
    is_remote: bool,
    source: ColumnName | None,
    target: ColumnName | None,
    weights: ColumnName | bool | None,
) -> "Parts":
    """As `read_edges` gives them, in parts of this process or of Dask's workers."""
    from tenalgos.io.parquet_ids import edge_parts
    from tenalgos.io.parquet_pieces import pieces_of

    pieces, parts = pieces_of(path, is_remote)
    if (head := Head.of_names(pieces[0].names)).width < 2:
        raise ValueError("there is only one column; save one of sources and one of targets")
    ends = _find_ends(head, source, target)
    return edge_parts(pieces, parts, ends, _find_weight(head, weights, ends))


def _is_header(row: Row, below: list[Row], wanted: list[object]) -> bool:
    return (
        heads.has_names(row, wanted)
        or heads.names_each(row, _SOURCE, _TARGET)
        or row.cells[:3] == ["", "0", "1"]  # from pandas
        or heads.stands_above_numbers(row, below)
    )


def _without_titles(head: Head) -> Head:
    """Above numbered nodes, leading lines of words that are no edges."""
    rows, width = head.rows, head.width
    start = next(at for at, row in enumerate([*rows, None]) if not _is_title(row, width))
    is_numbered = all(holds_numbers(rows[start:], side) for side in (0, 1))
    return head._replace(rows=rows[start:]) if is_numbered and not head.header else head


def _is_title(row: Row | None, width: int) -> bool:
    return row is not None and is_word(row.cells[0]) and row.filled != width


def _find_ends(head: Head, source: ColumnName | None, target: ColumnName | None) -> list[int]:
    if (source is None) != (target is None):
        raise ValueError("give both source and target (--source and --target), or neither")
    if source is not None and target is not None:
        if len({*(ends := [head.position(source), head.position(target)])}) == 1:
            raise ValueError("source and target are the same column; name two")
        return ends
    sources, targets = head.named(_SOURCE), head.named(_TARGET)
    if len(sources) == len(targets) == 1:
        return sources + targets
    ends = sorted({*range(head.width)} - {*head.indexes, *head.named(_WEIGHT), *_marks(head)})
    if len(ends) < 2:
        raise ValueError(
            f"line {head.first_line} has no source and target; "
            "put both on each line, or name what stands between them with sep (--sep)"
        )
    if head.header and len(ends) > 2:
        raise ValueError(
            f"any two of {head.names} may hold the nodes; "
            "name them with source and target (--source and --target)"
        )
    return ends[:2]


def _marks(head: Head) -> list[int]:
    """The columns that hold no data, but an arrow or NetworkX's braces on every line."""
    return [at for at in range(head.width) if {*column(head.rows, at)} in _MARKS]


def _find_weight(head: Head, weights: ColumnName | bool | None, ends: list[int]) -> int | None:
    named, following = head.named(_WEIGHT), max(ends) + 1
    others = {*range(head.width)} - {*ends, *_marks(head)}
    if head.rows[0].cells[2:-1] == [_NETWORKX_WEIGHT]:
        named = [head.width - 1]
    if weights is False or (weights is None and not named and (head.header or not others)):
        return None
    if weights is None and not named:
        other = min(others)
        raise ValueError(
            f"line {head.first_line} also has {head.rows[0].cells[other]!r:.40}, which may be a "
            f"weight or something else, such as a time; choose with weights={other} or False "
            f"(--weights {other} or --unweighted)"
        )
    if weights is None or weights is True:
        if not named and following == head.width:
            raise ValueError("there is no column of weights after the nodes")
        weights = named[0] if named else following
    if (position := head.position(weights)) in ends:
        raise ValueError(f"column {weights!r} holds nodes, so it cannot hold the weights")
    return position


def _read(head: Head, columns: _Columns, allow_text: bool) -> pd.DataFrame:
    ids, weights = IdColumn(), []
    for some_ids, some_weights in head.source.map(partial(_edges, head, columns), head.first_line):
        ids.add(some_ids)
        weights.append(some_weights)
    if ids.finish().is_text:
        codes, names = ids.coded()
        _check_first_row(head, columns.ends, codes)
        if not allow_text:
            ids.refuse_strays(codes, head, columns.ends)
        kind = pd.CategoricalDtype(names)
        ends = [pd.Categorical.from_codes(codes[side::2].copy(), dtype=kind) for side in (0, 1)]
    else:
        ends = list(ids.integers().reshape(-1, 2).T.copy())
    edges = {"source": ends[0], "target": ends[1]}
    if columns.weight is not None:
        edges["weight"] = np.concatenate(weights)
    return pd.DataFrame(edges, copy=False)


def _edges(head: Head, columns: _Columns, records: Records) -> tuple[pa.Array, HostArray]:
    records.check_width(columns.width)
    cells = records.columns(columns.ends)
    ids = parse_ids(cells)
    if is_text(ids):
        records.refuse(is_empty(cells), cells, "lacks a node; fill it in or delete the line")
        head.refuse_repeated_header(records, columns.ends)
    if columns.weight is None:
        return ids, np.empty(0)
    return ids, _weights(records, records.columns([columns.weight]), columns.decimal)


def _weights(records: Records, cells: pa.Array, decimal: str | None) -> HostArray:
    numbers, fault = None, "has the weight {!r:.40}; write a finite number, 0 or more"
    if is_text(cells) and pc.ends_with(cells[:1], "}").true_count:  # from NetworkX
        cells = pc.ascii_rtrim(cells, "}")
    if decimal != "," or not is_text(cells):
        with suppress(pa.ArrowInvalid):
            numbers = cells.cast(pa.float64(), safe=False)
    if numbers is None:
        is_number = pc.match_substring_regex(cells, number_pattern(decimal))
        records.refuse(pc.invert(is_number), cells, f"{fault}, or set decimal (--decimal)")
        numbers = parse_numbers(cells, decimal).cast(pa.float64(), safe=False)
    weights = np.asarray(numbers)
    records.refuse(~np.isfinite(weights) | (weights < 0), cells, fault)
    return weights


def _check_first_row(head: Head, ends: list[int], codes: HostArray) -> None:
    """Words there may be a header, unless they are the nodes of other edges too."""
    first, *below = head.rows
    words = [side for side, at in enumerate(ends) if is_word(first.cells[at])]
    suspects = words if len(words) == 2 else [s for s in words if holds_numbers(below, ends[s])]
    if not head.is_sure and suspects and not any(codes[side] in codes[2:] for side in suspects):
        raise head.doubt()
