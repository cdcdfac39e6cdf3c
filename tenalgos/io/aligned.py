"""Text in columns of fixed width, whose cells may be blank or hold single spaces."""

import re
from itertools import zip_longest

from tenalgos.io.cells import is_word
from tenalgos.io.rows import MOST_TITLES, Row
from tenalgos.io.text import TextFile

_SEVERAL_CELLS = re.compile(r"  |(^| )[-+]?[\d.,]+ [-+]?[\d.,]+( |$)")


def aligned_rows(file: TextFile) -> list[Row] | None:
    """Cut the lines where all of them are blank. None if that does not part the cells."""
    lines = {n: line.rstrip() for n, line in enumerate(file.lines(), 1) if line.strip()}
    if not any("  " in line for line in lines.values()):
        return None
    for _ in range(min(MOST_TITLES, len(lines) - 1)):
        spans = _spans(list(lines.values()))
        rows = [Row(n, [line[a:b].strip() for a, b in spans]) for n, line in lines.items()]
        cells = (cell for row in rows[1:] for cell in row.cells)
        if len(spans) > 1 and not any(map(_SEVERAL_CELLS.search, cells)):
            return rows
        if "  " in lines.pop(rows[0].line).strip():  # else it may be a title that covers the gaps
            break
    return None


def _spans(lines: list[str]) -> list[tuple[int, int]]:
    places = zip_longest(*lines, fillvalue=" ")
    marks = "".join(" " if {*chars} == {" "} else "x" for chars in places)
    spans: list[tuple[int, int]] = []
    was_part = False
    for start, stop in (found.span() for found in re.finditer("x+", marks)):
        # Words with no heading, or a heading with no cells, are part of a column one space away.
        heading, *cells = (line[start:stop].strip() for line in lines)
        is_part = not any(cells) or (not heading and any(map(is_word, cells)))
        is_last = marks[stop + 1 : stop + 2] != "x"
        if spans and spans[-1][1] + 1 == start and (was_part or (is_part and is_last)):
            start, is_part = spans.pop()[0], is_part and was_part
        spans.append((start, stop))
        was_part = is_part
    return spans
