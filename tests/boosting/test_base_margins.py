"""Where base margins miss the labels' level, a constant is fitted first and kept in the first leaves."""

import pickle

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import hornbeam as xgb
from tests.support.batching import Batches

ROWS = 3000
POISSON = {"objective": "count:poisson", "learning_rate": 0.05, "max_depth": 3}


def claims(rng, rate=0.1, spread=0.5):
    X = rng.normal(size=(ROWS, 3)).astype(np.float32)
    offset = rng.normal(0, spread, ROWS).astype(np.float32)
    return {"data": X, "label": rng.poisson(rate * np.exp(offset + 0.3 * X[:, 0])), "base_margin": offset}


def shift_of(booster):
    return booster._model.shift


@pytest.mark.parametrize(("rate", "spread"), [(0.1, 0.5), (0.3, 2), (3, 2), (500, 0)])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"objective": "reg:tweedie"},
        {"num_parallel_tree": 3, "subsample": 0.9},
        {"rate_drop": 0.5, "one_drop": True},
        {"tree_method": "exact"},
    ],
)
def test_the_total_is_right_from_the_first_rounds(params, rate, spread, rng):
    fields = claims(rng, rate, spread)
    data = xgb.DMatrix(**fields)
    predicted = xgb.train(POISSON | params, data, 10).predict(data)
    assert predicted.sum() == pytest.approx(fields["label"].sum(), rel=0.08)


