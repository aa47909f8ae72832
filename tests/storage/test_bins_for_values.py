"""Where bins stand in for values, the margins are true or there is an error that says what to do."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hornbeam as xgb
from hornbeam.binning.binned_matrix import Binned
from tests.support.batching import Batches

ROWS = 2000
GOING_ON = [{}, {"rate_drop": 0.5}, {"process_type": "update", "updater": "refresh"}]


def sample(seed):
    X = np.random.default_rng(seed).uniform(size=(ROWS, 1))
    return {"data": X, "label": np.sin(20 * X[:, 0])}


@pytest.fixture(scope="module")
def model():
    return xgb.train({}, xgb.QuantileDMatrix(**sample(0)), 5)


@pytest.mark.parametrize("params", GOING_ON)
def test_going_on_with_other_bins_is_refused(params, model):
    with pytest.raises(xgb.HornbeamError, match="use a DMatrix"):
        xgb.train(params, xgb.QuantileDMatrix(**sample(1)), 1, xgb_model=model)


def test_evaluating_on_other_bins_is_refused(model):
    with pytest.raises(xgb.HornbeamError, match="ref=dtrain"):
        model.eval(xgb.QuantileDMatrix(**sample(1)))


@pytest.mark.parametrize("params", GOING_ON)
@pytest.mark.parametrize("kind", ["same cuts", "ref", "no weight", "pages"])
def test_going_on_is_as_from_the_values(kind, params, model, tmp_path):
    fields = sample(0 if kind == "same cuts" else 1)
    if kind == "no weight":
        fields["weight"] = np.arange(ROWS) % 3
    if kind == "pages":
        bins = xgb.ExtMemQuantileDMatrix(Batches([0, 500, ROWS], fields, tmp_path))
    else:
        bins = xgb.QuantileDMatrix(**fields, ref=xgb.DMatrix(**sample(0)) if kind == "ref" else None)
    results = []
    for data in (bins, xgb.DMatrix(**fields)):
        booster = xgb.Booster(params, model_file=model.save_raw())
        for round in range(3):
            booster.update(data, round)
        results.append((booster.save_raw(), booster.eval(data), booster.predict(data).tolist()))
    assert results[0] == results[1]


def test_splits_beyond_all_the_values_divide_no_bin():
    steps = np.array([[-1.0], [5.0]] * 10)
    booster = xgb.train({}, xgb.DMatrix(steps, steps[:, 0]), 2)
    fields = sample(0)
    assert_array_equal(
        booster.predict(xgb.QuantileDMatrix(**fields)), booster.inplace_predict(fields["data"])
    )


def test_a_marker_that_was_binned_as_a_value_is_refused():
    fields = sample(0)
    fields["data"][0] = -999
    booster = xgb.train({"gamma": 1e9}, xgb.DMatrix(**fields, missing=-999), 1)
    with pytest.raises(xgb.HornbeamError, match="Make it with missing=-999"):
        xgb.train({}, xgb.QuantileDMatrix(**fields), 1, xgb_model=booster)


def test_each_tree_is_checked_against_pages_once(tmp_path, monkeypatch):
    checked, can_split_at = [], Binned.can_split_at

    def counting(bins, columns, thresholds):
        checked.append(len(thresholds))
        return can_split_at(bins, columns, thresholds)

    monkeypatch.setattr(Binned, "can_split_at", counting)
    pages = xgb.ExtMemQuantileDMatrix(Batches([0, ROWS], sample(0), tmp_path))
    xgb.train({"max_depth": 1}, xgb.DMatrix(**sample(0)), 6, evals=[(pages, "pages")], verbose_eval=False)
    assert sum(checked) == 6


def test_a_level_that_only_weightless_rows_have_is_kept_for_a_model_that_knows_it():
    frame = {"word": np.array(["ash", "elm", "oak"] * 20)}
    y = np.array([0.0, 5.0, 9.0] * 20)
    booster = xgb.train({}, xgb.DMatrix(frame, y), 3)
    data = xgb.QuantileDMatrix(frame, y, weight=y != 5)
    assert np.array_equal(booster.predict(data), booster.inplace_predict(frame))
