"""The files of every release open, whole, in this one."""

import json

import pytest
from sklearn.base import BaseEstimator

import tenalgos as ta
from tenalgos.io.models.catalog import LAYOUTS
from tenalgos.io.models.container import VERSION
from tests.models.samples import FIXTURES, SAMPLES, attributes, fitted, seen_of

FILES = sorted(FIXTURES.glob("v*/*.safetensors"))


def assert_has(found, expected, place):
    """A later release may have more attributes, and round otherwise."""
    if isinstance(expected, dict):
        for key, item in expected.items():
            assert key in found, f"{place} has lost {key}"
            assert_has(found[key], item, f"{place}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_has(*pair, f"{place}[{at}]")
    else:
        assert type(found) is type(expected), place
        is_float = isinstance(expected, float)
        assert found == (pytest.approx(expected, 1e-5, 1e-6) if is_float else expected), place


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_file_gives_what_its_model_gave(path):
    model, expected = ta.load(path), json.loads(path.with_suffix(".json").read_text())
    assert_has(seen_of(model, SAMPLES[path.stem][1]), expected, path.stem)
    assert attributes(model).keys() == attributes(fitted(path.stem)).keys()


def test_the_docs_name_every_field():
    page = (FIXTURES.parents[1] / "docs" / "model_files.md").read_text("utf-8")
    names = {name for title, (_, layout) in LAYOUTS.items() for name in (title, *layout.fields)}
    assert {name for name in names if f"`{name}`" not in page} == set()


def test_every_public_estimator_has_a_fixture():
    current = [path for path in FILES if path.parent.name == f"v{VERSION}"]
    public = (getattr(ta, name) for name in ta.__all__)
    estimators = {it for it in public if isinstance(it, type) and issubclass(it, BaseEstimator)}
    assert {path.stem for path in current} == set(SAMPLES), "run python -m tests.models.samples"
    assert estimators <= {type(ta.load(path)) for path in current}
