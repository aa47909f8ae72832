"""No range of labels, weights or hessians costs the ordinary rows their accuracy."""

import tracemalloc

import numpy as np
import pytest

import hornbeam as xgb
from hornbeam.tree import config, quantize
from hornbeam.tree.weights import RowWeights
from tests.support.batching import Batches

ROWS = 6_000


def table(rows=ROWS):
    """Column 0 marks a cell of ten rows. Column 3 holds codes of levels."""
    random = np.random.default_rng(0)
    X = random.integers(0, 40, (rows, 4)).astype(np.float32)
    X[:, 0] = np.arange(rows) < 10
    return X, np.sin(X[:, 1] / 6) + (X[:, 2] > 20) + (X[:, 3] % 3 == 0)


def one_tree(data, grad, hess, **params):
    params = {"learning_rate": 1, "base_score": 0, "max_depth": 4} | params
    return xgb.train(params, data, 1, obj=lambda *_: (grad, hess))


@pytest.fixture(params=[None, 2**34 - 1], ids=["few rows", "as if the most rows"])
def any_row_count(request, monkeypatch):
    """The largest cluster leaves the fewest bits for each row."""
    if request.param:
        of = RowWeights.of

        def inflated(*arguments):
            return RowWeights(**vars(of(*arguments)) | {"int_total": request.param})

        monkeypatch.setattr(RowWeights, "of", inflated)


GROWTH = [
    {},
    {"tree_method": "exact"},
    {"monotone_constraints": (0, 0, 1, 0), "min_child_samples": 2},
    {"feature_types": list("qqqc")},
    {"feature_types": list("qqqc"), "cat_shrinkage": 0.3},
]


@pytest.mark.parametrize("params", GROWTH, ids=str)
@pytest.mark.parametrize(("huge_grad", "huge_hess"), [(1e10, 1), (3e18, 1), (1e24, 1e12)])
def test_once_an_outlier_is_split_off_the_other_rows_get_their_own_tree(
    params, huge_grad, huge_hess, any_row_count
):
    X, y = table()
    params = params.copy()
    types = params.pop("feature_types", None)
    grad, hess = -y, np.ones(ROWS)
    grad[0], hess[0] = -huge_grad, huge_hess
    if huge_hess > 1:  # so that parting the whole cell gains the most
        grad[:10], hess[:10] = grad[0], hess[0]
    together = one_tree(xgb.DMatrix(X, feature_types=types), grad, hess, **params)
    apart = one_tree(xgb.DMatrix(X[10:], feature_types=types), grad[10:], hess[10:], **params, max_depth=3)
    others = xgb.DMatrix(X[10:], feature_types=types)
    assert np.ptp(apart.predict(others)) > 1
    np.testing.assert_allclose(together.predict(others), apart.predict(others), atol=1e-6)


@pytest.mark.parametrize("size", [2.0**33, 2.0**60, 2.0**120])
def test_outliers_that_cancel_leave_the_tree_as_it_was(size, any_row_count):
    X, y = table()
    X[1] = X[0]
    grad, hess = -y, np.ones(ROWS)
    grad[:2] = 0
    expected = one_tree(xgb.DMatrix(X), grad, hess).inplace_predict(X)
    grad[:2] = size, -size
    np.testing.assert_allclose(one_tree(xgb.DMatrix(X), grad, hess).inplace_predict(X), expected, atol=1e-6)


def test_a_small_group_keeps_its_own_scale():
    X, y = table(40_000)
    small = np.arange(len(y)) < 400
    X[:, 0] = small
    grad, hess = np.where(small, y, 1e9 + 1e6 * y), np.ones(len(y))
    together = one_tree(xgb.DMatrix(X), grad, hess)
    apart = one_tree(xgb.DMatrix(X[small]), grad[small], hess[small], max_depth=3)
    np.testing.assert_allclose(together.inplace_predict(X[small]), apart.inplace_predict(X[small]), atol=1e-6)


@pytest.mark.parametrize("spoilt", ["label", "weight"])
@pytest.mark.parametrize("params", [{}, {"subsample": 0.5, "sampling_method": "gradient_based"}], ids=str)
def test_ordinary_rows_are_fitted_as_well_as_by_xgboost(spoilt, params):
    oracle = pytest.importorskip("xgboost")
    X, y = table(300_000)
    labels, weights = y.copy(), np.ones(len(y))
    (labels if spoilt == "label" else weights)[0] = 9_999_999_999
    errors = []
    for library, own in ((xgb, params), (oracle, {})):
        booster = library.train(own | {"nthread": 1}, library.DMatrix(X, labels, weight=weights), 70)
        errors.append(np.median(np.abs(booster.inplace_predict(X[10:]) - y[10:])))
    assert errors[0] < max(1.5 * errors[1], 0.002)


