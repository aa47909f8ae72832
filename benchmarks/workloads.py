"""The training jobs that are timed: generated tables, and real ones from a data folder."""

import json
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.datasets import load_svmlight_file

ROUNDS = 100
SETTINGS = {"max_depth": 6, "learning_rate": 0.1, "max_bin": 256, "reg_lambda": 1.0, "min_child_weight": 1.0}
OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "regression": "reg:squarederror",
    "count": "count:poisson",
    "survival": "survival:cox",
    "ranking": "rank:ndcg",
    "relevance": "rank:map",
    "amount": "reg:gamma",
}


@dataclass
class Part:
    X: object
    y: np.ndarray
    qid: np.ndarray | None = None

    def take(self, rows):
        X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        return Part(X, self.y[rows], None if self.qid is None else self.qid[rows])

    def bounds(self):
        return {"label_lower_bound": abs(self.y), "label_upper_bound": np.where(self.y > 0, self.y, np.inf)}


@dataclass
class Job:
    """With `estimator`, the fit uses the scikit-learn interface and scores the test set every round."""

    train: Part
    test: Part
    params: dict = field(default_factory=dict)
    estimator: bool = False
    rounds: int = ROUNDS


def split(whole, task, seed, *, estimator=False, **params):
    """Four fifths to train on, by query if there are queries."""
    random, rows = np.random.default_rng(seed), len(whole.y)
    if whole.qid is None:
        train, test = np.split(random.permutation(rows), [rows * 4 // 5])
    else:
        held_out = random.random(whole.qid.max() + 1)[whole.qid] < 0.2
        train, test = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    classes = {"num_class": int(whole.y.max()) + 1} if task == "multiclass" else {}
    params = SETTINGS | {"objective": OBJECTIVES[task]} | classes | params
    return Job(whole.take(train), whole.take(test), params, estimator)


def _signal(X, random):
    if scipy.sparse.issparse(X):
        signal = X @ random.normal(size=X.shape[1])
        return (signal - signal.mean()) / signal.std()
    used = np.nan_to_num(X[:, random.permutation(X.shape[1])[:12]])
    used = np.tanh((used - used.mean(axis=0)) / used.std(axis=0) / 2) * 2
    signal = used @ random.normal(size=used.shape[1]) / 3 + used[:, 0] * used[:, 1] + np.sin(2 * used[:, 2])
    return signal / signal.std()


def _labels(task, X, random):
    rows = X.shape[0]
    if task == "multiclass":
        scores = [2 * _signal(X, random) + random.gumbel(size=rows) for _ in range(10)]
        return np.argmax(scores, axis=0).astype(float)
    noisy = _signal(X, random) + random.normal(size=rows) / 2
    if task == "survival":
        return np.exp(noisy) * random.choice([-1, 1], rows, p=[0.3, 0.7])  # negative times are censored
    if task in ("count", "amount"):
        return random.poisson(np.exp(noisy / 2)).astype(float) if task == "count" else np.exp(noisy)
    if task == "ranking":
        return np.digitize(noisy, [0.3, 1, 1.6, 2.2]).astype(float)
    return (noisy > 0).astype(float) if task in ("binary", "relevance") else noisy


def generated(rows, columns, seed, *, task="binary", messy=False, **params):
    """`rows` to train on. Messy columns are by turns normal, skewed, few-valued and partly blank."""
    random, rows = np.random.default_rng(seed), rows * 5 // 4
    X = random.standard_normal((rows, columns), np.float32)
    if messy:
        X[:, 1::4] = np.exp(2 * X[:, 1::4])
        X[:, 2::4] = np.round(X[:, 2::4] * random.uniform(0.4, 4, X[:, 2::4].shape[1]))
        X[:, 3::4][random.random(X[:, 3::4].shape) < 0.2] = np.nan
    return _labelled(X, task, random, seed, params)


def _labelled(X, task, random, seed, params):
    rows, ranks = X.shape[0], OBJECTIVES[task].startswith("rank")
    qid = np.sort(random.integers(0, max(rows // 100, 25), rows)) if ranks else None
    return split(Part(X, _labels(task, X, random), qid), task, seed, **params)


def stored_in_a_row(columns):
    return round(columns**0.5)


def in_form(form, rows, columns, seed, *, task, **params):
    """A dense, messy or sparse table, or a frame: messy, with its few-valued columns as categories."""
    if form == "sparse":
        random, share = np.random.default_rng(seed), stored_in_a_row(columns) / columns
        X = scipy.sparse.random(rows * 5 // 4, columns, share, "csr", np.float32, random)
        return _labelled(X, task, random, seed, params)
    job = generated(rows, columns, seed, task=task, messy=form != "dense", **params)
    if form == "frame":
        whole = pd.DataFrame(np.concatenate([job.train.X, job.test.X])).add_prefix("x")
        whole = whole.assign(
            **{name: whole[name].astype(int).astype("category") for name in whole.columns[2::4]}
        )
        job.train.X, job.test.X = whole[: len(job.train.y)], whole[len(job.train.y) :]
    return job


def one_hot(rows, variables, levels, seed, **params):
    random, rows = np.random.default_rng(seed), rows * 5 // 4
    chances = 1 / np.arange(1, levels + 1)
    columns = random.choice(levels, (rows, variables), p=chances / chances.sum()) + levels * np.arange(
        variables
    )
    parts = np.ones(columns.size, np.float32), columns.ravel(), np.arange(rows + 1) * variables
    X = scipy.sparse.csr_matrix(parts, shape=(rows, variables * levels))
    signal = X @ random.normal(size=X.shape[1])
    y = signal - signal.mean() + signal.std() / 2 * random.normal(size=rows) > 0
    return split(Part(X, y.astype(float)), "binary", seed, **params)


def real(folder, name, estimator, seed):
    about = json.loads((folder / "index.json").read_text())[name]
    if about["format"] == "libsvm":
        X, y, qid = load_svmlight_file(str(folder / about["file"]), query_id=True, dtype=np.float32)
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return split(Part(X, y, qid if len(qid) else None), about["task"], seed, estimator=estimator)
    frame = pd.read_parquet(folder / about["file"])
    X, y = frame.drop(columns=about["not_features"]), frame[about["target"][0]]
    if about["task"] in ("binary", "multiclass"):
        y = y.astype("category").cat.codes
    elif about["task"] == "survival":
        y = y * (2 * frame[about["target"][1]].astype(int) - 1)
    levels = [column for column in X if not pd.api.types.is_numeric_dtype(X[column])]
    X = X.astype(dict.fromkeys(levels + about.get("integer_categoricals", []), "category"))
    X = X if estimator else np.ascontiguousarray(X.to_numpy(np.float32))
    return split(Part(X, y.to_numpy(float)), about["task"], seed, estimator=estimator)


def suites(folder):
    """Suite -> workload -> a function from a seed to its job."""
    medium = partial(generated, 100_000, 28, messy=True)
    core = {
        "2,000 x 20": partial(generated, 2_000, 20),
        "2,000 x 20, messy, regression": partial(generated, 2_000, 20, messy=True, task="regression"),
        "50,000 x 28": partial(generated, 50_000, 28),
        "50,000 x 28, messy, regression": partial(generated, 50_000, 28, messy=True, task="regression"),
        "1,000,000 x 28": partial(generated, 1_000_000, 28),
        "1,000,000 x 28, messy": partial(generated, 1_000_000, 28, messy=True),
        "50,000 x 500": partial(generated, 50_000, 500),
    }
    features = {
        "exact": partial(generated, 30_000, 28, messy=True, tree_method="exact"),
        "approx": partial(medium, tree_method="approx"),
        "lossguide, 255 leaves": partial(medium, grow_policy="lossguide", max_leaves=255, max_depth=0),
        "depth 12": partial(medium, max_depth=12),
        "sampling": partial(medium, subsample=0.7, colsample_bytree=0.7),
        "constraints": partial(medium, monotone_constraints=(1, -1, 0, 0) * 7),
        "ranking, 500,000 rows": partial(generated, 500_000, 28, task="ranking"),
        "survival": partial(medium, task="survival"),
        "quantile": partial(medium, task="regression", objective="reg:quantileerror", quantile_alpha=0.9),
        "10 classes": partial(generated, 50_000, 28, messy=True, task="multiclass"),
        "one-hot, 200,000 x 4,000": partial(one_hot, 200_000, 20, 200),
    }
    if folder is None:
        return {"core": core, "features": features}
    core |= {name: partial(real, folder, name, False) for name in ("higgs", "covertype", "mnist")}
    names = json.loads((folder / "index.json").read_text())
    return {
        "core": core,
        "features": features,
        "real": {name: partial(real, folder, name, True) for name in names},
    }
