"""The rules of docs/data.md hold through training, evaluation, saving and prediction."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam as xgb
from hornbeam.errors import HornbeamError

EXACT_FIT = {"n_estimators": 2, "learning_rate": 1, "reg_lambda": 0, "min_child_weight": 0}
LETTERS = list("abcd") * 10
TARGETS = np.tile([0.0, 10, 20, 30], 10)


def fitted(X, y, **settings):
    return xgb.XGBRegressor(**EXACT_FIT, **settings).fit(X, y)


def reloaded(estimator, tmp_path):
    estimator.save_model(tmp_path / "model.json")
    loaded = xgb.XGBRegressor()
    loaded.load_model(tmp_path / "model.json")
    return loaded


def predictions_by_every_route(estimator, X):
    booster = estimator.get_booster()
    return estimator.predict(X), booster.inplace_predict(X), booster.predict(xgb.DMatrix(X))


@pytest.mark.parametrize(
    "values",
    [
        ["a", "é", "日本", "[x]<y"],
        pd.Categorical([10, 20, 30, 10**7]),
        pd.Categorical([0.5, 1.5, 2.5, np.inf]),
        pd.cut([1, 2, 3, 4], 4),
        1_700_000_000 + np.arange(4),
        pd.date_range("2024-01-01", periods=4, freq="s", tz="Europe/Oslo"),
        [-np.inf, 0, 1, np.inf],
    ],
)
def test_every_kind_of_column_is_learned_and_saved(values, tmp_path):
    frame = pd.concat([pd.DataFrame({"x": values, "other": 1})] * 10)
    estimator = reloaded(fitted(frame, TARGETS), tmp_path)
    for predictions in predictions_by_every_route(estimator, frame.iloc[[3, 2], ::-1]):
        assert_allclose(predictions, [30, 20], atol=1e-5)


def test_boolean_levels_are_learned_and_saved(tmp_path):
    frame = pd.DataFrame({"x": pd.Categorical([True, False] * 5)})
    assert_allclose(reloaded(fitted(frame, [1, 3] * 5), tmp_path).predict(frame[1:2]), [3])


def test_an_unseen_level_is_predicted_as_missing():
    estimator = fitted(pl.DataFrame({"x": ["a", "b", "c", None] * 10}), TARGETS)
    for predictions in predictions_by_every_route(estimator, pd.DataFrame({"x": ["new", None, "b"]})):
        assert_allclose(predictions, [30, 30, 10], atol=1e-5)


def test_an_evaluation_set_has_its_own_order_of_columns_and_levels():
    frame = pd.DataFrame({"x": LETTERS, "noise": 1})
    late = TARGETS > 15
    estimator = xgb.XGBRegressor(**EXACT_FIT)
    estimator.fit(frame, TARGETS, eval_set=[(frame[late].iloc[:, ::-1], TARGETS[late])], verbose=False)
    assert estimator.evals_result()["validation_0"]["rmse"][-1] < 1e-5


def test_continued_training_keeps_the_meaning_of_levels():
    first = fitted({"x": LETTERS}, TARGETS)
    second = xgb.XGBRegressor(**EXACT_FIT).fit({"x": ["d", "c"] * 5}, [30, 20] * 5, xgb_model=first)
    assert_allclose(second.predict({"x": LETTERS}), TARGETS, atol=1e-5)


def test_bare_numbers_for_categories_must_be_marked_as_codes():
    estimator = fitted(pd.DataFrame({"x": pd.Categorical([1, 2, 3, 4] * 10)}), TARGETS)
    codes = np.arange(4.0)[:, np.newaxis]
    with pytest.raises(HornbeamError, match="levels or their codes"):
        estimator.predict(codes)
    marked = xgb.DMatrix(codes, feature_types=["c"])
    assert_allclose(estimator.get_booster().predict(marked), TARGETS[:4], atol=1e-5)


def test_codes_may_be_large_and_far_apart():
    codes = np.tile([3.0, 10**7, 0, 2**24 - 1], 10)[:, np.newaxis]
    assert_allclose(fitted(codes, TARGETS, feature_types=["c"]).predict(codes), TARGETS, atol=1e-5)


def test_sparse_and_dense_copies_give_one_model(tmp_path):
    random = np.random.default_rng(0)
    dense = random.normal(size=(200, 4)) * (random.random((200, 4)) < 0.4)
    labels, sparse = dense.sum(axis=1), scipy.sparse.csc_array(dense)
    for settings, twin in (({}, dense), ({"sparse_absent": "missing"}, np.where(dense, dense, np.nan))):
        expected = fitted(twin, labels).predict(twin)
        estimator = reloaded(fitted(sparse, labels, **settings), tmp_path)
        assert_array_equal(estimator.predict(twin), expected)
        for predictions in predictions_by_every_route(estimator, sparse):
            assert_allclose(predictions, expected, atol=1e-5)


def test_the_missing_marker_is_saved(tmp_path):
    column = np.tile([1.0, 2, 3, -999], 10)[:, np.newaxis]
    estimator = reloaded(fitted(column, TARGETS, missing=-999), tmp_path)
    for predictions in predictions_by_every_route(estimator, np.array([[-999], [np.nan], [-998]])):
        assert_allclose(predictions, [30, 30, 0], atol=1e-5)
