import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as reference

from hornbeam.errors import HornbeamError
from hornbeam.metrics import METRICS, is_maximised
from tests.support.loss_cases import Case, case_for

NAMES = {
    "reg:squarederror": ["rmse", "mae", "mape", "mphe"],
    "reg:quantileerror": ["quantile"],
    "reg:expectileerror": ["expectile"],
    "reg:gamma": ["gamma-nloglik", "gamma-deviance", "rmse", "rmsle"],
    "count:poisson": ["poisson-nloglik", "tweedie-nloglik@1.3"],
    "binary:logistic": ["logloss", "error", "error@0.7", "rmse", "auc", "aucpr", "ams@0.15", "ams@0"],
    "binary:hinge": ["error", "logloss"],
    "multi:softprob": ["mlogloss", "merror", "auc", "aucpr"],
    "survival:cox": ["cox-nloglik"],
    "survival:aft": ["aft-nloglik", "interval-regression-accuracy"],
    "rank:ndcg": ["ndcg", "ndcg@5", "ndcg@5-", "ndcg-"],
    "rank:map": ["map", "map@3", "map@3-", "map-", "pre", "pre@4", "aucpr"],
}
ALL = [(objective, name) for objective, names in NAMES.items() for name in names]
BY_ROW = [(objective, name) for objective, name in ALL if not objective.startswith("rank")]
XGBOOST_IGNORES_WEIGHTS = {("survival:cox", "cox-nloglik"), ("rank:map", "aucpr")}


def test_every_metric_is_tested():
    assert {name.split("@")[0] for _, name in ALL} == set(METRICS)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("objective", "name"), ALL)
def test_metrics_are_xgboosts(objective, name, weighted):
    case = case_for(objective)
    if weighted and (objective, name) not in XGBOOST_IGNORES_WEIGHTS:
        case = case.weighted()
    assert case.metric(name) == pytest.approx(case.xgboost_metric(name), rel=1e-5)


@pytest.mark.parametrize("noise", ["logistic", "extreme"])
def test_failure_time_likelihoods_are_xgboosts(noise):
    case = case_for("survival:aft", aft_loss_distribution=noise, aft_loss_distribution_scale=1.5)
    assert case.metric("aft-nloglik") == pytest.approx(case.xgboost_metric("aft-nloglik"), rel=1e-6)


@pytest.mark.parametrize("name", ["logloss", "auc", "rmse"])
def test_several_targets_are_xgboosts(name):
    random = np.random.default_rng(0)
    info = {"label": random.integers(0, 2, (50, 3))}
    case = Case({"objective": "binary:logistic"}, random.normal(size=(50, 3)), info).weighted()
    assert case.metric(name) == pytest.approx(case.xgboost_metric(name), rel=1e-5)


@pytest.mark.parametrize(("objective", "name"), ALL)
def test_threads_change_no_bit(objective, name):
    case = case_for(objective, rows=40_001).weighted()
    assert case.metric(name, threads=3) == case.metric(name)


@pytest.mark.parametrize(("objective", "name"), [pair for pair in BY_ROW if pair[1] != "ams@0.15"])
def test_a_whole_weight_is_that_many_copies(objective, name):
    case = case_for(objective)
    counts = np.random.default_rng(2).integers(0, 4, case.rows)
    copied = case.take(np.repeat(np.arange(case.rows), counts))
    assert case.having(weight=counts).metric(name) == pytest.approx(copied.metric(name), rel=1e-12)


@pytest.mark.parametrize(("objective", "name"), BY_ROW)
def test_tied_scores_ignore_the_order_of_rows(objective, name):
    case = case_for(objective)
    case = replace(case, margins=case.margins.round())
    assert case.take(np.arange(case.rows)[::-1]).metric(name) == pytest.approx(case.metric(name), rel=1e-14)


@pytest.mark.parametrize("name", ["ndcg@3", "ndcg", "map@4", "map", "pre@2"])
def test_tied_rows_score_the_mean_of_their_orders(name):
    tied = np.array([[2.0], [1], [1], [1], [1], [0]])
    case = Case({"objective": "rank:map"}, tied, {"label": np.array([0, 1, 1, 0, 0, 1]), "group": [6]})
    nudges = (np.array([0, *order, 0])[:, None] / 8 for order in itertools.permutations(range(4)))
    expected = np.mean([replace(case, margins=tied + nudge).xgboost_metric(name) for nudge in nudges])
    assert case.metric(name) == pytest.approx(expected)


