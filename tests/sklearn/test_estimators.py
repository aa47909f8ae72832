import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence
from sklearn.metrics import mean_absolute_error, ndcg_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import hornbeam as xgb
from hornbeam import HornbeamError
from tests.support.scikit_learn import run_check

xgboost = pytest.importorskip("xgboost")

SMALL = {"n_estimators": 4, "max_depth": 2, "min_child_weight": 3}
WHOLE = {"n_estimators": 5, "subsample": 1.0}  # a weighted row is drawn as one, unlike its copies


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [xgb.XGBRegressor(), xgb.XGBClassifier(), xgb.XGBRFRegressor(**WHOLE), xgb.XGBRFClassifier(**WHOLE)]
)
def test_scikit_learns_checks(estimator, check):
    run_check(check, estimator)


@pytest.mark.parametrize(
    ("name", "task", "params"),
    [
        ("XGBRegressor", "regression", {}),
        ("XGBRegressor", "labels", {}),
        ("XGBClassifier", "binary", {}),
        ("XGBClassifier", "binary", {"objective": "multi:softprob", "num_class": 2}),
        ("XGBClassifier", "classes", {}),
        ("XGBClassifier", "classes", {"objective": "multi:softmax"}),
        ("XGBClassifier", "labels", {}),
        ("XGBRFClassifier", "classes", {"subsample": 1, "colsample_bynode": 1}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*deprecated:FutureWarning")
def test_fitted_estimators_agree_with_xgboost(name, task, params, X, y, classes):
    labels = {"regression": y, "binary": (y > 0) * 1, "classes": classes, "labels": np.c_[y > 0, y > 1] * 1}[
        task
    ]
    ours, theirs = (getattr(library, name)(**SMALL, **params).fit(X, labels) for library in (xgb, xgboost))
    methods = (
        ["predict_proba"] * hasattr(ours, "predict_proba")
        + ["apply"]
        + ["predict"] * ("num_class" not in params)
    )
    for method in methods:
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-4)
    for attribute in ("feature_importances_", "intercept_", "n_features_in_"):
        np.testing.assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-4)
    assert ours.get_xgb_params().keys() == theirs.get_xgb_params().keys()


def test_estimators_work_in_scikit_learns_tools(X, y, classes):
    names = np.array(["low", "middle", "high"])[classes]
    pipeline = make_pipeline(StandardScaler(), xgb.XGBClassifier(n_estimators=5))
    grid = {"xgbclassifier__min_child_samples": [1, 1000]}
    search = GridSearchCV(pipeline, grid, n_jobs=-1, cv=2, scoring="neg_log_loss").fit(X, names)
    assert (search.best_params_["xgbclassifier__min_child_samples"], search.score(X, names) > -0.5) == (
        1,
        True,
    )
    assert CalibratedClassifierCV(xgb.XGBClassifier(n_estimators=5), cv=2).fit(X, names).score(X, names) > 0.9
    curve = partial_dependence(xgb.XGBRegressor(n_estimators=20).fit(X, y), X, [0], grid_resolution=5)
    np.testing.assert_allclose(curve["average"][0], 3 * curve["grid_values"][0], atol=0.7)


def test_weights_are_routed_to_fit(X, y):
    corrupted, weights = np.where(np.arange(200) % 2, 100, y), 1.0 - np.arange(200) % 2
    with sklearn.config_context(enable_metadata_routing=True):
        model = xgb.XGBRegressor(n_estimators=20).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        assert cross_val_score(model, X, corrupted, params={"sample_weight": weights}).min() > 0.8


def test_fitting_changes_no_parameter_and_a_refit_forgets_the_last(X, y, classes):
    model = xgb.XGBClassifier(n_estimators=3, min_child_samples=2, eval_metric=["auc"])
    before = model.get_params()
    frame = pd.DataFrame(X, columns=list("abc"))
    model.fit(frame, classes, eval_set=[(frame, classes)], verbose=False)
    assert model.get_params() == before == clone(model).get_params()
    assert model.feature_names_in_.tolist() == list("abc")
    model.fit(X[:, :2], y > 0)
    assert (model.classes_.tolist(), model.n_features_in_) == ([False, True], 2)
    assert not hasattr(model, "feature_names_in_")
    assert repr(model) == "XGBClassifier(eval_metric=['auc'], min_child_samples=2, n_estimators=3)"
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


def test_loading_forgets_the_last_model_but_not_a_new_estimators_settings(X, y, tmp_path):
    marked = xgb.XGBRegressor(missing=-1, max_depth=2, min_child_samples=3, n_estimators=2).fit(X, y)
    plain, path = (
        xgboost.XGBRegressor(n_estimators=2).fit(X, y).get_booster().save_raw(),
        tmp_path / "model.json",
    )
    marked.load_model(plain)
    assert (np.isnan(marked.missing), marked.max_depth, marked.get_params().get("min_child_samples")) == (
        True,
        None,
        None,
    )
    new = xgb.XGBRegressor(missing=-1, max_depth=2)
    new.load_model(plain)
    new.save_model(path)
    marked.load_model(path)
    assert (new.missing, new.max_depth, marked.missing) == (-1, 2, -1)


def test_a_subclass_keeps_its_own_parameters_out_of_training(X, y):
    class Tagged(xgb.XGBRegressor):
        def __init__(self, *, tag="plain", **kwargs):
            super().__init__(**kwargs)
            self.tag = tag

    model = clone(Tagged(tag="mine", **SMALL)).fit(X, y)
    assert model.tag == "mine"
    np.testing.assert_array_equal(model.predict(X), xgb.XGBRegressor(**SMALL).fit(X, y).predict(X))


def test_fitting_does_not_copy_the_features(rng):
    X = rng.normal(size=(100_000, 20))
    xgb.XGBRegressor(n_estimators=1).fit(X[:500], X[:500, 0])
    tracemalloc.start()
    xgb.XGBRegressor(n_estimators=1, max_depth=2).fit(X, X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes", "maybe"]),
        np.array(["no", "yes", "maybe"], object),
        np.array([0, 2, 5]),
        np.array([-1.0, 1.0, 1.0]),
        np.array([False, True, True]),
        np.array([2**62, 2**62 + 1, 7]),
    ],
)
def test_any_labels_are_returned_and_saved(labels, X, classes, tmp_path):
    y = labels[classes]
    model = xgb.XGBClassifier(n_estimators=10).fit(X, pd.Series(y), eval_set=[(X[:9], y[:9])], verbose=False)
    model.save_model(tmp_path / "model.json")
    loaded = xgb.XGBClassifier()
    loaded.load_model(tmp_path / "model.json")
    for each in (model, loaded, pickle.loads(pickle.dumps(model))):
        assert each.classes_.tolist() == sorted(set(y.tolist()))
        assert (each.predict(X) == y).mean() > 0.98
    with pytest.raises(TypeError, match="classifier"):
        xgb.XGBRegressor().load_model(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (np.array([0, 1, np.nan, 1]), "row 2"),
        (np.array([0, 1, 0.5, 1]), "continuous.*row 2"),
        (np.ma.array([0, 1, 0, 1], mask=[0, 0, 1, 0]), "row 2"),
        (["a", "b", None, "a"], "none missing"),
        (["a", "b", np.nan, "a"], "none missing"),
        (pd.Series(["a", "b", None, "a"], dtype="category"), "none missing"),
        (np.array([[0, 1], [1, 2], [0, 0], [1, 1]]), "0 or 1.*row 1"),
    ],
)
def test_unusable_labels_are_refused(wrong, cause, X):
    with pytest.raises(HornbeamError, match=cause):
        xgb.XGBClassifier().fit(X[:4], wrong)


