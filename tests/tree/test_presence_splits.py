"""A split of present from missing sends every present value to the present side."""

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam
from hornbeam import cuda
from tests.support.batching import Batches
from tests.support.devices import quick_simulator

ONE_STEP = {"learning_rate": 1, "reg_lambda": 0, "base_score": 0}
EXTREMES = np.array([-np.inf, -1e300, -3.4028235e38, -7, 0, 1.5, 4.1, 3.4028235e38, 1e300, np.inf])
WAYS = {
    "hist": {},
    "few bins": {"max_bin": 8},
    "approx": {"tree_method": "approx", "max_bin": 8},
    "exact": {"tree_method": "exact"},
    "exact left": {"tree_method": "exact", "default_direction": "left"},
    "exact right": {"tree_method": "exact", "default_direction": "right"},
    "rising": {"monotone_constraints": (1,)},
    "falling": {"monotone_constraints": (-1,)},
    "sampled": {"subsample": 0.5},
    "random": {"random_thresholds": True},
    "pages": {},
    "quantile": {},
    "gpu": {"device": "cuda"},
}


def train(way, X, y, monkeypatch, **params):
    if way == "gpu":
        monkeypatch.setattr(cuda, "_DEVICES", {0: quick_simulator()})
    if way == "pages":
        data = hornbeam.ExtMemQuantileDMatrix(Batches([0, 70, len(y)], {"data": X, "label": y}))
    else:
        data = (hornbeam.QuantileDMatrix if way == "quantile" else hornbeam.DMatrix)(X, y)
    booster = hornbeam.train(ONE_STEP | WAYS[way] | params, data, 1)
    booster.set_param("device", "cpu")
    return booster


def assert_predicts(booster, X, expected):
    assert_allclose(booster.inplace_predict(X), expected, atol=1e-6)
    assert_allclose(booster.inplace_predict(np.tile(X, (300, 1))), np.tile(expected, 300), atol=1e-6)
    for form in ("json", "ubj"):
        raw = booster.save_raw(form)
        assert_allclose(hornbeam.Booster(model_file=raw).inplace_predict(X), expected, atol=1e-6)
        assert_allclose(xgboost.Booster(model_file=raw).inplace_predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("largest", [2, np.inf])
@pytest.mark.parametrize("way", WAYS)
def test_at_the_root(way, largest, monkeypatch):
    X = np.concatenate([np.linspace(1, 2, 99), [largest], np.full(100, np.nan)])[:, None]
    booster = train(way, X, 10.0 * np.isnan(X[:, 0]), monkeypatch)
    assert_predicts(booster, np.append(EXTREMES, np.nan)[:, None], [0] * len(EXTREMES) + [10])


@pytest.mark.parametrize(
    "way", ["hist", "approx", "exact", "exact left", "exact right", "random", "pages", "gpu"]
)
def test_at_a_node_whose_rows_cover_part_of_the_range(way, monkeypatch):
    group = np.repeat([0.0, 1.0], 100)
    amount = np.concatenate([np.linspace(-50, 50, 100), np.linspace(1, 2, 50), np.full(50, np.nan)])
    y = 1000 * group + 10 * np.isnan(amount)
    booster = train(way, np.column_stack([group, amount]), y, monkeypatch)
    amounts = np.append(EXTREMES, np.nan)
    assert_predicts(booster, np.column_stack([np.ones(11), amounts]), [1000] * len(EXTREMES) + [1010])


@pytest.mark.parametrize(
    "params",
    [{}, {"max_leaves": 11}, {"tree_method": "exact"}, {"monotone_constraints": (1, -1, 0)}],
    ids=str,
)
def test_training_rows_get_xgboosts_predictions(params, rng):
    X = rng.normal(size=(2000, 3)).round(1).astype(np.float32)
    blank = rng.random(X.shape) < 0.3
    y = blank @ [5, -3, 2] + X[:, 2] * blank[:, 0] + 0.1 * rng.normal(size=len(X))
    X[blank] = np.nan
    params = params | {"max_depth": 4, "base_score": 0, "nthread": 1}
    data, history = hornbeam.DMatrix(X, y), {}
    ours = hornbeam.train(params, data, 3, evals=[(data, "train")], evals_result=history, verbose_eval=False)
    theirs = xgboost.train(params, xgboost.DMatrix(X, y), 3)
    assert "<-inf" in ours.get_dump()[0]
    assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-4)
    assert_array_equal(ours.predict(data), ours.inplace_predict(X))
