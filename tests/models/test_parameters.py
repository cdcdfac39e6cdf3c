"""A file's parameters are judged as a fit would judge them."""

import math
import warnings

import numpy as np
import pytest

import tenalgos as ta
from tenalgos.io.models import container
from tenalgos.io.models.catalog import LAYOUTS
from tenalgos.io.models.parameters import check_parameters
from tests.models.samples import COUNTS, y
from tests.models.test_refusals import fixture, refused

VALUES = [None, -1, 0, 0.25, 2, "unheard of", math.nan]
# A fit does not always read these, or judges them by the table's columns or by other parameters.
LOOSE = """
    categorical_features ignore intercept_scaling label metric_params p radius random_state text
    verbose
"""


def passes(function):
    try:
        with warnings.catch_warnings(action="ignore"):
            function()
    except (ValueError, TypeError):
        return False
    return True


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_file_takes_the_parameters_that_a_fit_takes(name):
    kind, differences = LAYOUTS[name][0], []
    small = {k: 2 for k in ("n_clusters", "n_estimators") if k in kind().get_params()}
    for parameter in sorted(kind().get_params().keys() - {"backend", *LOOSE.split()}):
        for value in VALUES:
            given = {parameter: value}
            fits = passes(lambda given=given: kind(**small | given).fit(COUNTS > 1, y))
            if fits != passes(lambda given=given: check_parameters(name, given, given)):
                differences.append((parameter, value, "fits" if fits else "loads"))
    assert differences == []


@pytest.mark.parametrize(
    ("sample", "parameter", "value"),
    [
        ("knn", "n_neighbors", -3),
        ("knn", "weights", "nearest"),
        ("svc", "C", "high"),
        ("mixture", "random_state", 0.5),
        ("encoder", "categories", [1]),
        ("linear_svc", "tol", 10**400),
    ],
)
def test_an_invalid_parameter_is_refused_by_name(sample, parameter, value, path):
    model, arrays = container.read(fixture(sample))
    model["$model"]["parameters"][parameter] = value
    container.write(path, model, arrays)
    with refused(path, f"the parameter {parameter} is invalid"):
        ta.load(path)


@pytest.mark.parametrize("kind", [ta.GaussianNB, ta.KNeighborsRegressor, ta.C45Classifier])
def test_extended_floats_come_back_as_float64(kind, reloaded):
    model = kind().fit(COUNTS, y.astype(np.longdouble))
    np.testing.assert_array_equal(reloaded(model).predict(COUNTS), model.predict(COUNTS))
