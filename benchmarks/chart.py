"""Draw the README's table of speeds as docs/speed.svg."""

import math
import re
from html import escape
from pathlib import Path

ROOT = Path(__file__).parents[1]
README, CHART = ROOT / "README.md", ROOT / "docs/speed.svg"
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 390, 715, 34, 22
_TICKS = 1, 2, 5, 10, 20, 50, 100, 200, 500
# Mid tones on no background, so that one picture suits light and dark pages.
_INK, _BAR = "#737d89", "#2f81f7"


def headline() -> list[tuple[str, float, float]]:
    """The work, seconds and ratio of each row of the table."""
    rows = re.findall(r"^\| (.+) \| ([\d.]+) \| ([\d.]+) \|$", README.read_text("utf-8"), re.M)
    return [(work, float(seconds), float(ratio)) for work, seconds, ratio in rows]


def draw(ratios: dict[str, float]) -> str:
    """Bars from 1, on a logarithmic axis."""
    highest, bottom = max(ratios.values()), _TOP + _ROW * len(ratios)

    def x_of(ratio: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * math.log(ratio, highest))

    parts = [_text(_RIGHT, 18, "end", "Times as fast as the fastest peer (log scale)")]
    for tick in (tick for tick in _TICKS if tick <= highest):
        parts.append(f'<path d="M{x_of(tick)} {_TOP}V{bottom}" stroke="{_INK}" opacity=".25"/>')
        parts.append(_text(x_of(tick), bottom + 16, "middle", str(tick)))
    for row, (work, ratio) in enumerate(ratios.items()):
        y, end = _TOP + _ROW * row + 4, x_of(ratio)
        parts.append(_text(_LEFT - 8, y + 12, "end", work))
        parts.append(f'<rect x="{_LEFT}" y="{y}" width="{end - _LEFT}" height="14" fill="{_BAR}"/>')
        parts.append(_text(end + 5, y + 12, "start", str(ratio)))
    height = bottom + 24
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" fill="{_INK}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" font-weight="bold">'
    )
    return "\n".join([start, *parts, "</svg>\n"])


def _text(x: int, y: int, anchor: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


if __name__ == "__main__":
    CHART.write_text(draw({work: ratio for work, _, ratio in headline()}), "utf-8")
