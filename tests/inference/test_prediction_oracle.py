"""Models that XGBoost trained must get XGBoost's predictions and explanations."""

import numpy as np
import pytest
import scipy.sparse
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam

MODELS = {
    "default": {},
    "deep": {"max_depth": 14, "min_child_weight": 0},
    "leafwise": {"max_depth": 0, "max_leaves": 200, "grow_policy": "lossguide"},
    "pruned": {"tree_method": "exact", "gamma": 8},
    "classes": {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "subsample": 0.8},
    "vector leaves": {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
    "dropout": {"rate_drop": 0.4},
    "categories": {},
    "sparse": {},
}


def data(name, rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 7))
    X[:, 5], X[:, 6] = rng.integers(3, size=rows), rng.integers(400, size=rows)
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 6]) + X[:, 5] + rng.normal(size=rows)
    X[rng.random(X.shape) < 0.15] = np.nan
    if name == "sparse":
        X = scipy.sparse.csr_matrix(np.nan_to_num(X))
    types = [*"qqqqqcc"] if name == "categories" else None
    return {"data": X, "label": np.digitize(y, [0, 2]), "feature_types": types}


@pytest.fixture(scope="module", params=MODELS)
def boosters(request):
    name = request.param
    theirs = xgboost.train({"nthread": 1, **MODELS[name]}, xgboost.DMatrix(**data(name, 2000, 0)), 8)
    return name, hornbeam.Booster(model_file=theirs.save_raw()), theirs


def both(boosters, rows, **options):
    name, ours, theirs = boosters
    given = data(name, rows, 1)
    return ours.predict(hornbeam.DMatrix(**given), **options), theirs.predict(
        xgboost.DMatrix(**given), **options
    )


@pytest.mark.parametrize("rows", [1, 50, 10_000])
def test_margins_and_leaves(boosters, rows):
    assert_allclose(*both(boosters, rows, output_margin=True), atol=1e-5)
    assert_allclose(*both(boosters, rows, iteration_range=(2, 5)), atol=1e-5)
    assert_array_equal(*both(boosters, rows, pred_leaf=True))


@pytest.mark.parametrize("kind", ["pred_contribs", "pred_interactions"])
@pytest.mark.parametrize("approximate", [False, True])
def test_explanations(boosters, kind, approximate):
    if approximate and boosters[0] == "vector leaves":
        pytest.skip("XGBoost has no approximation for vector leaves")
    assert_allclose(*both(boosters, 40, approx_contribs=approximate, **{kind: True}), atol=1e-4)


def test_shap_values_sum_to_the_margin(boosters):
    name, ours, _ = boosters
    matrix = hornbeam.DMatrix(**data(name, 200, 1))
    values, bias = hornbeam.interpret.shap_values(ours, matrix)
    assert_allclose(values.sum(axis=-1) + bias, ours.predict(matrix, output_margin=True), atol=1e-5)
