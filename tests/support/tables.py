"""Seeded tables for the tests of tree growth."""

import json

import numpy as np


def mixed_table(rows, seed=0, *, blanks=True, steps=20):
    """Columns of every kind that is stored differently, each with fewer than 256 distinct values."""
    random = np.random.default_rng(seed)
    X = np.round(random.normal(size=(rows, 36)) * steps).astype(np.float32)
    X[:, 1] = np.round(X[:, 1] / steps)
    X[:, 3:9] = np.eye(6)[random.integers(0, 6, rows)]
    X[:, 9] = X[:, 9].clip(min=steps)
    X[:, 10] = 7
    signal = (
        X[:, 0] / steps * X[:, 1] + X[:, 2] / steps + X[:, 3] - X[:, 5] + X[:, 9] / steps + np.sin(X[:, 11])
    )
    if blanks:
        X[random.random(rows) < 0.3, 2] = np.nan
        X[(signal > 2) & (random.random(rows) < 0.5), 12] = np.nan
    return X, signal - signal.mean() + random.normal(size=rows)


def trees_of(booster):
    """The trees in a model file of either library, as dictionaries of arrays."""
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    for tree in trees:  # a file that XGBoost must refuse has them in float64
        tree["split_conditions"] = np.float32(tree["split_conditions"])
    return [{name: np.array(value) for name, value in tree.items()} for tree in trees]
