"""Small models trained by XGBoost, one for each objective and kind of tree."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

from hornbeam.data.readers.containers import read_like
from hornbeam.inference.predictor import Predictor
from hornbeam.model import files
from hornbeam.model.objective_facts import link_of

KEPT = Path(__file__).parent / "model_files"
ROWS = 240
POSITIVE = (
    "reg:squaredlogerror",
    "count:poisson",
    "reg:gamma",
    "reg:tweedie",
    "survival:cox",
    "survival:aft",
)
BINARY = ("reg:logistic", "binary:logistic", "binary:logitraw", "binary:hinge", "rank:map")
VECTOR = {"multi_strategy": "multi_output_tree"}

CASES = {
    **{name: {"objective": name} for name in (*POSITIVE, *BINARY, "reg:squarederror", "reg:absoluteerror")},
    "reg:tweedie": {"objective": "reg:tweedie", "tweedie_variance_power": 1.3},
    "survival:aft": {"objective": "survival:aft", "aft_loss_distribution": "logistic"},
    "reg:pseudohubererror": {"objective": "reg:pseudohubererror", "huber_slope": 2.7},
    "reg:quantileerror": {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]},
    "reg:expectileerror": {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.5, 0.9]},
    "multi:softprob": {"objective": "multi:softprob", "num_class": 3},
    "multi:softmax": {"objective": "multi:softmax", "num_class": 3},
    "rank:pairwise": {"objective": "rank:pairwise", "lambdarank_pair_method": "mean"},
    "rank:ndcg": {"objective": "rank:ndcg"},
    "unbiased": {"objective": "rank:ndcg", "lambdarank_unbiased": True, "lambdarank_num_pair_per_sample": 4},
    "targets": {},
    "vector targets": VECTOR,
    "vector classes": {"objective": "multi:softprob", "num_class": 3, **VECTOR},
    "vector categories": VECTOR,
    "categories": {},
    "dropout": {"rate_drop": 0.5, "one_drop": True},
    "vector dropout targets": {"rate_drop": 0.5, "one_drop": True, **VECTOR},
    "parallel": {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "subsample": 0.7},
    "pruned": {"tree_method": "exact", "gamma": 6, "max_depth": 5},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 11, "max_depth": 0},
    "stumps": {"gamma": 1e9},
}


def features(case):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(ROWS, 4)).astype(np.float32)
    numbers[rng.random(ROWS) < 0.2, 1] = np.nan
    if "categories" not in case:
        return numbers
    words = pd.Categorical(rng.choice(["ash", "élm", "oak", "yew", "松", None], ROWS))
    sizes = pd.Categorical(rng.choice([30, -10, 20], ROWS))
    plain = {"x": numbers[:, 0], "gaps": numbers[:, 1], "n": rng.integers(0, 9, ROWS)}
    return pd.DataFrame({**plain, "flag": numbers[:, 3] > 0, "word": words, "size": sizes})


def data(case, library=xgboost):
    X, objective = features(case), CASES[case].get("objective", "")
    if "categories" in case:
        y = (X.x + 0.3 * X.n + 2 * X.flag + 3 * (X.word.cat.codes % 2) + X["size"].cat.codes).to_numpy(float)
    else:
        y = 2 * X[:, 0] + 3 * np.isnan(X[:, 1]) + X[:, 2] * X[:, 3]
    if objective in BINARY:
        y = y > 0.5
    elif objective in POSITIVE:
        y = np.exp(y / 3)
    elif objective.startswith(("multi", "rank")):
        y = np.digitize(y, [-1, 2])
    elif "targets" in case or "vector" in case:
        y = np.column_stack([y, 5 - y, abs(y), y**2])
    if objective == "survival:aft":
        return library.DMatrix(X, label_lower_bound=y, label_upper_bound=1.5 * y)
    return library.DMatrix(X, y, qid=np.arange(ROWS) // 12 if objective.startswith("rank") else None)


def train(case, library=xgboost, rounds=4):
    return library.train({"max_depth": 3, "nthread": 1, **CASES[case]}, data(case, library), rounds)


trained = cache(train)


def loaded(case):
    return files.load(trained(case).save_raw())


def predictions(model, X):
    margins = Predictor(model).margins(read_like(X, model.schema))
    return link_of(model.params).predictions(margins).squeeze()


def in_xgboost(raw):
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(raw))
