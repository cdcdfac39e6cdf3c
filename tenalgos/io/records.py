"""Lines of ids, split by Arrow a block at a time.

Unlike a table's rows, they may differ in length, stand between comments or be aligned with
spaces, and their cells lose nothing of how they are written.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.core.backend import HostArray
from tenalgos.io.blocks import blocks, count_lines, integers_of, lines_of
from tenalgos.io.cells import tidy
from tenalgos.io.rows import Row, ragged
from tenalgos.io.text import SPACES, WELL_QUOTED, TextFile

COMMENT_MARKS = "#", "%"
PLAIN_COMMENT = r"^\s*[#%]([\s#%]|$)"  # unlike `#tag`, this is hardly an id

_ERROR_CELL = r"^#(N/A|[A-Z/0]+[!?])"  # a spreadsheet's, such as #REF!
_MOST_THREADS = 8  # one thread finds the lines, and keeps no more than these busy
_UNIT = "\x1f"  # ASCII's own separator, which text does not hold


class Records(NamedTuple):
    """Record i has the `cells[bounds[i]:bounds[i + 1]]`, and stands on `lines[i]`."""

    cells: pa.Array  # text, or int64 if all are plain digits
    bounds: HostArray
    lines: HostArray

    def rows(self) -> list[Row]:
        cells, spans = as_text(self.cells).to_pylist(), pairwise(self.bounds.tolist())
        return [Row(n, cells[a:b]) for n, (a, b) in zip(self.lines.tolist(), spans, strict=True)]

    def check_width(self, width: int) -> None:
        """Each must have this many cells, and beyond them only empty ones."""
        lengths = np.diff(self.bounds)
        is_wrong = lengths < width
        if (long := np.flatnonzero(lengths > width)).size:
            sizes = np.cumulative_sum(pc.binary_length(as_text(self.cells)), include_initial=True)
            is_wrong[long] = sizes[self.bounds[long + 1]] > sizes[self.bounds[long] + width]
        if is_wrong.any():
            raise ragged(self.rows()[is_wrong.argmax()], width)

    def columns(self, positions: Sequence[int]) -> pa.Array:
        """The cells at these positions, record by record, once the width is checked."""
        is_all = len(self.cells) == len(positions) * len(self.lines)
        if is_all and list(positions) == sorted(positions):
            return self.cells
        return self.cells.take((self.bounds[:-1, None] + np.array(positions, np.int32)).ravel())

    def refuse(self, is_wrong: pa.Array | HostArray, cells: pa.Array, fault: str) -> None:
        """Name the line of the first wrong one among some `columns`, and put it in `fault`."""
        if (wrong := np.flatnonzero(is_wrong)).size:
            line = self.lines[wrong[0] // (len(cells) // len(self.lines))]
            raise ValueError(f"line {line} {fault.format(str(cells[wrong[0]]))}")


@dataclass(frozen=True)
class RecordFile:
    file: TextFile
    sep: str
    comments: bool | None  # whether a line like `#tag` is one; None refuses it

    def map[T](self, convert: Callable[[Records], T], first_line: int) -> Iterator[T]:
        """Convert the blocks in threads, and yield them in order. Few are held at once."""
        n_threads = min(pa.cpu_count(), _MOST_THREADS)
        pending: deque[Future[T]] = deque()

        def work(block: bytes, start: int) -> T:
            return convert(self._split_block(block, start))

        with ThreadPoolExecutor(n_threads) as pool:
            for block in blocks(self.file, first_line):
                pending.append(pool.submit(work, block, first_line))
                first_line += count_lines(block)
                if len(pending) > 2 * n_threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def line_with(self, cell: str, first_line: int, positions: Sequence[int] | None) -> int:
        """The first that has this cell, at these positions or at any, alone or in a list."""
        pattern = rf"(^|,)[\s\[{{'\"]*{re.escape(cell)}[\s\]}}'\"]*(,|$)"

        def find(records: Records) -> HostArray:
            at = np.flatnonzero(pc.match_substring_regex(as_text(records.cells), pattern))
            rows = records.bounds.searchsorted(at, "right") - 1
            if positions is not None:
                rows = rows[np.isin(at - records.bounds[rows], positions)]
            return records.lines[rows]

        return next(int(lines[0]) for lines in self.map(find, first_line) if lines.size)

    def split(self, text: pa.Array, lines: HostArray) -> Records:
        """The cells of these lines, without comments and blank rows."""
        # A search of the block's bytes is nearly free, and spares most files most of the steps.
        raw = text.buffers()[2].to_pybytes()
        if self.sep == SPACES:
            text = pc.ascii_trim_whitespace(text)
        elif self.sep != "\t" and b'"' in raw:
            text, lines = self._joined(text, lines)
        is_skipped = pa.array(is_empty(pc.ascii_ltrim(text, f' \t"{self.sep}')))
        if self.comments is not False and any(mark.encode() in raw for mark in COMMENT_MARKS):
            is_skipped = pc.or_(is_skipped, self._find_comments(text, lines))
        if is_skipped.true_count:
            is_kept = pc.invert(is_skipped)
            text, lines = text.filter(is_kept), lines[np.asarray(is_kept)]
        if b'"' in raw:
            if _UNIT.encode() in raw:
                raise ValueError("this is not text; save it as CSV in UTF-8")
            lists = pc.split_pattern(self._unquoted(text, lines), _UNIT)
        elif self.sep == SPACES:
            lists = pc.ascii_split_whitespace(text)
        else:
            lists = pc.split_pattern(text, self.sep)
        cells = lists.values
        if not raw.isascii():  # Unicode's rules are slow, so each id meets them once
            distinct = cells.dictionary_encode()
            cells = tidy(distinct.dictionary).take(distinct.indices)
        elif self.sep != SPACES and any(space.encode() in raw for space in {*" \t"} - {self.sep}):
            cells = pc.ascii_trim_whitespace(cells)
        return Records(cells, lists.offsets.to_numpy(), lines)

    def _joined(self, text: pa.Array, lines: HostArray) -> tuple[pa.Array, HostArray]:
        """With a space for each line break within a quoted cell."""
        if not np.any(np.asarray(pc.count_substring(text, '"')) % 2):
            return text, lines
        parts = text.to_pylist()
        reader = csv.reader(parts, delimiter=self.sep, skipinitialspace=True, strict=True)
        bounds = [0]
        with suppress(csv.Error):  # `_unquoted` will name the line
            bounds.extend(reader.line_num for _ in reader)
        bounds.extend(range(bounds[-1] + 1, len(parts) + 1))
        joined = [" ".join(parts[start:stop]) for start, stop in pairwise(bounds)]
        return pa.array(joined, text.type), lines[bounds[:-1]]

    def _find_comments(self, text: pa.Array, lines: HostArray) -> pa.Array:
        is_marked = pc.and_not(
            pc.match_substring_regex(text, r"^\s*[#%]"), pc.match_substring_regex(text, _ERROR_CELL)
        )
        if self.comments is None and is_marked.true_count:
            is_plain = pc.match_substring_regex(text, PLAIN_COMMENT)
            if (place := pc.index(pc.and_not(is_marked, is_plain), True).as_py()) >= 0:
                raise ValueError(
                    f"line {lines[place]}, {text[place].as_py()!r:.40}, may be a comment or data; "
                    "choose with comments=True or False (--comments or --no-comments)"
                )
        return is_marked

    def _unquoted(self, text: pa.Array, lines: HostArray) -> pa.Array:
        """The lines with `_UNIT` between cells. Python's parser takes those that have quotes."""
        if self.sep == SPACES:
            text = pc.replace_substring(text, "\t", " ")
        is_quoted = pc.match_substring(text, '"')
        if self.sep == "\t":  # many such files know no quoting, and their quotes are text
            is_quoted = pc.and_(is_quoted, pc.match_substring_regex(text, WELL_QUOTED))
        quoted = pc.ascii_rtrim(text.filter(is_quoted), " ").to_pylist()
        reader = csv.reader(quoted, delimiter=self.sep, skipinitialspace=True, strict=True)
        joined: list[str] = []
        try:
            for cells in reader:
                if reader.line_num > len(joined) + 1:
                    raise csv.Error("it runs into the next line")
                joined.append(_UNIT.join(cells))
        except csv.Error as error:
            raise ValueError(
                f"line {lines[np.asarray(is_quoted)][len(joined)]} opens a quote that does not "
                f"close with its cell ({error}); close or remove it"
            ) from None
        if self.sep == SPACES:
            text = pc.replace_substring_regex(text, " +", " ")
        plain = pc.replace_substring(text, self.sep, _UNIT)
        return pc.replace_with_mask(plain, is_quoted, pa.array(joined, plain.type))

    def _split_block(self, block: bytes, first_line: int) -> Records:
        is_spaced = self.sep == SPACES
        if found := integers_of(block, " \t" if is_spaced else self.sep, may_run=is_spaced):
            cells, bounds = found[0], np.append(0, found[1])
            filled = np.flatnonzero(np.diff(bounds) > 0)
            return Records(cells, np.append(bounds.take(filled), len(cells)), first_line + filled)
        text = lines_of(block)
        return self.split(text, np.arange(first_line, first_line + len(text)))


def as_text(cells: pa.Array) -> pa.Array:
    return cells.cast(pa.string())


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type))


def is_empty(cells: pa.Array) -> HostArray:
    return (
        np.asarray(pc.binary_length(cells)) == 0 if is_text(cells) else np.zeros(len(cells), bool)
    )
