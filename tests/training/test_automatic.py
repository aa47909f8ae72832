import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import hornbeam as xgb
from hornbeam import HornbeamError
from hornbeam.data.targets import read_targets
from hornbeam.params import read_params
from hornbeam.training.automatic import rules, train_automatically
from hornbeam.training.holdout import sampled_folds
from tests.support.batching import Batches
from tests.support.scikit_learn import name_of, run_check

AUTO = {"n_estimators": "auto"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [each(**AUTO, learning_rate=0.3, max_depth=3) for each in (xgb.XGBRegressor, xgb.XGBClassifier)]
)
def test_scikit_learns_checks(estimator, check):
    if name_of(check).startswith(("check_sample_weight_equivalence", "check_sample_weights_invariance")):
        pytest.xfail("A weighted row is held out and drawn as one, unlike its copies")
    run_check(check, estimator)


def test_it_beats_the_defaults():
    X, y = make_friedman1(4000, noise=1, random_state=0)
    automatic, default = (
        mean_squared_error(y[1000:], xgb.XGBRegressor(**params).fit(X[:1000], y[:1000]).predict(X[1000:]))
        for params in (AUTO, {})
    )
    assert automatic < 0.7 * default


def test_what_was_chosen_gives_the_same_model_and_leaves_the_parameters(X, classes):
    model = xgb.XGBClassifier(**AUTO, random_state=3)
    before = model.get_params()
    model.fit(X, classes)
    assert model.get_params() == before and not hasattr(clone(model), "chosen_params_")
    again = clone(model).set_params(**model.chosen_params_).fit(X, classes)
    assert again.get_booster().save_raw() == model.get_booster().save_raw()
    assert pickle.loads(pickle.dumps(model)).chosen_params_ == model.chosen_params_
    assert not hasattr(model.set_params(n_estimators=2).fit(X, classes), "chosen_params_")


def test_the_seed_decides_and_threads_do_not(X, y):
    one, two, other = (
        xgb.XGBRegressor(**AUTO, n_jobs=jobs, random_state=seed).fit(X, y).predict(X)
        for jobs, seed in ((1, 0), (2, 0), (1, -1))
    )
    assert (one == two).all() and (one != other).any()


def test_given_parameters_are_kept(X, y):
    given = {"eta": 0.25, "max_depth": 2, "subsample": 0.9, "colsample_bytree": 0.7, "alpha": 1}
    fit = train_automatically(given | {"min_child_weight": None}, xgb.DMatrix(X, y))
    assert set(fit.settings) == {"n_estimators", "min_child_weight"}
    params = fit.booster._model.params
    assert (params.learning_rate, params.max_depth, params.sampling_method) == (0.25, 2, "uniform")


def test_held_out_predictions_are_honest(X, y, rng):
    fit = train_automatically({}, xgb.DMatrix(X, y))
    assert (fit.held_out_rows == np.arange(len(y))).all()
    assert 0.3**2 < mean_squared_error(y, fit.held_out_predictions) < 0.05 * y.var()
    noise = rng.normal(size=len(y))
    fit = train_automatically({}, xgb.DMatrix(X, noise))
    assert mean_squared_error(noise, fit.held_out_predictions) > 0.95 * noise.var()
    assert fit.booster.inplace_predict(X).std() < 0.4


@pytest.mark.parametrize("objective", ["multi:softprob", "multi:softmax"])
def test_held_out_margins_are_those_behind_the_predictions(objective, X, classes):
    fit = train_automatically({"objective": objective, "num_class": 3}, xgb.DMatrix(X, classes))
    margins = fit.held_out_margins
    assert (margins.shape, margins.dtype) == ((len(X), 3), np.float64)
    expected = (
        scipy.special.softmax(margins, axis=1) if objective.endswith("prob") else margins.argmax(axis=1)
    )
    np.testing.assert_allclose(fit.held_out_predictions, expected, rtol=1e-6)


def test_a_fit_that_was_pickled_without_margins_opens(X, y):
    fit = train_automatically({}, xgb.DMatrix(X[:20], y[:20]))
    del vars(fit)["held_out_margins"]
    loaded = pickle.loads(pickle.dumps(fit))
    assert loaded.held_out_margins is None and loaded.settings == fit.settings


