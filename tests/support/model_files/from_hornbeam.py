"""Keep small models of this release, with their margins, in hornbeam-<release>.npz.

Run it once for a release that changes the format. Every later release must open the files as they are.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import hornbeam


def frame(numbers):
    return pd.DataFrame(
        {
            "x": np.where(numbers[:, 0] < -1, -999, numbers[:, 0]),
            "word": pd.Categorical(np.array(["ash", "élm", "oak"])[np.digitize(numbers[:, 1], [-0.5, 0.5])]),
            "share": pd.Categorical(np.where(numbers[:, 2] > 0, 0.25, 0.75)),
            "when": pd.to_datetime(1_700_000_000 + np.arange(len(numbers)), unit="s"),
        }
    )


def models(X, y):
    small = {"n_estimators": 3, "max_depth": 2, "learning_rate": 0.25, "missing": -999}
    plain, labels = X.drop(columns="when"), np.array(["low", "mid", "top"])[np.digitize(y, [0, 2])]
    yield "classes", hornbeam.XGBClassifier(rate_drop=0.5, one_drop=True, **small).fit(plain, labels)
    yield "wide", hornbeam.XGBRegressor(**small).fit(X, 1e9 + y + 5 * (np.arange(len(y)) > 40))
    yield (
        "vector",
        hornbeam.XGBRegressor(multi_strategy="multi_output_tree", **small).fit(plain, np.c_[y, -y]),
    )
    ranker = hornbeam.XGBRanker(lambdarank_unbiased=True, lambdarank_num_pair_per_sample=4, **small)
    yield "ranking", ranker.fit(plain, np.digitize(y, [0, 2]), qid=np.arange(len(y)) // 10)


if __name__ == "__main__":
    numbers = np.random.default_rng(0).normal(size=(80, 3))
    X, kept = frame(numbers), {"numbers": numbers}
    for name, model in models(X, numbers[:, 0] + 2 * (X.word == "élm").to_numpy() + 2 * (numbers[:, 2] > 0)):
        booster = model.get_booster()
        kept[f"{name}.margins"] = model.predict(X[booster.feature_names], output_margin=True)
        kept[f"{name}.pickle"] = np.frombuffer(pickle.dumps(booster), np.uint8)
        for form in ("json", "ubj"):
            kept[f"{name}.{form}"] = np.frombuffer(booster.save_raw(form), np.uint8)
    with Path(__file__).with_name(f"hornbeam-{hornbeam.__version__}.npz").open("xb") as file:
        np.savez_compressed(file, **kept)
