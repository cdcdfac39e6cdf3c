"""A text file in blocks of whole lines, and two ways to take a block apart."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.core.backend import HostArray
from tenalgos.io.text import TextFile

_BLOCK_CHARACTERS = 1 << 19
_LF, _ZERO = b"\n0"


def blocks(file: TextFile, first_line: int) -> Iterator[bytes]:
    """In UTF-8, from the given line on. Every line ends in LF."""
    with file.text(newline=None) as stream:
        deque(islice(stream, first_line - 1), maxlen=0)
        rest = b""
        while more := (stream.read(_BLOCK_CHARACTERS) + stream.readline()).encode():
            text = rest + more if more.endswith(b"\n") else rest + more + b"\n"
            cut = _outside_quotes(text) if b'"' in text else len(text)
            rest = text[cut:]
            yield text[:cut]
        if rest:
            yield rest


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == _LF))


def lines_of(block: bytes) -> pa.Array:
    """Without their ends."""
    lines = _pieces(block, np.flatnonzero(np.frombuffer(block, np.uint8) == _LF) + 1)
    return pc.ascii_rtrim(lines, "\n")


def integers_of(block: bytes, gaps: str, may_run: bool) -> tuple[pa.Array, HostArray] | None:
    """The cells and how many come up to each line's end, if all are plainly written digits.

    This is several times quicker than splitting text. `gaps` are the characters between cells.
    Unless they `may_run`, each ends a cell, and an empty cell is no integer.
    """
    if not block[:64].translate(None, f"{gaps}\n".encode()).isdigit():
        return None
    data = np.frombuffer(block, np.uint8)
    is_digit = data - np.uint8(_ZERO) <= 9
    stops = np.flatnonzero(~is_digit).astype(np.int32)
    marks, lengths = data.take(stops), np.diff(stops, prepend=np.int32(-1)) - 1
    is_filled = lengths > 0
    is_gap = np.logical_or.reduce([marks == gap for gap in gaps.encode()])
    is_end = marks == _LF
    if not (is_gap | is_end).all():
        return None
    if not may_run and (np.any(is_gap > is_filled) or np.any(is_gap[:-1] > is_filled[1:])):
        return None
    if np.any((data.take(stops - lengths) == _ZERO) & (lengths > 1)):
        return None
    ends: HostArray = np.flatnonzero(is_end) + 1
    if not is_filled.all():
        stops, ends = stops.compress(is_filled), is_filled.cumsum(dtype=np.int32).take(ends - 1)
    # Each gap becomes a leading zero of the next number, so that nothing need be moved.
    zeroed = data * is_digit | _ZERO
    try:
        return _pieces(zeroed, stops).cast(pa.int64()), ends
    except pa.ArrowInvalid:  # too large
        return None


def _outside_quotes(text: bytes) -> int:
    """The last line end before which the quotes pair up, if there is one."""
    at, n_quotes = len(text), text.count(b'"')
    while n_quotes % 2:
        start = text.rfind(b"\n", 0, text.rfind(b'"', 0, at)) + 1
        at, n_quotes = start, n_quotes - text.count(b'"', start, at)
    return at or len(text)


def _pieces(data: bytes | HostArray, stops: HostArray) -> pa.Array:
    offsets = np.concatenate([[0], stops], dtype=np.int32)
    return pa.StringArray.from_buffers(len(stops), pa.py_buffer(offsets), pa.py_buffer(data))
