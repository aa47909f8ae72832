"""Wild labels, and distant groups of them, do not spoil the fit of the other rows."""

import numpy as np
import pytest

import hornbeam as xgb

ROWS = 3000


@pytest.fixture
def table(rng):
    X = rng.normal(size=(ROWS, 2)).astype(np.float32)
    return X, np.sin(X[:, 0], dtype=np.float64), 0.1 * rng.normal(size=ROWS)


@pytest.mark.parametrize(("wild", "count"), [(1e14, 1), (1e6, 60)])
@pytest.mark.parametrize(
    ("params", "above"),
    [
        ({"objective": "reg:absoluteerror"}, 0),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.8}, 0.084),
        ({"objective": "reg:pseudohubererror"}, 0),
    ],
)
def test_robust_losses_ignore_wild_labels(params, above, wild, count, table):
    X, signal, noise = table
    labels = np.where(np.arange(ROWS) < count, wild, signal + noise)
    predicted = xgb.train(params | {"max_depth": 3}, xgb.DMatrix(X, labels), 60).inplace_predict(X)
    assert np.median(abs(predicted - signal - above)) < 0.03


def test_a_wild_label_does_not_raise_the_least_gain(table):
    X, signal, _ = table
    X[:10, 1], labels = 100, 1e-8 * signal
    labels[:10] = 1
    predicted = xgb.train({"max_depth": 3}, xgb.DMatrix(X, labels), 100).inplace_predict(X)
    assert np.median(abs(1e8 * predicted - signal)) < 0.05


@pytest.mark.parametrize("extra", [{}, {"num_parallel_tree": 2}])
@pytest.mark.parametrize(
    ("params", "distance", "link"),
    [
        ({"objective": "reg:gamma"}, -9, np.exp),
        ({"objective": "reg:pseudohubererror"}, 8, np.asarray),
        ({"objective": "survival:aft", "aft_loss_distribution": "logistic"}, 7, np.exp),
    ],
)
def test_a_round_that_overshoots_is_grown_again(params, distance, link, extra, table):
    X, signal, noise = table
    X[:, 1] = X[:, 1] > 1.5
    margins = 0.3 * signal + distance * X[:, 1]
    labels, params = link(margins + noise), params | extra | {"max_depth": 3, "min_child_weight": 0}
    data = xgb.DMatrix(X, labels, label_lower_bound=labels, label_upper_bound=labels)
    booster = xgb.train(params, data, 60)
    assert "guarded_from" in booster._model.objective_state
    assert np.quantile(abs(booster.predict(data, output_margin=True) - margins), 0.97) < 0.1
    for rounds in (1, 3):
        resumed = xgb.train({}, data, 60 - rounds, xgb_model=booster[:rounds].save_raw())
        assert resumed.save_raw() == booster.save_raw()


def test_squared_log_error_recovers_from_passing_minus_one(table):
    X, _, noise = table
    is_low = X[:, 1] > 2.45
    labels = np.where(is_low, -0.9, 3 + noise)
    booster = xgb.train({"objective": "reg:squaredlogerror", "max_depth": 2}, xgb.DMatrix(X, labels), 60)
    assert "guarded_from" in booster._model.objective_state
    assert np.median(booster.inplace_predict(X)[is_low]) == pytest.approx(-0.9, abs=0.05)