def test_sampling_by_gradient_keeps_its_share_of_rows_beside_an_outlier():
    X, y = table()
    grad = -y - 2
    grad[0] = 1e19
    sampling = {"subsample": 0.5, "sampling_method": "gradient_based", "max_depth": 1}
    nodes = one_tree(xgb.DMatrix(X), grad, np.ones(ROWS), **sampling).trees_to_dataframe()
    assert nodes["Cover"][0] == pytest.approx(ROWS, rel=0.05)


WILD = [
    {},
    {"tree_method": "exact"},
    {"random_thresholds": True},
    {"multi_strategy": "multi_output_tree", "min_child_samples": 3},
]


def wild_labels():
    """Three outputs, which need from one tier to several."""
    X, y = table()
    labels = np.column_stack([y, y, y])
    labels[0, 1], labels[:3, 2] = 1e11, (1e16, -1e16, 1e7)
    return X, labels


@pytest.mark.parametrize("params", WILD, ids=str)
def test_outliers_leave_the_bits_the_same_everywhere(params, tmp_path):
    X, labels = wild_labels()
    params = params | {"base_score": 0}
    expected = xgb.train(params | {"nthread": 1}, xgb.DMatrix(X, labels), 4).save_raw()
    assert xgb.train(params | {"nthread": 3}, xgb.DMatrix(X, labels), 4).save_raw() == expected
    first = xgb.train(params, xgb.DMatrix(X, labels), 2).save_raw()
    assert xgb.train({}, xgb.DMatrix(X, labels), 2, xgb_model=first).save_raw() == expected
    if "tree_method" not in params:
        pages = xgb.ExtMemQuantileDMatrix(Batches([0, 1, 2500, ROWS], {"data": X, "label": labels}, tmp_path))
        assert xgb.train(params, pages, 4).save_raw() == expected


def test_an_output_does_not_feel_the_outliers_of_another():
    X, labels = wild_labels()
    together = xgb.train({"base_score": 0}, xgb.DMatrix(X, labels), 3).inplace_predict(X)
    alone = xgb.train({"base_score": 0}, xgb.DMatrix(X, labels[:, 0]), 3).inplace_predict(X)
    assert np.array_equal(together[:, 0], alone)


def test_remainders_equal_those_of_exact_arithmetic(rng):
    values = rng.normal(size=500) * 2.0 ** rng.integers(-80, 80, 500)
    for unit in (2.0**-40, 1.0, 2.0**30):
        expected = values - np.round(values / unit) * unit
        assert [quantize.remainder(value, unit) for value in values] == expected.tolist()


DEEP = [
    {},
    {"tree_method": "exact", "max_depth": 60},
    {"grow_policy": "lossguide", "max_leaves": 900, "colsample_bynode": 0.7},
    {"objective": "multi:softprob", "num_class": 5, "min_child_weight": 0, "nthread": 2},
]


@pytest.mark.parametrize("params", DEEP, ids=str)
def test_a_tree_that_outgrows_its_room_is_the_same_tree(params, rng, monkeypatch):
    data = xgb.DMatrix(rng.normal(size=(4_000, 3)), rng.integers(5, size=4_000))
    params = {"max_depth": 0, "reg_lambda": 0} | params
    roomy = xgb.train(params, data, 2)
    assert roomy.get_dump()[0].count("\n") > config.MIN_CAPACITY
    monkeypatch.setattr(config, "FIRST_CAPACITY", 1)
    assert xgb.train(params, data, 2).save_raw() == roomy.save_raw()


@pytest.mark.parametrize("strategy", ["multi_output_tree", "one_output_per_tree"])
def test_memory_follows_the_tree_and_not_its_limit(strategy, rng):
    X = rng.integers(2, size=(100_000, 1)).astype(np.float32)
    data = xgb.DMatrix(X, X * np.arange(20))
    peaks = []
    for depth in (2, 2, 0):  # the first compiles
        tracemalloc.start()
        xgb.train({"max_depth": depth, "multi_strategy": strategy, "nthread": 2}, data, 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 128 * 2**20
