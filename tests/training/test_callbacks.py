"""Callbacks, early stopping and cross-validation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

import hornbeam as xgb
from hornbeam import HornbeamError
from hornbeam.callback import EarlyStopping, LearningRateScheduler, TrainingCallback, TrainingCheckPoint

xgboost = pytest.importorskip("xgboost")


@pytest.fixture
def noisy(X, y, rng):
    """Sets on which training soon overfits."""
    y = y + 3 * rng.normal(size=len(y))
    return (X[:120], y[:120]), (X[120:], y[120:])


def stopped(noisy, params=None, rounds=200, **options):
    train, test = (xgb.DMatrix(*each) for each in noisy)
    history = {}
    options = {"evals": [(train, "train"), (test, "test")], "verbose_eval": False} | options
    return xgb.train(params, train, rounds, evals_result=history, **options), history["test"]


@pytest.mark.parametrize("params", [{}, {"rate_drop": 0.5}])
def test_early_stopping_returns_the_model_as_it_was_at_the_best_round(params, noisy):
    model, history = stopped(noisy, params, early_stopping_rounds=5)
    best = int(np.argmin(history["rmse"]))
    assert (model.best_iteration, model.best_score, len(history["rmse"])) == (
        best,
        min(history["rmse"]),
        best + 6,
    )
    model.set_attr(best_iteration=None, best_score=None)
    assert model.save_raw() == stopped(noisy, params, best + 1)[0].save_raw()


def test_all_rounds_can_be_kept_and_an_estimator_still_predicts_with_the_best(noisy):
    (X, y), test = noisy
    kept = xgb.XGBRegressor(callbacks=[EarlyStopping(rounds=5, save_best=False)])
    cut = xgb.XGBRegressor(early_stopping_rounds=5)
    for estimator in (kept, cut):
        estimator.fit(X, y, eval_set=[test], verbose=False)
    assert kept.get_booster().num_boosted_rounds() == kept.best_iteration + 6
    np.testing.assert_array_equal(kept.predict(X), cut.predict(X))
    np.testing.assert_array_equal(kept.apply(X), cut.apply(X))


def test_early_stopping_follows_the_chosen_score_direction_and_margin(noisy):
    def rounds_run(**options):
        callback = EarlyStopping(rounds=2, **options)
        return len(stopped(noisy, {"eval_metric": ["mae", "rmse"]}, 30, callbacks=[callback])[1]["mae"])

    assert rounds_run(data_name="train", metric_name="mae") == 30
    assert rounds_run(data_name="train", maximize=True) == rounds_run(min_delta=100) == 3
    with pytest.raises(HornbeamError, match="Did you mean 'rmse'"):
        rounds_run(metric_name="rmsee")
    with pytest.raises(HornbeamError, match="needs an evaluation set"):
        stopped(noisy, evals=[], early_stopping_rounds=2)


def test_known_scores_are_maximised_and_a_guess_is_announced(noisy):
    (X, y), test = noisy
    model = xgb.XGBRegressor(eval_metric=r2_score, early_stopping_rounds=5, learning_rate=0.1)
    scores = model.fit(X, y, eval_set=[test], verbose=False).evals_result()["validation_0"]["r2_score"]
    assert 0 < model.best_iteration == np.argmax(scores)
    with pytest.warns(UserWarning, match="lower 'spread' to be better"):
        stopped(noisy, early_stopping_rounds=2, custom_metric=lambda found, data: ("spread", found.std()))


def test_continuing_a_stopped_model_uses_the_new_trees(noisy):
    (X, y), test = noisy
    model = xgb.XGBRegressor(early_stopping_rounds=3).fit(X, y, eval_set=[test], verbose=False)
    model.set_params(early_stopping_rounds=None).fit(X, y + 50, xgb_model=model.get_booster())
    assert model.score(X, y + 50) > 0.9
    assert not hasattr(model, "best_iteration")
    assert not hasattr(model, "evals_result_")


def test_the_best_round_counts_earlier_rounds_too(noisy):
    whole = stopped(noisy, {"eta": 0.05}, early_stopping_rounds=5)[0]
    rest = stopped(noisy, early_stopping_rounds=5, xgb_model=whole[:3])[0]
    assert rest.save_raw() == whole.save_raw()


def test_one_callback_serves_two_trainings(noisy):
    callbacks = [EarlyStopping(rounds=4)]
    assert stopped(noisy, callbacks=callbacks)[1] == stopped(noisy, callbacks=callbacks)[1]


def test_a_score_of_nan_warns_and_cannot_drive_early_stopping(X, y):
    train, evals = xgb.DMatrix(X, y > 0), [(xgb.DMatrix(X, np.ones(200)), "test")]
    params, history = {"objective": "binary:logistic", "eval_metric": "auc"}, {}
    with pytest.warns(UserWarning, match="auc"):
        xgb.train(params, train, 1, evals=evals, evals_result=history)
    assert np.isnan(history["test"]["auc"]).all()
    with pytest.raises(HornbeamError, match="auc on 'test'"), pytest.warns(UserWarning, match="auc"):
        xgb.train(params, train, 5, evals=evals, early_stopping_rounds=2)


def test_a_schedule_of_learning_rates_agrees_with_xgboost(X, y):
    found = []
    for library in (xgb, xgboost):
        data, schedule = library.DMatrix(X, y), library.callback.LearningRateScheduler([0.9, 0.1, 0.5])
        found.append(library.train({"max_depth": 2}, data, 3, callbacks=[schedule]).predict(data))
    np.testing.assert_allclose(*found, atol=1e-5)
    with pytest.raises(HornbeamError, match="2 entries"):
        xgb.train({}, xgb.DMatrix(X, y), 3, callbacks=[LearningRateScheduler([0.1, 0.1])])


@pytest.mark.parametrize("as_pickle", [False, True])
def test_checkpoints_are_named_as_in_xgboost_and_resume_exactly(as_pickle, X, y, tmp_path):
    (tmp_path / "theirs").mkdir()
    theirs = xgboost.callback.TrainingCheckPoint(tmp_path / "theirs", as_pickle=as_pickle, interval=3)
    xgboost.train({}, xgboost.DMatrix(X, y), 8, callbacks=[theirs])
    data, ours = xgb.DMatrix(X, y), TrainingCheckPoint(tmp_path / "ours", as_pickle=as_pickle, interval=3)
    whole = xgb.train({"subsample": 0.5}, data, 8, callbacks=[ours])
    files = sorted((tmp_path / "ours").iterdir())
    assert [file.name for file in files] == sorted(file.name for file in (tmp_path / "theirs").iterdir())
    start = pickle.loads(files[0].read_bytes()) if as_pickle else files[0]
    assert xgb.train({}, data, 4, xgb_model=start).save_raw() == whole.save_raw()


def test_a_callback_built_on_xgboosts_class_may_stop_training(X, y):
    class Stop(xgboost.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            return epoch == 2

    class Forgetful(TrainingCallback):
        def after_training(self, model):
            pass

    data = xgb.DMatrix(X, y)
    assert xgb.train({}, data, 9, callbacks=[Stop()]).num_boosted_rounds() == 2
    for wrong in (Stop, print, Forgetful()):
        with pytest.raises(TypeError):
            xgb.train({}, data, 1, callbacks=[wrong])


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 3},
        {"shuffle": False, "nfold": 4, "metrics": ["mae", "rmse"]},
        {"stratified": True},
        {"folds": KFold(2)},
        {"folds": [(np.arange(150), np.arange(150, 200))]},
        {"fpreproc": lambda train, test, params: (train, test, params | {"eta": 0.9})},
        {"early_stopping_rounds": 2, "maximize": True},
    ],
)
def test_cross_validation_agrees_with_xgboost(options, X, classes):
    X = X.round()  # every fold has every value, so no test row falls between two thresholds
    params = {"max_depth": 2, "min_child_weight": 9}
    ours, theirs = (
        library.cv(params, library.DMatrix(X, classes), 5, **options) for library in (xgb, xgboost)
    )
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)


def test_cross_validation_keeps_queries_whole_and_numpys_generator_alone(X, classes):
    sizes, state = [], np.random.get_state()[1].copy()  # noqa: NPY002

    def note(train, test, params):
        sizes.extend(test.get_group())
        return train, test, params

    data = xgb.DMatrix(X, classes, group=[10, 20, 30, 40, 45, 55])
    table = xgb.cv({"objective": "rank:ndcg"}, data, 2, fpreproc=note, as_pandas=False)
    assert (sorted(sizes), len(table["test-ndcg@32-mean"])) == ([10, 20, 30, 40, 45, 55], 2)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    with pytest.raises(HornbeamError, match="6 queries are too few for 7 folds"):
        xgb.cv({}, data, nfold=7)
