"""A text file in blocks of whole lines, and two ways to take a block apart."""

import codecs
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.core.backend import HostArray
from tenalgos.io.text import TextFile

_BLOCK_BYTES = 1 << 19
_LF, _ZERO = b"\n0"


def blocks(file: TextFile, first_line: int) -> Iterator[bytes]:
    """In UTF-8, from the given line on. Every line ends in LF or CRLF."""
    lines_to_skip, rest = first_line - 1, b""
    with file.open() as raw:
        is_utf8 = file.encoding.startswith("utf-8")
        stream = raw if is_utf8 else pa.transcoding_input_stream(raw, file.encoding, "utf-8")
        more = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8) or stream.read(1)
        while more:
            text, more = rest + more, stream.read(max(_BLOCK_BYTES, len(rest)))
            # A last CR waits, because its LF may follow.
            cut = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1 if more else len(text)
            if more and b'"' in text:
                cut = _outside_quotes(text, cut)
            block, rest = text[:cut], text[cut:]
            if b"\r" in block and _has_bare_returns(block):
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if lines_to_skip:
                *skipped, block = block.split(b"\n", lines_to_skip)
                lines_to_skip -= len(skipped)
            if block:
                yield block if block.endswith(b"\n") else block + b"\n"


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == _LF))


def lines_of(block: bytes) -> pa.Array:
    """Without their ends."""
    lines = _pieces(block, np.flatnonzero(np.frombuffer(block, np.uint8) == _LF) + 1)
    if not block.isascii():
        block.decode()  # Arrow takes it on trust
    return pc.ascii_rtrim(lines, "\r\n")


def integers_of(block: bytes, gaps: str, may_run: bool) -> tuple[pa.Array, HostArray] | None:
    """The cells and how many come up to each line's end, if all are plainly written digits.

    This is several times quicker than splitting text. `gaps` are the characters between cells.
    Unless they `may_run`, each ends a cell, and an empty cell is no integer.
    """
    if not block[:64].translate(None, f"{gaps}\r\n".encode()).isdigit():
        return None
    data = np.frombuffer(block, np.uint8)
    is_digit = data - np.uint8(_ZERO) <= 9
    stops = np.flatnonzero(~is_digit).astype(np.int32)
    marks, lengths = data.take(stops), np.diff(stops, prepend=np.int32(-1)) - 1
    is_filled = lengths > 0
    is_gap = np.logical_or.reduce([marks == gap for gap in gaps.encode()])
    is_end = marks == _LF
    if not (is_gap | is_end | (marks == ord("\r"))).all():
        return None
    if not may_run and (np.any(is_gap > is_filled) or np.any(is_gap[:-1] > is_filled[1:])):
        return None
    if np.any((data.take(stops - lengths) == _ZERO) & (lengths > 1)):
        return None
    ends = np.flatnonzero(is_end) + 1
    if not is_filled.all():
        stops, ends = stops.compress(is_filled), is_filled.cumsum(dtype=np.int32).take(ends - 1)
    # Each gap becomes a leading zero of the next number, so that nothing need be moved.
    zeroed = data * is_digit | _ZERO
    try:
        return _pieces(zeroed, stops).cast(pa.int64()), ends
    except pa.ArrowInvalid:  # too large
        return None


def _outside_quotes(text: bytes, cut: int) -> int:
    """The last line end up to `cut` before which the quotes pair up, if there is one."""
    at, n_quotes = cut, text.count(b'"', 0, cut)
    while n_quotes % 2:
        start = text.rfind(b"\n", 0, text.rfind(b'"', 0, at)) + 1
        at, n_quotes = start, n_quotes - text.count(b'"', start, at)
    return at or cut


def _pieces(data: bytes | HostArray, stops: HostArray) -> pa.Array:
    offsets = np.concatenate([[0], stops], dtype=np.int32)
    return pa.StringArray.from_buffers(len(stops), pa.py_buffer(offsets), pa.py_buffer(data))


def _has_bare_returns(block: bytes) -> bool:
    data = np.frombuffer(block, np.uint8)
    return block.endswith(b"\r") or bool(np.any((data[:-1] == ord("\r")) & (data[1:] != _LF)))
