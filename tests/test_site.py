"""The site that `make docs` has built."""

import re
from pathlib import Path

import pytest

import tenalgos as ta

pytestmark = pytest.mark.site

SITE = Path(__file__).parents[1] / "site"
# Any element but a plain link that names another host, and the same in a style sheet
FETCH = (
    r"""<(?!a\s)\w+[^>]*\s(?:src|href|data)=["']?(?:\w+:)?//|(?:url\(|@import)["' ]*(?:\w+:)?//"""
)


def test_no_page_loads_anything_from_another_host():
    files = [*SITE.rglob("*.html"), *SITE.rglob("*.css")]
    assert SITE / "index.html" in files
    assert [path for path in files if re.search(FETCH, path.read_text("utf-8"))] == []


def test_the_reference_has_every_public_name():
    page = (SITE / "api/index.html").read_text("utf-8")
    names = [*ta.__all__, *(f"plot.{name}" for name in ta.plot.__all__)]
    assert [name for name in names if f'id="tenalgos.{name}"' not in page] == []
    assert "<blockquote>" not in page  # which is what an example's ">>>" becomes in Markdown
