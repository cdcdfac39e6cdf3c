"""Parameters and labels that no file holds as they are."""

import numpy as np
import pytest

import tenalgos as ta
from tenalgos.io.models import container
from tests.models.samples import COUNTS, y
from tests.models.test_refusals import fixture


@pytest.mark.parametrize(("parameter", "value"), [("n_neighbors", -3), ("weights", "nearest")])
def test_an_invalid_parameter_is_refused_by_the_method_that_uses_it(parameter, value, path):
    model, arrays = container.read(fixture("knn"))
    model["$model"]["parameters"][parameter] = value
    container.write(path, model, arrays)
    with pytest.raises(ValueError, match=parameter):
        ta.load(path).predict(None)


@pytest.mark.parametrize("kind", [ta.GaussianNB, ta.KNeighborsRegressor, ta.C45Classifier])
def test_extended_floats_come_back_as_float64(kind, reloaded):
    model = kind().fit(COUNTS, y.astype(np.longdouble))
    np.testing.assert_array_equal(reloaded(model).predict(COUNTS), model.predict(COUNTS))
