"""Programs as people write them for XGBoost, run under both libraries."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam as xgb

xgboost = pytest.importorskip("xgboost")

SMALL = {"max_depth": 2, "min_child_weight": 3}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def estimator_params_given_to_train(lib, X, y):
    params = lib.XGBClassifier(n_estimators=50, early_stopping_rounds=3, **SMALL).get_params()
    return lib.train(params | {"verbose": 0}, lib.DMatrix(X, y > 0), 3).inplace_predict(X)


def threads_under_both_names(lib, X, y):
    return lib.XGBRegressor(n_estimators=3, n_jobs=-1, nthread=1, verbose=False, **SMALL).fit(X, y).predict(X)


def float_labels_as_indices(lib, X, y):
    model = lib.XGBClassifier(n_estimators=3, **SMALL).fit(X, (y > 0).astype(float))
    return np.array([10, 20])[model.predict(X)]


def numbers_left_as_text(lib, X, y):
    text = X.astype(str).astype(object)
    model = lib.XGBRegressor(n_estimators=3, **SMALL).fit(text, pd.Series(y).astype(str))
    return model.predict(X), model.predict(text)


def metrics_as_a_set(lib, X, y):
    return lib.cv(SMALL, lib.DMatrix(X, y), 3, metrics={"mae"}, early_stopping_rounds=2.0)["train-mae-mean"]


def metrics_set_one_by_one(lib, X, y):
    data = lib.DMatrix(X, y)
    booster = lib.train(SMALL | {"eval_metric": "rmse"}, data, 2)
    for metric in ("mae", "mphe", "mae"):
        booster.set_param("eval_metric", metric)
    return [float(entry.partition(":")[2]) for entry in booster.eval(data).split()[1:]]


def weights_before_groups(lib, X, y):
    data = lib.DMatrix(X, y > 0, weight=np.arange(1.0, 21))
    data.set_group([10] * 20)
    return lib.train(SMALL | {"objective": "rank:ndcg"}, data, 1).predict(data)


def reading_the_stopping_callback(lib, X, y):
    data, stopping = lib.DMatrix(X, y), lib.callback.EarlyStopping(rounds=2, min_delta=0.5)
    lib.train(SMALL, data, 9, evals=[(data, "own")], callbacks=[stopping], verbose_eval=False)
    return stopping.stopping_history["own"]["rmse"] + stopping.best_scores["own"]["rmse"]


def evaluating_folds_in_a_callback(lib, X, y):
    lines = []

    class Watcher(lib.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            lines.extend(model.eval(epoch, None, False))

    lib.cv(SMALL, lib.DMatrix(X, y), 1, callbacks=[Watcher()])
    return [float(line.split()[1].partition(":")[2]) for line in lines]


def subclass_with_few_arguments(lib, X, y):
    class Shallow(lib.XGBRegressor):
        def __init__(self):
            super().__init__(**SMALL)

    return Shallow().set_params(n_estimators=2).fit(X, y).predict(X)


def copy_with_an_attribute(lib, X, y):
    booster = lib.train(SMALL, lib.DMatrix(X, y), 1)
    booster.cutoffs = [0.4]
    return copy.deepcopy(booster).cutoffs


def settings_left_as_none(lib, X, y):
    with lib.config_context(verbosity=None):
        return lib.get_config()["verbosity"]


@pytest.mark.parametrize(
    "program",
    [
        estimator_params_given_to_train,
        threads_under_both_names,
        float_labels_as_indices,
        numbers_left_as_text,
        metrics_as_a_set,
        metrics_set_one_by_one,
        weights_before_groups,
        reading_the_stopping_callback,
        evaluating_folds_in_a_callback,
        subclass_with_few_arguments,
        copy_with_an_attribute,
        settings_left_as_none,
    ],
)
def test_a_program_gives_what_it_gave_under_xgboost(program, X, y):
    assert_allclose(program(xgb, X, y), program(xgboost, X, y), rtol=1e-4, atol=1e-4)


@pytest.fixture
def frame(X):
    levels = pd.Categorical.from_codes(np.arange(len(X)) % 5 - 1, ["z", "b", "y", "a", "unused"])
    return pd.DataFrame({"x": X[:, 0], "level": levels})


@pytest.mark.parametrize("rows", [slice(None), slice(3, 6)])
def test_a_model_that_holds_no_levels_reads_a_frames_own_codes(frame, y, rows):
    theirs = xgboost.train(SMALL, xgboost.DMatrix(frame, y + 5 * frame.level.cat.codes), 4)
    document = json.loads(theirs.save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    ours, part = xgb.Booster(model_file=json.dumps(document).encode()), frame[rows][["level", "x"]]
    for predict in (ours.inplace_predict, lambda part: ours.predict(xgb.DMatrix(part))):
        with pytest.warns(UserWarning, match="own codes"):
            assert_allclose(predict(part), theirs.inplace_predict(frame[rows]), atol=1e-5)
        with pytest.raises(xgb.HornbeamError, match="does not know the levels"):
            predict(part.astype({"level": str}))


def test_feature_types_do_not_hinder_matching_by_name(frame, y):
    model, swapped = xgb.XGBRegressor(n_estimators=2, feature_types=["q", "c"]), frame[["level", "x"]]
    model.fit(frame, y, eval_set=[(swapped, y), (frame, y)], verbose=False)
    assert model.evals_result()["validation_0"] == model.evals_result()["validation_1"]
    assert_array_equal(model.apply(swapped), model.apply(frame))


def test_too_few_weights_are_refused_if_no_queries_follow(X, y):
    data = xgb.DMatrix(X, y, weight=np.ones(20))
    for use in (lambda: xgb.train({}, data), lambda: data.slice([0]), lambda: xgb.cv({}, data)):
        with pytest.raises(xgb.HornbeamError, match="length 20, but the data has 200 rows"):
            use()
    data.set_weight(np.ones(len(y)))
    assert xgb.train(SMALL, data, 1).num_boosted_rounds() == 1


@pytest.mark.parametrize("mode", [0, 1, -1])
def test_a_libsvm_file_may_count_columns_from_one(mode, tmp_path):
    (tmp_path / "rows").write_text("1 1:5 3:6\n0 2:7\n")
    path = f"{tmp_path}/rows?format=libsvm&indexing_mode={mode}"
    assert_array_equal(xgb.DMatrix(path).get_data().toarray(), xgboost.DMatrix(path).get_data().toarray())


def test_a_saved_matrix_loads_with_nan_as_its_marker(X, y, tmp_path):
    xgb.DMatrix(X, y).save_binary(tmp_path / "rows")
    assert xgb.DMatrix(tmp_path / "rows", missing=np.nan).num_row() == len(X)


def test_xgboost_trains_on_with_the_same_parameters(X, y):
    frame = pd.DataFrame(X, columns=list("abc"))
    constraints = {"monotone_constraints": {"b": -1}, "interaction_constraints": [[0], [1, 2]]}
    ours = xgb.XGBRegressor(n_estimators=3, eta=0.05, leaf_penalty=1, **constraints, **SMALL).fit(frame, y)
    twin, booster = ours.to_xgboost(), ours.get_booster()
    assert_allclose(twin.fit(frame, y).predict(frame), ours.predict(frame), atol=1e-5)
    expected = xgb.train({}, xgb.DMatrix(frame, y), 2, xgb_model=booster).inplace_predict(frame)
    continued = xgboost.train({}, xgboost.DMatrix(frame, y), 2, xgb_model=booster.to_xgboost())
    assert_allclose(continued.inplace_predict(frame), expected, atol=1e-5)
    booster.feature_names = None
    with pytest.warns(UserWarning, match="without its constraints"):
        assert_allclose(booster.to_xgboost().inplace_predict(X), booster.inplace_predict(X), atol=1e-5)