@pytest.mark.parametrize("named", [[], ["ndcg"]])
def test_only_the_default_metric_of_drawn_pairs_has_no_cut_off(named):
    case = case_for("rank:ndcg", rows=900, lambdarank_pair_method="mean", eval_metric=named)
    booster, matrix = case.xgboost_booster()
    assert case.metric("ndcg") == pytest.approx(float(booster.eval(matrix).rsplit(":", 1)[1]))


def test_areas_with_ties():
    case = case_for("binary:logistic").weighted()
    case = replace(case, margins=case.margins.round())
    expected = reference.roc_auc_score(case.info["label"], case.margins, sample_weight=case.info["weight"])
    assert case.metric("auc") == pytest.approx(expected)
    assert case.metric("aucpr") == pytest.approx(case.xgboost_metric("aucpr"))


def test_auc_by_query_counts_pairs_with_different_labels():
    case = case_for("rank:ndcg").weighted()
    case = replace(case, margins=case.margins.round(1))
    cuts = np.cumsum(case.info["group"])[:-1]
    queries = zip(np.split(case.info["label"], cuts), np.split(case.margins[:, 0], cuts), strict=True)
    shares = [(stats.somersd(labels, scores).statistic + 1) / 2 for labels, scores in queries]
    assert case.metric("auc") == pytest.approx(np.average(shares, weights=case.info["weight"]))


@pytest.mark.parametrize(("name", "expected"), [("ndcg", 1), ("ndcg-", 0.25), ("map", 1), ("map-", 0.25)])
def test_a_query_without_hits_counts_by_its_weight(name, expected):
    info = {"label": [1, 0, 0, 0], "group": [2, 2], "weight": [1, 3]}
    assert Case({}, -np.arange(4.0)[:, None], info).metric(name) == pytest.approx(expected)


def test_raw_logits_are_scored_as_probabilities():
    raw, usual = case_for("binary:logitraw"), case_for("binary:logistic")
    assert raw.metric("logloss") == usual.metric("logloss")
    assert raw.metric("error") == usual.metric("error")


def test_metrics_of_other_links_see_predictions():
    case = case_for("binary:logistic")
    chances = replace(case, params={}, margins=special.expit(case.margins))
    assert chances.metric("logloss") == pytest.approx(case.metric("logloss"))
    assert chances.metric("poisson-nloglik") == pytest.approx(case.xgboost_metric("poisson-nloglik"))


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_gamma_deviance_has_no_unit(scale):
    case = case_for("reg:gamma")
    scaled = replace(case, margins=case.margins + math.log(scale)).having(label=case.info["label"] * scale)
    assert scaled.metric("gamma-deviance") == pytest.approx(case.metric("gamma-deviance"))


@pytest.mark.parametrize(
    ("objective", "name"),
    [
        ("binary:logistic", "auc"),
        ("multi:softprob", "aucpr"),
        ("rank:ndcg", "auc"),
        ("survival:cox", "cox-nloglik"),
    ],
)
def test_an_undefined_metric_is_nan_with_a_warning(objective, name):
    with pytest.warns(UserWarning, match=f"{name} is NaN"):
        assert math.isnan(case_for(objective).having(label=np.zeros(203)).metric(name))


@pytest.mark.parametrize(
    ("objective", "name", "message"),
    [
        ("reg:squarederror", "rsme", "Did you mean 'rmse'"),
        ("reg:squarederror", "rmse@2", "takes no argument"),
        ("reg:squarederror", "auc", "from 0 to 1, but row"),
        ("reg:squarederror", "quantile", "needs quantile_alpha"),
        ("count:poisson", "mape", "other than 0, but row"),
        ("count:poisson", "tweedie-nloglik", "needs a power"),
        ("binary:logistic", "error@nan", "finite number"),
        ("binary:logistic", "mlogloss", "an output for each class"),
        ("binary:logistic", "ams", "share of the rows"),
        ("multi:softprob", "logloss", "use mlogloss"),
        ("multi:softprob", "ndcg", "one output"),
        ("rank:ndcg", "ndcg@0", "at least 1"),
        ("rank:ndcg", "map", "0 or 1, but row"),
    ],
)
def test_a_metric_that_cannot_apply_is_refused(objective, name, message):
    with pytest.raises(HornbeamError, match=message):
        case_for(objective).metric(name)


def test_directions():
    more = ["auc", "aucpr", "ndcg@5-", "map", "pre@1", "ams@0.15", "interval-regression-accuracy"]
    assert all(map(is_maximised, more))
    assert not any(map(is_maximised, ["mape", "error@0.7", "rmse", "precision_loss", "a@b@c"]))
