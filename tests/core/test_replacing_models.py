"""A read that races with `load_model` or `fit` sees one model or the other.

The race is played out at every line: a tracer replaces the model just as the read reaches it.
"""

import copy
import itertools
import pickle
import sys

import numpy as np
import pandas as pd
import pytest

import hornbeam as xgb

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RANDOM.integers(-2, 3, 60).astype(float), "kind": RANDOM.choice(list("abc"), 60)})
ROW = np.array([[1.0, 2.0]])
TRACED = ("hornbeam.core", "hornbeam.sklearn", "hornbeam.interpret")


def replacing_at(step, replace, read):
    """What `read` gives if `replace` runs before its line number `step`, and whether it got so far."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith(TRACED):
            return None
        if event == "line" and next(lines) == step:
            replace()
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        result = read()
    finally:
        sys.settrace(earlier)
    return result, next(lines) > step


def check_every_step(make, replace, read):
    changed = make()
    replace(changed)
    allowed = {repr(read(make())), repr(read(changed))}
    assert len(allowed) == 2
    for step in itertools.count():
        holder = make()
        result, reached = replacing_at(step, lambda: replace(holder), lambda: read(holder))  # noqa: B023
        assert repr(result) in allowed, f"at step {step}"
        if not reached:
            break


@pytest.fixture(scope="module")
def files():
    """Two classifiers that differ in link, classes, rounds, marker and the codes of their levels."""
    first = xgb.XGBClassifier(n_estimators=2, missing=-1).fit(FRAME, np.where(FRAME.x > 0, "up", "down"))
    more = pd.concat([FRAME, FRAME.assign(kind="A")])
    second = xgb.XGBClassifier(n_estimators=3, missing=2).fit(more, more.x.astype(int) + 10)
    return first.get_booster().save_raw(), second.get_booster().save_raw()


@pytest.mark.parametrize(
    "read",
    [
        lambda booster: booster.inplace_predict(FRAME[:3], iteration_range=(1, 0)),
        lambda booster: booster.predict(xgb.DMatrix(FRAME[:3])),
        lambda booster: booster.predict(xgb.DMatrix(FRAME[:3]), pred_leaf=True, strict_shape=True),
        lambda booster: booster.get_dump(),
        lambda booster: booster.save_config(),
        lambda booster: booster[1:].get_dump(),
        lambda booster: [each.get_dump() for each in booster],
        lambda booster: pickle.loads(pickle.dumps(booster)).save_config(),
    ],
)
def test_a_booster_during_load_model(files, read):
    start = xgb.Booster(model_file=files[0])
    check_every_step(start.copy, lambda booster: booster.load_model(files[1]), read)


def test_the_shortcut_for_one_row_during_load_model():
    data = xgb.DMatrix(RANDOM.normal(size=(50, 2)), RANDOM.random(50))
    first, second = (xgb.train({"objective": name}, data, 2) for name in ("reg:logistic", "reg:gamma"))

    def warmed():
        booster = first.copy()
        booster.inplace_predict(ROW)
        return booster

    for make in (first.copy, warmed):
        check_every_step(make, lambda b: b.load_model(second.save_raw()), lambda b: b.inplace_predict(ROW))


@pytest.mark.parametrize(
    "read",
    [
        lambda model: model.predict(FRAME[:20]),
        lambda model: model.predict_proba(FRAME[:20]),
        lambda model: model.apply(FRAME[:20]),
        lambda model: xgb.interpret.shap_values(model, FRAME[:3]),
    ],
)
@pytest.mark.parametrize("way", ["load_model", "fit", "its booster"])
def test_an_estimator_while_its_model_is_replaced(files, read, way):
    start = xgb.XGBClassifier()
    start.load_model(files[0])
    replace = {
        "load_model": lambda model: model.load_model(files[1]),
        "fit": lambda model: model.set_params(n_estimators=1).fit(FRAME, FRAME.kind),
        "its booster": lambda model: model.get_booster().load_model(files[1]),
    }[way]
    check_every_step(lambda: copy.deepcopy(start), replace, read)


def test_a_prediction_at_any_step_of_load_model(files):
    def loaded(file):
        model = xgb.XGBClassifier()
        model.load_model(file)
        return model

    allowed = {repr(loaded(file).predict_proba(FRAME)) for file in files}
    for step in itertools.count(0, 5):
        model, seen = loaded(files[0]), []
        _, reached = replacing_at(
            step,
            lambda: seen.append(repr(model.predict_proba(FRAME))),  # noqa: B023
            lambda: model.load_model(files[1]),  # noqa: B023
        )
        assert allowed.issuperset(seen), f"at step {step}"
        if not reached:
            break
