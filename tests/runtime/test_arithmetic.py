import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from hornbeam.model.links import mapped
from hornbeam.objectives.rows import narrow, widen
from hornbeam.runtime import compiled, elementary, sums

SMALL = np.geomspace(1e-300, 0.9, 1001)
WIDE = np.concatenate([np.linspace(-700, 700, 5001), SMALL, -SMALL])
POSITIVE = np.append(np.geomspace(1e-300, 1e300, 5001), 1 + np.linspace(-0.4, 0.5, 1001))


@pytest.mark.parametrize(
    ("function", "reference", "values"),
    [
        (elementary.exp, np.exp, WIDE),
        (elementary.expm1, np.expm1, WIDE),
        (elementary.sigmoid, special.expit, WIDE),
        (elementary.softplus, lambda values: np.logaddexp(0, values), WIDE),
        (elementary.log, np.log, POSITIVE),
        (elementary.log1p, np.log1p, np.append(POSITIVE, -SMALL)),
    ],
)
def test_functions_are_accurate_and_the_same_compiled_or_not(function, reference, values):
    assert_allclose(function(values), reference(values), rtol=1e-15)
    assert_array_equal(mapped(function, values), function(values))


def test_log_gamma():
    values = np.geomspace(1, 1e18, 1000)
    assert_allclose(elementary.log_gamma(values), special.gammaln(values), rtol=1e-14, atol=1e-11)


@compiled
def _short_functions(value):
    value = narrow(value)
    return widen(elementary.tanh32(value)) * widen(elementary.log1p32(elementary.exp32(-abs(value))))


def test_float32_functions():
    values = (
        np.append(np.linspace(-60, 60, 5001), np.geomspace(1e-9, 1, 500)).astype(np.float32).astype(float)
    )
    assert_allclose(
        mapped(_short_functions, values), np.tanh(values) * np.log1p(np.exp(-abs(values))), rtol=6e-7
    )


@pytest.mark.parametrize("scale", [5e-324, 1e-200, 1, 1e200])
def test_sums_are_accurate_in_any_order(scale):
    random = np.random.default_rng(0)
    values = random.normal(size=10_001) * random.lognormal(0, 20, 10_001) * scale
    orders = [values, np.sort(values), values[np.argsort(abs(values))], random.permutation(values)]
    assert len({sums.total(order) for order in orders}) == 1
    assert sums.total(values) == pytest.approx(math.fsum(values), rel=1e-15, abs=0)


def test_sums_keep_what_is_not_finite():
    assert sums.total(np.array([1, np.inf])) == np.inf
    assert math.isnan(sums.total(np.array([1, np.nan])))
    assert sums.total(np.empty(0)) == 0
