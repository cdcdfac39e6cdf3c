"""Give a column one of two types, numbers or text, and one spelling in every format."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.io.cells import ANY_NUMBER, MISSING, NUMBER, number_pattern, parse_numbers, tidy

_TEXT = pa.large_string()
_ORNAMENTS = "()%$€£¥- "  # (12), 12-, $12 and 12% are meant as numbers, but which?
_SAMPLED_CELLS = 1000
_NUMBERS_PER_WORD = 5  # of the distinct cells, where a word such as "-" fills most rows
_TIMES = [pa.timestamp(unit, zone) for unit in ("s", "us", "ns") for zone in (None, "UTC")]


class Typed(NamedTuple):
    values: pa.ChunkedArray
    stray: int | None = None  # the first row of text, in a column that is meant as numbers
    spans_lines: bool = False  # whether a cell holds a line break
    taken_for: str = ""  # "truths" or "times", if its text was respelt as those
    is_padded: bool = False  # whether it is known to have had a cell like 1.10


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def typed(column: pa.ChunkedArray, decimal: str | None) -> Typed:
    kind = column.type
    if is_numeric(kind):
        return Typed(column)
    if column.null_count == len(column):
        return Typed(pa.chunked_array([pa.nulls(len(column), pa.float64())]))
    if pa.types.is_temporal(kind):
        return Typed(_iso_text(column))
    if not pa.types.is_dictionary(kind):
        return _from_text(column.cast(_TEXT), None, decimal)
    chunks = column.unify_dictionaries().chunks  # values repeat, so visit each of them once
    rows = pa.chunked_array([chunk.indices for chunk in chunks])
    return _from_text(pa.chunked_array([chunks[0].dictionary.cast(_TEXT)]), rows, decimal)


def plain_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Tidy, and null where a cell is missing."""
    text = tidy(column.cast(_TEXT))
    is_missing = pc.is_in(text, pa.array(MISSING, _TEXT))
    return pc.if_else(is_missing, None, text) if pc.any(is_missing).as_py() else text


def _from_text(raw: pa.ChunkedArray, rows: pa.ChunkedArray | None, decimal: str | None) -> Typed:
    """The column is `raw`, or else `raw[rows]`."""

    def by_row(values: pa.ChunkedArray) -> pa.ChunkedArray:
        return values if rows is None else values.take(rows)

    text = plain_text(raw)
    filled = text.drop_null()
    sample = _sample(filled if rows is None else text.take(_sample(rows.drop_null())).drop_null())
    stray, taken_for = None, ""
    if _are_meant_as_numbers(sample if len(sample) else _sample(filled)):
        if (numbers := _numbers(text, decimal)) is not None:
            return Typed(by_row(numbers))
        is_number = pc.match_substring_regex(text, number_pattern(decimal))
        stray = pc.index(by_row(is_number), False).as_py()
    else:
        text, taken_for = _respelt(text, filled[0].as_py())
    return Typed(by_row(text), stray, _spans_lines(raw), taken_for)


def _sample(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if len(cells) <= _SAMPLED_CELLS:
        return cells
    # Evenly spaced rows could fall in step with a pattern.
    places = np.random.default_rng(0).integers(len(cells), size=_SAMPLED_CELLS)
    return pa.chunked_array([pa.array([cells[at] for at in places.tolist()], cells.type)])


def _are_meant_as_numbers(cells: pa.ChunkedArray) -> bool:
    is_meant = pc.match_substring_regex(pc.utf8_trim(cells, _ORNAMENTS), ANY_NUMBER)
    numbers, words = cells.filter(is_meant), cells.filter(pc.invert(is_meant))
    are_varied = len(numbers.unique()) >= _NUMBERS_PER_WORD * len(words.unique())
    return len(numbers) >= len(words) or are_varied


def _numbers(text: pa.ChunkedArray, decimal: str | None) -> pa.ChunkedArray | None:
    """If the first rows showed no decimal mark, the only one that fits this column is taken."""

    def fits(mark: str | None) -> bool:
        matches = pc.match_substring_regex(text, number_pattern(mark))
        return bool(pc.all(matches, min_count=0).as_py())

    if text.null_count == len(text):
        return text.cast(pa.float64())
    if fits(decimal):
        return parse_numbers(text, decimal)
    marks = [] if decimal else list(filter(fits, NUMBER))
    is_sure = len(marks) == 1 or not pc.any(pc.match_substring_regex(text, "[.,]")).as_py()
    return parse_numbers(text, marks[0]) if marks and is_sure else None


def _respelt(text: pa.ChunkedArray, first: str) -> tuple[pa.ChunkedArray, str]:
    """Truth values and ISO times, as the formats that have such types give them."""
    if first.lower() in ("true", "false"):
        words = pc.ascii_capitalize(text)
        if {*words.unique().to_pylist()} <= {"True", "False", None}:
            return words, "truths"
    if first[:4].isdecimal() and first[4:5] == "-":
        for kind in _TIMES:
            with suppress(pa.ArrowInvalid):
                pa.scalar(first).cast(kind)  # a whole column is slow to fail
                return _iso_text(text.cast(kind)), "times"
    return text, ""


def _iso_text(times: pa.ChunkedArray) -> pa.ChunkedArray:
    """The shortest, so that a cell's text depends on neither its unit nor the other cells."""
    if pa.types.is_date(times.type):  # days repeat, and are slow to spell
        days = times.combine_chunks().dictionary_encode()
        return pa.chunked_array([days.dictionary.cast(_TEXT).take(days.indices)])
    if zone := getattr(times.type, "tz", None):
        times = times.cast(pa.timestamp(times.type.unit))  # in UTC
    text = times.cast(_TEXT)
    if times.type.unit != "s":
        text = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    if zone:
        return pc.binary_join_element_wise(text, pa.scalar("Z", _TEXT), pa.scalar("", _TEXT))
    if pc.any(is_day := pc.ends_with(text, " 00:00:00")).as_py():
        return pc.if_else(is_day, pc.utf8_slice_codeunits(text, 0, 10), text)
    return text


def _spans_lines(text: pa.ChunkedArray) -> bool:
    cells = (bytes(chunk.buffers()[2] or b"") for chunk in text.chunks)
    return any(b"\n" in some or b"\r" in some for some in cells)
