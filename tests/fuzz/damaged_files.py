"""Model files with random damage, each of which must be refused or give a sound model."""

import json
import random
from functools import cache

import numpy as np

import hornbeam as xgb
from tests.fuzz.chosen import CHOSEN
from tests.fuzz.jobs import Job

SPECIMENS = ("categories", "vector-leaves", "sampling", "timestamps", "frame", "ndcg")
DROP = object()  # in place of a value: remove the member
ODD_VALUES = [
    *(DROP, None, True, -1, 0, 1, 2, 7, 2**31, 2**63 - 1, 2**70, 0.5, 1e39, np.nan, np.inf, -np.inf),
    *(
        "",
        "0",
        "1",
        "3",
        "-1",
        "nan",
        "inf",
        "[]",
        "[1,2]",
        "1e99",
        "9" * 30,
        "é",
        "object",
        "datetime64[zz]",
    ),
    *([], [[]], [0], [0.5], ["a"], [None], {}, {"0": 0}, {"values": 3}, {"floats": ["x"]}),
]


def with_odd_value(node, rng):
    """A copy in which one member, at any depth and inside the extras too, is replaced."""
    if isinstance(node, str) and node.startswith("{"):
        return json.dumps(with_odd_value(json.loads(node), rng))
    node = node.copy()
    weights = [len(str(each)) ** 0.5 for each in (node.values() if isinstance(node, dict) else node)]
    (name,) = rng.choices(list(node) if isinstance(node, dict) else range(len(node)), weights)
    nested = node[name] and (isinstance(node[name], dict | list) or name == "hornbeam")
    node[name] = with_odd_value(node[name], rng) if nested and rng.random() < 0.93 else rng.choice(ODD_VALUES)
    if node[name] is DROP:
        del node[name]
    return node


def with_odd_bytes(raw, rng):
    at, other = rng.randrange(len(raw)), rng.randrange(len(raw))
    piece = rng.choice([rng.randbytes(1), b"\xff", b"\0", b"9", b"", raw[other : other + rng.randrange(40)]])
    return raw[:at] + piece + raw[at + rng.choice([len(piece), len(piece), 0, 1]) :]


@cache
def specimen(name):
    job = Job(CHOSEN[name])
    model, _ = job.train(rounds=2, max_depth=3)
    return job, bytes(model.save_raw("json")), bytes(model.save_raw("ubj"))


def check(seed):
    """Returns the model as it is saved again, or nothing if the file was refused."""
    rng = random.Random(seed)
    job, text, binary = specimen(rng.choice(SPECIMENS))
    if rng.random() < 0.4:
        damaged = json.dumps(with_odd_value(json.loads(text), rng)).encode()
    else:
        damaged = with_odd_bytes(rng.choice([text, binary, binary]), rng)
    try:
        model = xgb.Booster(model_file=bytearray(damaged))
    except xgb.HornbeamError:
        return []
    model.get_dump(with_stats=True)
    saved = model.save_raw()
    assert xgb.Booster(model_file=saved).save_raw() == saved

    data = job.matrix(job.fresh_cells[:30])
    try:
        margins = model.predict(data, output_margin=True)
    except xgb.HornbeamError:  # the damage renamed a feature, or changed its type
        return [saved]
    assert np.isfinite(margins).all()
    model.predict(data, pred_leaf=True)
    model.predict(data, pred_contribs=True)
    return [saved, margins.tobytes()]
