"""Find what stands between the cells of a table, and whether its quotes mean anything."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import dropwhile, islice

import pyarrow.compute as pc

from tenalgos.io.blocks import blocks, lines_of
from tenalgos.io.cells import NUMBER, is_number
from tenalgos.io.text import SEPARATORS, SPACES, WELL_QUOTED, TextFile

_SNIFFED_LINES = 30
_SEPARATOR = re.compile(r"[\t;|]|(?<!\d),|,(?!\d)")  # a comma between digits may be in a number


def find_separator(file: TextFile) -> str:
    text = "".join(islice((line for line in file.lines() if line.strip()), _SNIFFED_LINES))
    if "\0" in text[:2]:
        raise ValueError("this is not text; save it as CSV in UTF-8, or name its encoding")
    # The sniffer is misled by quoted text and by apostrophes, so it sees neither.
    lines = re.sub('"[^"]*"|\'', "x", text).splitlines()
    separated = [line for line in lines if any(sep in line for sep in SEPARATORS)]
    if lines[1:] and lines[0] not in separated and all(map(NUMBER[","].match, lines[1:])):
        if any(re.fullmatch(r"\S+,\S+", line) for line in separated):
            raise ValueError(
                f"{separated[0]!r} may be two cells or one number; set sep to ',' or else to ';'"
            )
        if len(lines[0].split()) == 1:  # so spaces stand between thousands
            return ";"
    if lines and _are_spaced(lines):
        return SPACES
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    for start in range(len(separated)):  # titles fit no separator, so drop them one by one
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(separated[start:]), SEPARATORS).delimiter
    return ","


def has_bare_quotes(file: TextFile) -> bool:
    """Many files with tabs know no quoting. Each line is then a row, whatever quotes it holds."""
    quoted = (lines_of(block) for block in blocks(file, 1) if b'"' in block)
    if all(pc.all(pc.match_substring_regex(text, WELL_QUOTED)).as_py() for text in quoted):
        return False
    tabs = (line.count("\t") for line in file.lines() if line.strip())
    return len({*dropwhile(lambda count: count == 0, tabs)}) == 1


def _are_spaced(lines: list[str]) -> bool:
    """Whether spaces part the cells, and do not just stand within them."""
    body = lines[len(lines) // 2 :]
    commas = {line.count(",") for line in body}
    is_comma_header = len(commas) == 1 and any(
        _SEPARATOR.search(line) and line.count(",") in commas - {0} for line in lines
    )
    if is_comma_header or 2 * sum(bool(_SEPARATOR.search(line)) for line in body) >= len(body):
        return False
    if 2 * sum("  " in line.strip() for line in lines) >= len(lines):
        return True
    words = [line.split() for line in body]
    width, count = Counter(map(len, words)).most_common(1)[0]
    if width < 2:
        return False
    columns = zip(*(cells for cells in words if len(cells) == width), strict=True)
    numeric = [all(map(is_number, cells)) for cells in columns]
    is_even = 2 * count > len(body)
    is_one_name = " " not in lines[0].strip() and any(map(is_number, "".join(lines[1:2]).split()))
    return all(numeric) or (any(numeric) and is_even and not is_one_name)
