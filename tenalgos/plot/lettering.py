"""Users' text in a picture: never markup, in a font that has its letters, and cut to its room."""

import textwrap
import warnings
from bisect import bisect_left
from contextlib import suppress
from functools import cache
from typing import Any, Self

from matplotlib import font_manager
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.textpath import text_to_path

from tenalgos.core.text import printable

SIZE = 9  # of letters, in points, like every length here
LINE = 1.4 * SIZE
_LONGEST = 400  # more characters than any label has room for


class Pen:
    """Prepares one picture's text, and warns once, on exit, of letters that no font has."""

    def __init__(self) -> None:
        default = FontProperties()
        self._families, self._fonts = [*default.get_family()], [get_font(findfont(default))]
        self._missing: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._missing:
            warnings.warn(
                f"No installed font has {''.join(sorted(self._missing)[:10])!r}, so the picture "
                "shows such characters as escapes. Install a font for their script, such as one "
                "of the Noto family.",
                stacklevel=3,
            )

    def style(self, size: float = SIZE) -> dict[str, Any]:
        """Matplotlib's options for any text that `fit` has returned so far."""
        return {"family": [*self._families], "size": size, "parse_math": False, "usetex": False}

    def width(self, text: str) -> float:
        """Of the longest line of a text from `fit`."""
        font = FontProperties(family=self._families, size=SIZE)
        measure = text_to_path.get_text_width_height_descent
        return max(measure(line, font, ismath=False)[0] for line in text.split("\n"))

    def fit(self, value: object, width: float, n_lines: int = 1) -> str:
        """Wrapped, and if need be without its middle, since names often differ only at an end."""
        text = "".join(map(self._drawable, printable(_shortened(str(value), _LONGEST))))
        if (whole := self.width(text)) <= width:
            return text
        columns = max(int(len(text) * width / whole), 1)

        def wrapped(length: int) -> str:
            short = _shortened(text, length)
            lines = textwrap.wrap(short, columns, break_on_hyphens=False)
            return "\n".join(lines) if n_lines > 1 else short

        def overflows(length: int) -> bool:
            lines = wrapped(length)
            return lines.count("\n") >= n_lines or (n_lines == 1 and self.width(lines) > width)

        while True:
            fitted = wrapped(bisect_left(range(1, len(text) + 1), True, key=overflows))
            if columns == 1 or self.width(fitted) <= width:
                return fitted
            columns -= 1  # some line has wider letters than most

    def _drawable(self, char: str) -> str:
        if any(font.get_char_index(ord(char)) for font in self._fonts):
            return char
        if (found := _font_with(char)) is None:
            self._missing.add(char)
            return ascii(char)[1:-1]
        self._families.append(found.name)
        self._fonts.append(get_font(found.fname))
        return char


def _shortened(text: str, length: int) -> str:
    return (
        text if len(text) <= length else f"{text[: length // 2]}…{text[len(text) - length // 2 :]}"
    )


@cache
def _font_with(char: str) -> font_manager.FontEntry | None:
    for entry in _installed():
        with suppress(OSError, RuntimeError):  # removed since Matplotlib listed it
            if get_font(entry.fname).get_char_index(ord(char)):
                return entry
    return None


@cache
def _installed() -> list[font_manager.FontEntry]:
    """A face of each font file, plainest first."""
    # Matplotlib lists the fonts once, at its first use, and so misses any installed since.
    for path in set(font_manager.findSystemFonts()) - {e.fname for e in fontManager.ttflist}:
        with suppress(OSError, RuntimeError):  # such as a font of bitmaps
            fontManager.addfont(path)
    faces = {entry.fname: entry for entry in reversed(fontManager.ttflist)}.values()
    return sorted(
        (face for face in faces if face.style == "normal" and "Last Resort" not in face.name),
        key=lambda face: (face.weight not in (400, "normal"), "Sans" not in face.name, face.name),
    )