def test_later_sets_may_lack_a_class_but_not_add_one(X, classes):
    names = np.array(["a", "b", "c"])[classes]
    with pytest.raises(HornbeamError, match="has the label 'd'"):
        xgb.XGBClassifier().fit(X, names, eval_set=[(X[:1], ["d"])])
    first = xgb.XGBClassifier(n_estimators=10).fit(X, names)
    second = xgb.XGBClassifier(n_estimators=1).fit(X[classes > 0], names[classes > 0], xgb_model=first)
    assert second.score(X, names) > 0.95
    with pytest.raises(HornbeamError, match="cannot go on"):
        second.fit(X, classes, xgb_model=first)


def test_a_lone_class_is_predicted_with_a_warning(X):
    with pytest.warns(UserWarning, match="one class"):
        model = xgb.XGBClassifier(n_estimators=2).fit(X, ["yes"] * 200)
    assert (model.predict(X[:2]).tolist(), model.predict_proba(X[:2]).tolist()) == (["yes"] * 2, [[1], [1]])


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 3, "c": 0.5}])
def test_class_weights_are_row_weights(class_weight, X, classes):
    names = np.array(["a", "b", "c"])[classes]
    weights = sklearn.utils.compute_sample_weight(class_weight, names)
    expected = xgb.XGBClassifier(**SMALL).fit(X, names, sample_weight=weights).predict_proba(X)
    found = xgb.XGBClassifier(class_weight=class_weight, **SMALL).fit(X, names).predict_proba(X)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    with pytest.raises(HornbeamError, match="not among the classes"):
        xgb.XGBClassifier(class_weight={0: 2}).fit(X, names)


def test_raw_margins_still_give_probabilities(X, y):
    raw, usual = (
        xgb.XGBClassifier(objective=name, **SMALL).fit(X, y > 0) for name in ("binary:logitraw", None)
    )
    np.testing.assert_allclose(raw.predict_proba(X), usual.predict_proba(X), atol=0.1)