def test_xgboost_loads_the_model(X, classes, rng):
    pytest.importorskip("xgboost")
    frame = pd.DataFrame(X).add_prefix("x").assign(level=pd.Categorical(rng.integers(0, 12, len(X))))
    model = xgb.XGBClassifier(**AUTO).fit(frame, classes)
    twin = model.to_xgboost()
    assert twin.n_estimators == model.chosen_params_["n_estimators"]
    np.testing.assert_allclose(twin.predict_proba(frame), model.predict_proba(frame), atol=1e-5)


def test_in_a_pipeline_in_a_grid_search(X, y):
    pipeline = make_pipeline(StandardScaler(), xgb.XGBRegressor())
    search = GridSearchCV(pipeline, {"xgbregressor__n_estimators": [2, "auto"]}, cv=2).fit(X, y)
    assert search.best_estimator_[-1].chosen_params_["n_estimators"] > 2


@pytest.mark.parametrize("rows", [1, 2, 3, 7])
def test_tiny_data(rows, X, y):
    predictions = xgb.XGBRegressor(**AUTO).fit(X[:rows], y[:rows]).predict(X)
    assert np.ptp(np.append(predictions, y[:rows])) <= 1.5 * np.ptp(y[:rows]) + 1e-6


def test_a_class_of_one_row_is_never_held_out(X, classes):
    classes[5] = 3
    fit = train_automatically({"objective": "multi:softprob", "num_class": 4}, xgb.DMatrix(X, classes))
    assert set(range(len(X))) - set(fit.held_out_rows) == {5}
    assert fit.held_out_predictions.shape == (len(X) - 1, 4)


def test_folds_are_stratified_and_keep_queries_whole(rng):
    labels, binary = rng.permutation(1000) < 10, read_params({"objective": "binary:logistic"})
    folds = sampled_folds(read_targets(1000, label=labels), binary, 1000)
    assert [(labels[train].sum(), labels[held].sum()) for train, held in folds] == [(8, 2)] * 5
    qid = rng.integers(0, 40, 1000)
    for train, held in sampled_folds(read_targets(1000, label=labels, qid=qid), binary, 500):
        assert (len(set(qid[train])), len(set(qid[held])), len(set(qid[np.r_[train, held]]))) == (16, 4, 20)
        assert len(held) == np.isin(qid, qid[held]).sum()


def test_the_scale_of_weights_does_not_matter_and_rows_of_none_do_not_count(X, y):
    weights = (np.arange(len(y)) % 4 > 0) * 1.0
    for scale in (1e-6, 1e6):
        model = xgb.XGBRegressor(**AUTO).fit(X, np.where(weights, y, 99), sample_weight=scale * weights)
        assert model.score(X[::4], y[::4]) > 0.9


def test_base_margins_leave_little_to_learn(X, y, rng):
    model = xgb.XGBRegressor(**AUTO).fit(X, y + rng.normal(size=len(y)), base_margin=y)
    assert model.predict(X, base_margin=np.zeros(len(y))).std() < 0.4


def test_sparse_input_and_several_outputs(X, y):
    X, targets = X * (abs(X) > 0.3), np.c_[y, X[:, 2]]
    dense, sparse = (xgb.XGBRegressor(**AUTO).fit(each, targets) for each in (X, scipy.sparse.csr_matrix(X)))
    assert (dense.predict(X) == sparse.predict(X)).all() and dense.score(X, targets) > 0.9


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "exact"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.5},
        {"objective": lambda y, margins: (margins - y, np.ones(len(y)))},
        {"eval_metric": mean_squared_error, "monotone_constraints": (1, 0, 0)},
    ],
    ids=["exact", "quantile", "function", "constraints"],
)
def test_other_ways_to_train(params, X, y):
    model = xgb.XGBRegressor(**AUTO, **params).fit(X[:150], y[:150], eval_set=[(X, y)], verbose=False)
    assert model.score(X[150:], y[150:]) > 0.85
    (scores,) = list(model.evals_result()["validation_0"].values())[-1:]
    assert len(scores) == model.chosen_params_["n_estimators"]


