"""Whatever trains can be saved, loaded, pickled, dumped and explained."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam
from hornbeam.errors import HornbeamError
from hornbeam.model import files
from hornbeam.model.files import header, label_arrays
from hornbeam.model.links import LINKS, LOG
from hornbeam.objectives import OBJECTIVES


def assert_survives(booster, X):
    copies = [hornbeam.Booster(model_file=booster.save_raw(form)) for form in ("json", "ubj")]
    for each in (*copies, pickle.loads(pickle.dumps(booster))):
        assert_array_equal(each.inplace_predict(X), booster.inplace_predict(X))


def test_a_very_deep_tree():
    X = scipy.sparse.identity(12_000, np.float32, "csr")
    y = np.random.default_rng(0).normal(size=12_000)
    booster = hornbeam.train({"max_depth": 0, "reg_lambda": 0}, hornbeam.DMatrix(X, y), 1)
    assert len(booster.trees_to_dataframe()) > 2 * 10_000
    assert_survives(booster, X[::500])
    contributions = booster.predict(hornbeam.DMatrix(X[:2]), pred_contribs=True)
    assert_allclose(contributions.sum(axis=1), booster.inplace_predict(X[:2]), atol=1e-3)


def test_more_outputs_than_one_score_may_stand_for(X, monkeypatch):
    monkeypatch.setattr(header, "MAX_OUTPUTS", 2)
    assert_survives(hornbeam.train({}, hornbeam.DMatrix(X, X), 1), X)


def test_levels_that_are_not_utf8():
    X = pd.DataFrame({"file": pd.Series(["a\udcff", "b", "c"] * 5, dtype=object)})
    assert_survives(hornbeam.train({}, hornbeam.DMatrix(X, [0, 1, 5] * 5), 1), X)


@pytest.mark.parametrize(
    "labels",
    [np.array(["a", "long " * 9]), np.longdouble([2, 5]), np.array([1, 2], "datetime64[10s]")],
    ids=str,
)
def test_unusual_class_labels(labels, X, classes, monkeypatch):
    monkeypatch.setattr(label_arrays, "MAX_TEXT_CELLS", 10)
    model = hornbeam.XGBClassifier(n_estimators=1).fit(X, labels[classes % 2])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_a_weight_that_overflows_where_its_leaf_does_not(X):
    def loss(margins, data):
        return np.sign(X[:, 0]) * 1e10, np.full(len(X), 1e-32)

    params = {"reg_lambda": 0, "min_child_weight": 0, "learning_rate": 1e-30}
    assert_survives(hornbeam.train(params, hornbeam.DMatrix(X, X[:, 0]), 1, obj=loss), X)


def test_a_loss_that_is_added_as_the_manual_says(X, y, monkeypatch):
    class Added(OBJECTIVES["count:poisson"]):
        pass

    with monkeypatch.context() as patch:
        patch.setitem(OBJECTIVES, "count:added", Added)
        patch.setitem(LINKS, "count:added", LOG)
        params, data = {"objective": "count:added", "max_delta_step": 0.5}, hornbeam.DMatrix(X, abs(y))
        booster = hornbeam.train(params, data, 2)
        assert_survives(booster, X)
        raw = booster.save_raw()
        assert (
            hornbeam.train({}, data, 1, xgb_model=raw).save_raw()
            == hornbeam.train(params, data, 3).save_raw()
        )
        assert "no objective 'count:added'" in files.xgboost_obstacle(booster._model)
    with pytest.raises(HornbeamError, match="'count:added', which is not a known objective"):
        hornbeam.Booster(model_file=raw)