@pytest.mark.parametrize(
    ("params", "draw", "expected"),
    [
        ({"objective": "reg:squarederror"}, lambda rng, m: rng.normal(m + 500), [500]),
        ({"objective": "reg:absoluteerror"}, lambda rng, m: rng.normal(m + 500), [500]),
        ({"objective": "reg:pseudohubererror"}, lambda rng, m: rng.normal(m + 500), [500]),
        (
            {"objective": "reg:quantileerror", "quantile_alpha": [0.16, 0.84]},
            lambda rng, m: rng.normal(m + 500),
            [499, 501],
        ),
        (
            {"objective": "reg:expectileerror", "expectile_alpha": 0.9},
            lambda rng, m: rng.normal(m + 500),
            [500.86],
        ),
        ({"objective": "reg:gamma"}, lambda rng, m: rng.exponential(np.exp(m + 7)), [7]),
        ({"objective": "survival:aft"}, lambda rng, m: rng.lognormal(m + 7), [7]),
        ({"objective": "binary:logistic"}, lambda rng, m: rng.random(ROWS) < expit(m - 2), [-2]),
        ({}, lambda rng, m: rng.normal(m[:, None] + [9, 0]), [9, 0]),
        ({"multi_strategy": "multi_output_tree"}, lambda rng, m: rng.normal(m[:, None] + [9, -9]), [9, -9]),
        (
            {"objective": "multi:softprob", "num_class": 3},
            lambda rng, m: np.argmax(rng.gumbel([1, 0, -1], size=(ROWS, 3)), axis=1),
            [1, 0, -1],
        ),
    ],
)
def test_each_loss_finds_its_constant_and_xgboost_reads_it(params, draw, expected, rng):
    X, offset = rng.normal(size=(ROWS, 2)).astype(np.float32), rng.normal(size=ROWS).astype(np.float32)
    labels, margins = draw(rng, offset), np.tile(offset[:, None], len(expected))
    is_survival = params.get("objective") == "survival:aft"
    targets = {"label_lower_bound": labels, "label_upper_bound": labels} if is_survival else {"label": labels}
    data = xgb.DMatrix(X, base_margin=margins, **targets)
    booster = xgb.train(params | {"learning_rate": 0.01, "max_depth": 2}, data, 2)
    ours = booster.predict(data, output_margin=True, strict_shape=True)
    assert_allclose((ours - margins).mean(axis=0), expected, atol=0.15)
    theirs = booster.to_xgboost().predict(
        xgboost.DMatrix(X, base_margin=margins), output_margin=True, strict_shape=True
    )
    assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
    shap = booster.predict(data, pred_contribs=True, strict_shape=True)
    assert_allclose(shap.sum(axis=-1), ours, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("params", [{}, {"rate_drop": 0.5}, {"num_parallel_tree": 2, "subsample": 0.5}])
def test_pages_bins_and_resuming_give_the_same_bits(params, rng, tmp_path, monkeypatch):
    monkeypatch.setattr("hornbeam.binning.binned_pages.PAGE_CELLS", 2000)
    fields, params = claims(rng), POISSON | params
    data, history = xgb.DMatrix(**fields), {}
    whole = xgb.train(params, data, 6, evals=[(data, "train")], evals_result=history, verbose_eval=False)
    assert float(whole.eval(data).split(":")[1]) == history["train"]["poisson-nloglik"][-1]
    pages = xgb.ExtMemQuantileDMatrix(Batches([0, 700, ROWS], fields, tmp_path))
    for other in (pages, xgb.QuantileDMatrix(**fields)):
        assert xgb.train(params, other, 6).save_raw() == whole.save_raw()
    first = xgb.train(params, data, 1)
    for saved in (first.save_raw("json"), pickle.loads(pickle.dumps(first))):
        assert xgb.train({}, data, 5, xgb_model=saved).save_raw() == whole.save_raw()
    assert shift_of(whole[:2]) is not None
    assert shift_of(whole[1:]) is None


def test_monotone_constraints_hold(rng):
    booster = xgb.train(POISSON | {"monotone_constraints": (0, 1, 0)}, xgb.DMatrix(**claims(rng)), 10)
    grid = np.zeros((50, 3))
    grid[:, 1] = np.linspace(-3, 3, 50)
    assert (np.diff(booster.inplace_predict(grid)) >= 0).all()


def test_without_a_base_margin_a_row_has_a_typical_one(rng):
    fields = claims(rng)
    booster = xgb.train(POISSON, xgb.DMatrix(**fields), 5)
    typical = np.full(ROWS, fields["base_margin"].mean(dtype=np.float64))
    X = fields["data"]
    assert_allclose(booster.inplace_predict(X), booster.inplace_predict(X, base_margin=typical))


@pytest.mark.parametrize(
    ("update", "tolerance"),
    [
        ({"updater": "refresh"}, 1e-5),
        ({"updater": "refresh", "refresh_leaf": False}, 0),
        ({"updater": "prune", "max_depth": 2}, 0.3),
        ({"updater": "refresh,prune", "gamma": 1e9}, 0.3),
    ],
)
def test_updaters_keep_the_shift(update, tolerance, rng):
    data = xgb.DMatrix(**claims(rng))
    booster = xgb.train(POISSON, data, 2)
    updated = xgb.train({"process_type": "update"} | update, data, 2, xgb_model=booster)
    assert_allclose(updated.predict(data), booster.predict(data), rtol=tolerance)


@pytest.mark.parametrize("rounds", [1, 4, 20])
@pytest.mark.parametrize(
    ("params", "draw"),
    [
        ({}, lambda rng, x: rng.normal(100 + 10 * x)),
        ({"base_score": 0.5}, lambda rng, x: rng.normal(100 + x)),
        ({"objective": "binary:logistic"}, lambda rng, x: x > 1),
        ({"objective": "binary:logistic", "scale_pos_weight": 3}, lambda rng, x: rng.normal(x) > 2.5),
        ({"objective": "count:poisson"}, lambda rng, x: rng.poisson(np.exp(2 * x))),
        ({"objective": "reg:tweedie"}, lambda rng, x: rng.poisson(np.exp(2 * x))),
        ({"objective": "multi:softprob", "num_class": 3}, lambda rng, x: np.digitize(x, [0.5, 1.5])),
    ],
)
def test_another_models_margins_are_boosted_on_as_they_are(params, draw, rounds, rng):
    X = rng.normal(size=(ROWS, 2))
    data = xgb.DMatrix(X, draw(rng, X[:, 0]))
    data.set_base_margin(xgb.train(params, data, rounds).predict(data, output_margin=True))
    assert shift_of(xgb.train(params, data, 1)) is None


@pytest.mark.parametrize("params", [{"boost_from_average": False}, {"base_score": 1}])
def test_no_constant_is_fitted_where_no_intercept_would_be(params, rng):
    assert shift_of(xgb.train(POISSON | params, xgb.DMatrix(**claims(rng)), 1)) is None


def test_rows_of_no_weight_do_not_count(rng):
    fields = claims(rng)
    fields["base_margin"][0] = 1000
    weighted = xgb.DMatrix(**fields, weight=np.arange(ROWS) > 0)
    dropped = xgb.DMatrix(**{name: values[1:] for name, values in fields.items()})
    assert_array_equal(shift_of(xgb.train(POISSON, weighted, 1)), shift_of(xgb.train(POISSON, dropped, 1)))
