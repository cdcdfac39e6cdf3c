"""The lines of an ARFF file, with comments dropped and quoted text masked.

ARFF mixes both kinds of quote and escapes with backslashes, which neither SciPy nor Arrow follows.
So they see each quoted text as one plain word: `%`, which can start no other word, then hex digits.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from tenalgos.io.text import TextFile

_QUOTED_OR_COMMENT = re.compile(
    r"""(?<![^\s,{}])(?:(['"])(?:((?:\\.|(?!\1)[^\\])*)\1(?![^\s,{}]))?|%.*)"""
)
_MASK = re.compile(r"(?<![^\s{}])%([0-9a-f]*)")
_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", **{f"\\{char}": char for char in "\\'\"%"}}


def masked_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that holds more than a comment."""
    for number, line in enumerate(file.lines(), 1):
        line = unicodedata.normalize("NFC", line)
        if "'" in line or '"' in line or "%" in line:
            try:
                line = _QUOTED_OR_COMMENT.sub(lambda found: _mask(*found.groups()), line)
            except ValueError as error:
                raise ValueError(f"line {number} {error}") from None
        if line := line.strip():
            yield number, line


def unmask(word: str) -> str:
    return _MASK.sub(lambda found: bytes.fromhex(found[1]).decode(), word)


@lru_cache(maxsize=1024)  # nominal values repeat
def _mask(quote: str | None, text: str | None) -> str:
    if quote is None:  # a comment
        return ""
    if text is None:
        raise ValueError(
            f"opens a quote that does not close with its value; close it, or write \\{quote} inside"
        )
    text = re.sub(r"\\.", lambda found: _ESCAPES.get(found[0], found[0]), text)
    return f"%{text.encode().hex()}"
