"""The tour of objectives and metrics."""

from itertools import product
from typing import Any

import numpy as np

from hornbeam.core import DMatrix
from hornbeam.metrics import METRICS
from hornbeam.metrics.pointwise import Pointwise
from hornbeam.model.objective_facts import FACTS
from hornbeam.runtime import Array
from hornbeam.warmup.tables import SMALL, features, fit, labels_for

ALPHAS: dict[str, Any] = {"quantile_alpha": [0.1, 0.9], "expectile_alpha": [0.1, 0.9]}
ONE_ALPHA: dict[str, Any] = {"quantile_alpha": 0.5, "expectile_alpha": 0.5}
POINTWISE_METRICS = [
    "tweedie-nloglik@1.5" if name == "tweedie-nloglik" else name
    for name, metric in METRICS.items()
    if issubclass(metric, Pointwise)
]


def _classes(X: Array) -> Array:
    return (labels_for(X) > 5).astype(float)


def objectives_and_metrics() -> None:
    """Each objective that does not rank, with its own metrics, from its intercept and from base margins."""
    X = features(SMALL)
    classes, times = _classes(X), 0.25 + _classes(X) / 2
    for (objective, facts), alphas in product(FACTS.items(), (ONE_ALPHA, ALPHAS)):
        if facts.task == "ranking":
            continue
        params = {"objective": objective, "eval_metric": [facts.metric, *facts.further_metrics], **alphas}
        if objective == "reg:tweedie":
            del params["eval_metric"]  # the default one names the variance power
        if facts.task == "multiclass":
            params["num_class"] = 2
        data = DMatrix(
            X, classes if facts.classifies else times, label_lower_bound=times, label_upper_bound=times
        )
        margins = fit(params, data, data).predict(data, output_margin=True)
        data.set_base_margin(margins + 5)
        fit(params, data)
    for noise in ("normal", "logistic", "extreme"):
        metrics = ["aft-nloglik", "interval-regression-accuracy"]
        data = DMatrix(X, label_lower_bound=times, label_upper_bound=times)
        fit({"objective": "survival:aft", "aft_loss_distribution": noise, "eval_metric": metrics}, data, data)
    fit({"objective": "reg:absoluteerror"}, DMatrix(X, np.append(1e12, labels_for(X)[1:])))  # a wild label
    data = DMatrix(X, classes)
    fit({"objective": "binary:logistic", "eval_metric": ["auc", "aucpr", "ams@0.2"]}, data, data)


def metrics_of_other_links() -> None:
    """Each pointwise metric of the predictions of each link."""
    X = features(SMALL)
    data, ones = DMatrix(X, _classes(X)), DMatrix(X, np.ones(SMALL))  # every metric takes a label of 1
    for objective in ("reg:squarederror", "binary:logistic", "binary:hinge", "count:poisson"):
        fit({"objective": objective, "eval_metric": POINTWISE_METRICS, **ONE_ALPHA}, data, ones)


def ranking() -> None:
    """Each ranking objective with each way to pair rows, on short queries and on long ones."""
    X = features(SMALL)
    objectives = [name for name, facts in FACTS.items() if facts.task == "ranking"]
    metrics = ["ndcg", "ndcg-", "map", "map-", "pre", "auc", "aucpr"]
    for size, method, unbiased in product((5, SMALL), ("topk", "mean"), (False, True)):
        data = DMatrix(X, _classes(X), qid=np.arange(SMALL) // size)
        pairs = {"lambdarank_pair_method": method, "lambdarank_unbiased": unbiased}
        for objective in objectives:
            fit({"objective": objective, "eval_metric": metrics, **pairs}, data, data)
