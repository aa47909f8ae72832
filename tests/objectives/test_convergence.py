"""Every loss reaches its own optimum, worked out here without trees, however the labels are scaled."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import hornbeam

ROWS, ROUNDS = 2000, 150
RANDOM = np.random.default_rng(0)
GROUP, NOISE = np.arange(ROWS) % 4, RANDOM.normal(size=ROWS)
FEATURES = GROUP[:, None].astype(np.float32)
PLAIN = 2.0**GROUP * np.exp(0.3 * NOISE)
LABELS = {
    "plain": PLAIN,
    "shifted": PLAIN + 1e6,
    "tiny": PLAIN * 1e-5,
    "huge": PLAIN * 1e6,
    "heavy": 30.0**GROUP * np.exp(1.2 * NOISE),
}
LEVELS = [0.2, 0.5, 0.8]


def root(slope, labels):
    return optimize.brentq(lambda value: slope(value, labels).sum(), labels.min(), labels.max(), xtol=1e-300)


def huber_slope(value, labels):
    return (value - labels) / np.hypot(1, value - labels)


def logistic_noise_slope(time, labels):
    return (time - labels) / (time + labels)


# parameters, the best prediction for a group's labels, and the error allowed as a share of its range
EXACT, SMOOTHED = 0.01, 0.05
LOSSES = [
    ({"objective": "reg:squarederror"}, np.mean, EXACT),
    ({"objective": "reg:squaredlogerror"}, lambda labels: np.expm1(np.log1p(labels).mean()), EXACT),
    ({"objective": "reg:pseudohubererror"}, lambda labels: root(huber_slope, labels), EXACT),
    ({"objective": "reg:absoluteerror"}, np.median, SMOOTHED),
    (
        {"objective": "reg:quantileerror", "quantile_alpha": LEVELS},
        lambda y: np.quantile(y, LEVELS),
        SMOOTHED,
    ),
    (
        {"objective": "reg:expectileerror", "expectile_alpha": LEVELS},
        lambda labels: [stats.expectile(labels, level) for level in LEVELS],
        EXACT,
    ),
    ({"objective": "count:poisson"}, np.mean, EXACT),
    ({"objective": "reg:gamma"}, np.mean, EXACT),
    ({"objective": "reg:tweedie"}, np.mean, EXACT),
    ({"objective": "survival:aft"}, stats.gmean, EXACT),
    (
        {"objective": "survival:aft", "aft_loss_distribution": "logistic"},
        lambda labels: root(logistic_noise_slope, labels),
        EXACT,
    ),
    ({"objective": "survival:aft", "aft_loss_distribution": "extreme"}, np.mean, SMOOTHED),
]


def fitted(params, features=FEATURES, **info):
    data = hornbeam.DMatrix(features, **info)
    return hornbeam.train(params, data, ROUNDS).predict(data, strict_shape=True)


def by_group(statistic, labels):
    return np.array([statistic(labels[group::4]) for group in range(4)]).reshape(4, -1)


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize(("params", "best", "tolerance"), LOSSES, ids=[str(loss[0]) for loss in LOSSES])
def test_amounts(params, best, tolerance, kind):
    labels = LABELS[kind]
    bounds = {"label_lower_bound": labels, "label_upper_bound": labels}
    predictions = fitted(params, **(bounds if params["objective"] == "survival:aft" else {"label": labels}))
    expected = by_group(best, labels)
    assert abs(predictions[:4] - expected).max() < tolerance * np.ptp(expected)


@pytest.mark.parametrize("objective", ["reg:gamma", "reg:squaredlogerror", "count:poisson", "reg:tweedie"])
def test_relative_losses_fit_small_groups_beside_huge_ones(objective):
    params, best, _ = next(loss for loss in LOSSES if loss[0]["objective"] == objective)
    predictions = fitted(params, label=LABELS["heavy"])
    assert predictions[:4] == pytest.approx(by_group(best, LABELS["heavy"]), rel=0.02)


@pytest.mark.parametrize(
    ("params", "labels"), [({}, PLAIN / 4 - 1), ({"base_score": 9}, PLAIN - 1)], ids=["near -1", "high start"]
)
def test_squared_log_error_never_steps_past_minus_one(params, labels):
    predictions = fitted({"objective": "reg:squaredlogerror"} | params, label=labels)
    assert np.log1p(predictions[:4]) == pytest.approx(by_group(np.mean, np.log1p(labels)), abs=0.01)


def test_squared_error_keeps_a_small_signal_on_a_huge_level():
    predictions = fitted({}, label=PLAIN + 1e9)
    assert predictions[:4] - 1e9 == pytest.approx(by_group(np.mean, PLAIN), abs=0.01)


def test_expectiles_that_meet_part_again():
    labels = 1000.0 * GROUP + 10 * NOISE
    predictions = fitted({"objective": "reg:expectileerror", "expectile_alpha": LEVELS}, label=labels)
    assert np.diff(predictions[0]).min() > 2


@pytest.mark.parametrize("objective", ["binary:logistic", "binary:logitraw", "reg:logistic", "binary:hinge"])
def test_two_classes(objective):
    labels = np.array([2.0, 1.0, -1.0, -2.0])[GROUP] < NOISE
    predictions, chances = fitted({"objective": objective}, label=labels)[:4], by_group(np.mean, labels)
    expected = {"binary:logitraw": special.logit(chances), "binary:hinge": chances.round()}.get(
        objective, chances
    )
    assert predictions == pytest.approx(expected, rel=0.01)


def test_several_classes():
    labels = np.digitize(0.5 * GROUP + NOISE, [0, 1.5])
    expected = by_group(lambda each: np.bincount(each) / len(each), labels)
    assert fitted({"objective": "multi:softprob", "num_class": 3}, label=labels)[:4] == pytest.approx(
        expected, 0.01
    )


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_cox_finds_hazard_ratios(unit):
    times = np.random.default_rng(1).exponential(3.0**-GROUP)
    hazards = fitted({"objective": "survival:cox"}, label=np.where(times < 1, times, -1) * unit)[:4, 0]
    assert hazards / hazards[0] == pytest.approx([1, 3, 9, 27], rel=0.2)


def test_cox_stays_stable_on_many_rows():
    features = np.random.default_rng(1).normal(size=(30_000, 2))
    data, history = hornbeam.DMatrix(features, np.exp(features @ [1, 0.1])), {}
    hornbeam.train({"objective": "survival:cox"}, data, 10, evals=[(data, "all")], evals_result=history)
    assert (np.diff(history["all"]["cox-nloglik"]) < 0).all()


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("pairs", ["topk", "mean"])
@pytest.mark.parametrize("objective", ["rank:ndcg", "rank:map", "rank:pairwise"])
def test_rankers_find_the_order(objective, pairs, unbiased):
    order = np.random.default_rng(1).permutation(ROWS)
    params = {"objective": objective, "lambdarank_pair_method": pairs, "lambdarank_unbiased": unbiased}
    scores = fitted(params, FEATURES[order], label=(GROUP + NOISE > 2)[order], group=[20] * (ROWS // 20))
    assert (np.diff(scores[np.argsort(order)][:4, 0]) > 0).all()
