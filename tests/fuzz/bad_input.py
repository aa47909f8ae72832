"""Random parameters and arrays, each of which must be refused with a cause or train a sound model."""

import math
import re
from pathlib import Path

import numpy as np
import scipy.sparse

import hornbeam as xgb
from tests.fuzz.recipes import pick

MANUAL = (Path(__file__).parents[2] / "docs" / "parameters.md").read_text(encoding="utf-8")
PARAMETERS = re.findall(r"^\| `(\w+)`", MANUAL.partition("## Names without effect")[0], re.MULTILINE)
ODD_VALUES = [
    0,
    1,
    2,
    -1,
    0.5,
    1e-30,
    1e30,
    1e300,
    2**31,
    2**64,
    math.nan,
    math.inf,
    True,
    "",
    "1",
    "x",
    [],
    [1],
    {},
]
ODD_CELLS = [0.0, -0.0, 1e-45, 3e38, -3e38, 1e300, math.inf, -math.inf, math.nan]
# Large values of these are honest requests for much.
SIZES = ("num_class", "num_target", "num_parallel_tree", "nthread")
USUAL = {
    "max_depth": [0, 1, 3, 40],
    "max_leaves": [0, 1, 2, 7],
    "max_bin": [2, 3, 256],
    "grow_policy": ["depthwise", "lossguide"],
    "min_child_weight": [0, 1, 1e9],
    "reg_lambda": [0, 1],
    "learning_rate": [0, 0.3, 5],
    "subsample": [1e-9, 0.5],
    "colsample_bynode": [0, 0.5],
    "rate_drop": [0.5, 1],
    "num_parallel_tree": [2],
    "nthread": [1, 3],
}
TASKS = [
    {},
    {"objective": "binary:logistic"},
    {"objective": "multi:softprob", "num_class": 3},
    *({"objective": name} for name in ("count:poisson", "reg:gamma", "reg:absoluteerror", "survival:cox")),
    *({"tree_method": name} for name in ("exact", "approx")),
    {"objective": "rank:ndcg"},
    {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
    {"num_class": 3, "multi_strategy": "multi_output_tree"},
    {"sampling_method": "gradient_based"},
    {"sparse_absent": "missing"},
]


def spoilt(rng, values, chance):
    if values.size and rng.random() < chance:
        values.flat[rng.integers(values.size, size=3)] = pick(rng, ODD_CELLS)
    return values


def random_params(rng):
    params = pick(rng, TASKS) | {
        name: pick(rng, values) for name, values in USUAL.items() if rng.random() < 0.25
    }
    if rng.random() < 0.5:
        name, value = pick(rng, PARAMETERS), pick(rng, ODD_VALUES)
        params[name] = 2 if name in SIZES and value == 2**31 else value
    return params


def random_features(rng, rows, columns):
    values = spoilt(rng, rng.normal(size=(rows, columns)).round(pick(rng, [0, 3])), 0.4)
    values = values.astype(pick(rng, ["f4", "f4", "f8", ">f8", "f2", "i1", "u8", "?"]))
    forms = [
        np.asarray,
        np.asfortranarray,
        np.ndarray.tolist,
        np.ma.masked_invalid,
        lambda array: array[::-1, ::-1],
    ]
    return pick(rng, [*forms, lambda array: scipy.sparse.csr_array(array.astype(np.float32))])(values)


def check(seed):
    """Returns the model and its margins as bytes, or nothing if the input was refused."""
    rng = np.random.default_rng(seed)
    rows, columns = pick(rng, [0, 1, 2, 7, 65, 65, 300, 300]), pick(rng, [1, 2, 9])
    params, features = random_params(rng), random_features(rng, rows, columns)
    labels = spoilt(rng, rng.integers(2, size=rows + (rng.random() < 0.03)) * 1.0, 0.1)
    given = {"weight": spoilt(rng, rng.integers(3, size=rows) * pick(rng, [1.0, 1e-20, 1e20]), 0.2)}
    given |= {"base_margin": spoilt(rng, rng.normal(size=rows), 0.3), "qid": rng.integers(3, size=rows)}
    given = {name: values for name, values in given.items() if rng.random() < 0.25}
    other = random_features(rng, pick(rng, [1, 70]), columns)
    try:
        data = pick(rng, [xgb.DMatrix, xgb.DMatrix, xgb.QuantileDMatrix])(features, labels, **given)
        model = xgb.train(params, data, 3, evals=[(data, "train")], verbose_eval=False)
    except xgb.HornbeamError:
        return []
    margins = model.inplace_predict(other, predict_type="margin")
    assert not np.isnan(margins).any()
    assert not np.isnan(model.predict(data)).any()
    loaded = xgb.Booster(model_file=model.save_raw())
    np.testing.assert_array_equal(loaded.inplace_predict(other, predict_type="margin"), margins)
    return [model.save_raw(), margins.tobytes()]