def test_the_ranker(X, classes):
    frame = pd.DataFrame(X).add_prefix("x").assign(qid=np.arange(len(X)) % 20)
    assert xgb.XGBRanker(**AUTO).fit(frame[:150], classes[:150]).score(frame, classes) > 0.95
    assert xgb.XGBRanker(**AUTO).fit(X, classes, qid=np.zeros(len(X))).chosen_params_["n_estimators"] > 0


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix, xgb.ExtMemQuantileDMatrix])
def test_pages_are_sampled_and_give_the_model_of_memory(kind, X, y, tmp_path, monkeypatch):
    monkeypatch.setattr(rules, "MAX_TRIAL_ROWS", 100)
    pages = kind(Batches([0, 70, 71, 200], {"data": X, "label": y}, tmp_path))
    ours, in_memory = (train_automatically({}, data) for data in (pages, xgb.DMatrix(X, y)))
    assert len(ours.held_out_rows) <= 100 and ours.settings.items() >= in_memory.settings.items()
    assert (ours.booster.inplace_predict(X) == in_memory.booster.inplace_predict(X)).all()


@pytest.mark.parametrize("calls", [3, 400])
def test_ctrl_c_in_the_search_leaves_a_model(calls, X, y):
    labels, left = np.where(y > 0, "yes", "no"), iter(range(calls))

    def logistic(y, margins):
        if next(left, None) is None:
            raise KeyboardInterrupt
        chances = 1 / (1 + np.exp(-margins))
        return chances - y, chances * (1 - chances)

    model = xgb.XGBClassifier(**AUTO, objective=logistic)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, labels)
    assert model.score(X, labels) > 0.7


def test_refusals(X, y, classes):
    with pytest.raises(HornbeamError, match="whole number or 'auto', not 'Auto'"):
        xgb.XGBRegressor(n_estimators="Auto").fit(X, y)
    with pytest.raises(HornbeamError, match="random forest"):
        xgb.XGBRFRegressor(**AUTO).fit(X, y)
    with pytest.raises(HornbeamError, match="xgb_model"):
        xgb.XGBRegressor(**AUTO).fit(X, y, xgb_model=xgb.XGBRegressor(n_estimators=1).fit(X, y))
    with pytest.raises(HornbeamError, match="row 199"):
        xgb.XGBRegressor(**AUTO, objective="count:poisson").fit(X, np.append(classes[1:], -1))
    with pytest.raises(HornbeamError, match="too few queries"):
        xgb.XGBRanker(early_stopping_rounds=2).fit(X, classes, qid=np.zeros(len(X)))


def test_early_stopping_holds_out_its_own_rows(X, y, rng):
    labels = y + 3 * rng.normal(size=len(y)) > 0
    model = xgb.XGBClassifier(early_stopping_rounds=5).fit(X, labels, verbose=False)
    scores = model.evals_result()["validation_0"]["logloss"]
    assert len(scores) == model.best_iteration + 6 < 30
    assert model.best_score == min(scores) > log_loss(labels, model.predict_proba(X))
    train, held = sampled_folds(read_targets(len(y), label=labels), model.get_booster()._model.params, 200)[0]
    by_hand = clone(model).fit(X[train], labels[train], eval_set=[(X[held], labels[held])], verbose=False)
    assert by_hand.evals_result() == model.evals_result()


@pytest.mark.parametrize("pull", [0.1, 2])
def test_shrinkage_divides_levels_as_numpy_does(pull, rng):
    codes = rng.zipf(1.5, 400).clip(max=30)
    codes = np.unique(codes, return_inverse=True)[1]
    labels = rng.normal(size=400) + rng.normal(size=30)[codes] / 2 + 1
    params = {"max_depth": 1, "eta": 1, "lambda": 0, "base_score": 0, "cat_shrinkage": pull}
    data = xgb.DMatrix(codes[:, None], labels, feature_types=["c"])
    counts = np.bincount(codes)
    prior = pull * len(counts)
    means = (np.bincount(codes, labels) + prior * labels.mean()) / (counts + prior)

    def score(levels):
        part, rows = (means * counts)[levels].sum(), counts[levels].sum()
        return part**2 / rows + (labels.sum() - part) ** 2 / (400 - rows)

    orders = np.argsort(means), np.argsort(-means)
    side = np.isin(codes, max((order[:end] for order in orders for end in range(1, len(counts))), key=score))
    expected = np.where(side, labels[side].mean(), labels[~side].mean())
    np.testing.assert_allclose(xgb.train(params, data, 1).predict(data), expected, rtol=1e-5)