def test_functions_serve_as_objective_and_metrics(X, y):
    def squared(labels, margins, sample_weight):
        return (margins - labels) * sample_weight, sample_weight

    weights = np.arange(200) % 3 + 1.0
    options = {
        "sample_weight": weights,
        "eval_set": [(X, y)],
        "sample_weight_eval_set": [weights],
        "verbose": 0,
    }
    model = xgb.XGBRegressor(objective=squared, eval_metric=["mae", mean_absolute_error], **SMALL).fit(
        X, y, **options
    )
    built_in = xgb.XGBRegressor(base_score=0.5, **SMALL).fit(X, y, **options)
    np.testing.assert_allclose(model.predict(X), built_in.predict(X), atol=1e-4)
    scores = model.evals_result()["validation_0"]
    assert scores["mean_absolute_error"] == pytest.approx(scores["mae"], rel=1e-5)
    with pytest.raises(HornbeamError, match="takes no sample_weight"):
        xgb.XGBRegressor(objective=lambda labels, margins: None).fit(X, y, sample_weight=weights)
    classifier = xgb.XGBClassifier(eval_metric=roc_auc_score, early_stopping_rounds=2)
    assert classifier.fit(X, y > 0, eval_set=[(X, y > 0)], verbose=False).best_score > 0.99


def test_a_generator_seeds_the_draws(X, y):
    first, second, other = (
        xgb.XGBRegressor(subsample=0.5, random_state=np.random.default_rng(seed), **SMALL)
        .fit(X, y)
        .predict(X)
        for seed in (1, 1, 2)
    )
    assert (first == second).all()
    assert (first != other).any()


def test_a_random_forest_is_one_round_of_different_trees(X, y):
    forest = xgb.XGBRFRegressor(n_estimators=20).fit(X, y)
    assert (forest.get_booster().num_boosted_rounds(), len(set(forest.get_booster().get_dump()))) == (1, 20)
    assert forest.score(X, y) > 0.9
    with pytest.raises(HornbeamError, match="one round"):
        xgb.XGBRFRegressor(early_stopping_rounds=2).fit(X, y)


def test_a_ranker_takes_queries_in_any_form(X, classes):
    qid = np.arange(200) // 20
    frame = pd.DataFrame(X, columns=list("abc")).assign(qid=qid)
    settings = SMALL | {"min_child_weight": 0.1, "eval_metric": "ndcg@5"}
    ours, theirs = (library.XGBRanker(**settings).fit(frame, classes) for library in (xgb, xgboost))
    np.testing.assert_allclose(ours.predict(frame), theirs.predict(frame), atol=1e-4)
    expected = ndcg_score(2 ** classes[::-1].reshape(10, 20) - 1, ours.predict(frame).reshape(10, 20), k=5)
    assert ours.score(frame, classes[::-1]) == pytest.approx(expected)
    for queries in ({"qid": qid}, {"group": [20] * 10}):
        np.testing.assert_array_equal(
            xgb.XGBRanker(**settings).fit(X, classes, **queries).predict(X), ours.predict(frame)
        )
    ours.set_params(eval_metric=ndcg_score).fit(
        X, classes, qid=qid, eval_set=[(X, classes[::-1])], eval_qid=[qid]
    )
    expected = ndcg_score(classes[::-1].reshape(10, 20), ours.predict(X).reshape(10, 20))
    assert ours.evals_result()["validation_0"]["ndcg_score"][-1] == pytest.approx(expected)
    with pytest.raises(HornbeamError, match="eval_qid"):
        ours.fit(X, classes, qid=qid, eval_set=[(X, classes)])


def test_a_rankers_custom_metric_scores_as_in_xgboost(X, y):
    labels = np.arange(len(X)) % 2
    qid = np.repeat(np.arange(4), [1, 9, 40, 150])
    scores = []
    for library in (xgb, xgboost):
        ranker = library.XGBRanker(n_estimators=2, eval_metric=roc_auc_score)
        ranker.fit(X, labels, qid=qid, eval_set=[(X, labels)], eval_qid=[qid], verbose=False)
        predictions = ranker.predict(X)
        by_query = [1.0] + [roc_auc_score(labels[qid == q], predictions[qid == q]) for q in (1, 2, 3)]
        scores.append(ranker.evals_result()["validation_0"]["roc_auc_score"][-1])
        assert scores[-1] == pytest.approx(np.average(by_query, weights=np.bincount(qid)), abs=1e-6)


@pytest.mark.filterwarnings("ignore:Only one class")
def test_a_query_without_a_score_is_left_out_of_a_custom_metric(X, y):
    pytest.importorskip("sklearn", "1.6")  # earlier, roc_auc_score raised where it now gives NaN
    labels = np.where(np.arange(len(X)) < 50, 0, y > 0)
    sizes = [50, 150]
    ranker = xgb.XGBRanker(n_estimators=2, eval_metric=roc_auc_score)
    ranker.fit(X, labels, group=sizes, eval_set=[(X, labels)], eval_group=[sizes], verbose=False)
    expected = roc_auc_score(labels[50:], ranker.predict(X)[50:])
    assert ranker.evals_result()["validation_0"]["roc_auc_score"][-1] == pytest.approx(expected)
