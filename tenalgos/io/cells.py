"""What the text of a cell means: nothing, a number, or itself."""

import re

import pyarrow as pa
import pyarrow.compute as pc

# "None" and "-" are left out: they are real categories too often.
MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]

# What may stand between thousands, by decimal mark. While the mark is unknown, nothing may.
_THOUSANDS = {".": "[, '\u2019]", ",": "[. '\u2019]"}
_MINUS = "\u2212"


def number_pattern(decimal: str | None) -> str:
    """Return the regular expression for a number, in the syntax that `re` and Arrow share."""
    mark, whole = f"[{decimal or '.'}]", "[0-9]+"
    if decimal:
        whole += f"|[1-9][0-9]{{0,2}}({_THOUSANDS[decimal]}[0-9]{{3}})+"
    finite = f"(({whole})({mark}[0-9]*)?|{mark}[0-9]+)([eE][+-]?[0-9]+)?"
    return f"^[-+{_MINUS}]?({finite}|(?i:inf|infinity))$"


NUMBER = {mark: re.compile(number_pattern(mark)) for mark in ".,"}
ANY_NUMBER = "|".join(map(number_pattern, NUMBER))

PADDED_FRACTION = r"^[0-9]+[.,][0-9]*[1-9]0+$"  # as a code, such as a version, 1.10 is not 1.1


def is_number(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in NUMBER.values())


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, *NUMBER):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")


def tidy(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Strip the spaces round cells, and give accented letters and spaces one spelling."""
    if pc.any(pc.starts_with(text, ' "')).as_py():  # after a space, parsers leave quotes alone
        text = pc.replace_substring_regex(text, r'^ "(.*)"\s*$', r"\1")
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return pc.ascii_trim_whitespace(text)
    text = pc.utf8_trim_whitespace(text)
    return pc.utf8_normalize(pc.replace_substring_regex(text, "[\u00a0\u202f]", " "), "NFC")


def parse_numbers(numbers: pa.ChunkedArray, decimal: str | None) -> pa.ChunkedArray:
    if decimal:
        numbers = pc.replace_substring_regex(numbers, _THOUSANDS[decimal], "")
    numbers = pc.replace_substring(pc.replace_substring(numbers, ",", "."), _MINUS, "-")
    try:
        return numbers.cast(pa.int64())
    except pa.ArrowInvalid:
        return numbers.cast(pa.float64())
