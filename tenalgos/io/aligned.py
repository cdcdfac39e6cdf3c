"""Text in columns of fixed width, whose cells may be blank or hold single spaces."""

import re
from itertools import zip_longest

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
        rows = (Row(n, [line[a:b].strip() for a, b in spans]) for n, line in lines.items())
        if len(spans) > 1:
            found = list(rows)
            if not any(_SEVERAL_CELLS.search(cell) for row in found[1:] for cell in row.cells):
                return found
        del lines[next(iter(lines))]  # a title may cover the gaps
    return None


def _spans(lines: list[str]) -> list[tuple[int, int]]:
    places = zip_longest(*lines, fillvalue=" ")
    marks = "".join(
        "H" if chars[0] != " " else " " if {*chars} == {" "} else "x" for chars in places
    )
    # A single gap beside a stretch with no heading lies within a cell, as in "Ann Lee".
    return [found.span() for found in re.finditer(r"(x+ (?=\S))*\S+( x+(?= {2}|$))?", marks)]
