"""Keep small models from the installed release of XGBoost, with its predictions, in xgboost-<release>.npz.

Run it with the Python of an environment that has that release.
"""

from pathlib import Path

import numpy as np
import xgboost

RELEASE = tuple(map(int, xgboost.__version__.split(".")[:2]))

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 3)).astype(np.float32)
X[:, 2] = rng.integers(0, 6, 80)
signal = X[:, 0] + X[:, 2] % 2 * 2
X[rng.random(80) < 0.2, 0] = np.nan
binary, classes, positive = signal > 1.5, np.digitize(signal, [0, 2]), np.exp(signal / 2)
pair = np.column_stack([signal, 3 - 2 * signal])

cases = {
    "squared": ({}, signal),
    "logistic": ({"objective": "binary:logistic", "scale_pos_weight": 1.7}, binary),
    "raw": ({"objective": "binary:logitraw"}, binary),
    "hinge": ({"objective": "binary:hinge"}, binary),
    "classes": ({"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}, classes),
    "poisson": ({"objective": "count:poisson"}, positive),
    "tweedie": ({"objective": "reg:tweedie"}, positive),
    "cox": ({"objective": "survival:cox"}, positive),
    "ranking": ({"objective": "rank:ndcg"}, classes),
    "targets": ({}, pair),
    "dropout": ({"booster": "dart", "rate_drop": 0.5, "one_drop": 1}, signal),
    "pruned": ({"tree_method": "exact", "gamma": 2, "max_depth": 4}, signal),
    "categories": ({}, signal),
}
if RELEASE >= (2, 0):
    cases["vector"] = ({"multi_strategy": "multi_output_tree"}, pair)
    cases["quantile"] = ({"objective": "reg:quantileerror", "quantile_alpha": np.array([0.1, 0.9])}, signal)

kept = {"X": X}
for name, (params, labels) in cases.items():
    types = ["q", "q", "c"] if name == "categories" else None
    data = xgboost.DMatrix(X, labels.astype(np.float32), feature_types=types, enable_categorical=True)
    if name == "ranking":
        data.set_group([10] * 8)
    booster = xgboost.train({"tree_method": "hist", "max_depth": 2, "nthread": 1, **params}, data, 2)
    kept[f"{name}.predictions"] = booster.predict(data)
    for form in ("json", "ubj"):
        kept[f"{name}.{form}"] = np.frombuffer(booster.save_raw(form), np.uint8)
np.savez_compressed(Path(__file__).with_name(f"xgboost-{xgboost.__version__}.npz"), **kept)
