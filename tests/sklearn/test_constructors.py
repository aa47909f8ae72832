"""What `help`, editors, type checkers and old pickles see of the estimators' parameters."""

import inspect
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import hornbeam as xgb
import hornbeam.dask
from hornbeam.params import DECLARATIONS
from hornbeam.params.declarations import NOT_IN_XGBOOST
from tests.support import stubs

ESTIMATORS = [getattr(home, name) for home in (xgb, hornbeam.dask) for name in home.__all__ if "XGB" in name]
USER_PROGRAM = """\
import numpy as np
import polars as pl

import hornbeam as xgb
from hornbeam.dask import DaskXGBClassifier

X, y = np.zeros((4, 2)), [0, 1, 0, 1]
model = xgb.XGBClassifier(max_depth=3, min_child_samples=5, class_weight="balanced", eta=0.1)
fitted: xgb.XGBClassifier = model.fit(X, y, eval_set=[(pl.DataFrame(X), pl.Series(y))])
base: xgb.XGBModel = xgb.XGBRFRegressor(n_estimators=5, subsample=0.5).fit(X, y, xgb_model=model)
probabilities: np.ndarray = fitted.predict_proba([[0.0, 1.0]])
xgb.interpret.shap_values(fitted, {"a": [1], "b": [2]})
xgb.XGBRegressor(max_depth="deep")  # wrong
xgb.XGBRanker(leaf_penalty=[1])  # wrong
xgb.XGBRFClassifier(n_estimators="many")  # wrong
DaskXGBClassifier(xgboost_compatible="yes")  # wrong
model.fit(3, y)  # wrong
model.fit(X, "label")  # wrong
depth: str = model.max_depth  # wrong
"""


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_help_describes_every_parameter_and_the_source_is_found(estimator):
    assert set(NOT_IN_XGBOOST) < set(inspect.signature(estimator).parameters)
    described = set(re.findall(r"^(\w+) : .*, default=.*\n    \S", estimator.__doc__, re.MULTILINE))
    assert [name for name, each in DECLARATIONS.items() if not {name, each.alias} & described] == []
    assert "max_depth : a whole number ≥ 0, default=None (means 6)\n" in estimator.__doc__
    assert "\nfeature_importances_ : " in estimator.__doc__
    assert f"class {estimator.__name__}(" in inspect.getsource(estimator)


def test_a_subclass_shows_its_own_defaults():
    assert re.search(r"^subsample : .*, default=0.8$", hornbeam.dask.DaskXGBRFRegressor.__doc__, re.MULTILINE)
    assert hornbeam.dask.DaskXGBRFClassifier().get_params()["objective"] == "binary:logistic"


def test_the_estimators_work_without_docstrings(run_python):
    program = "import hornbeam; print(hornbeam.XGBRFClassifier(leaf_penalty=1))"
    assert run_python(program, PYTHONOPTIMIZE="2") == "XGBRFClassifier(leaf_penalty=1)\n"


@pytest.mark.parametrize("path", stubs.STUBS, ids=lambda path: path.parent.name)
def test_the_stubs_are_current(path):
    assert path.read_text("utf-8") == stubs.stub_text(path), "run `make stubs`"


def test_mypy_finds_the_mistakes_of_a_program_and_no_others(tmp_path):
    (tmp_path / "program.py").write_text(USER_PROGRAM)
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(tmp_path / "program.py")]
    environment = os.environ | {"MYPYPATH": str(stubs.SOURCE.parent)}
    cache = f"--cache-dir={root / '.mypy_cache' / 'user'}"
    printed = subprocess.run([*command, cache], cwd=root, env=environment, capture_output=True, text=True)
    wrong = [number for number, line in enumerate(USER_PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(line) for line in re.findall(r"program.py:(\d+): error", printed.stdout)] == wrong, printed


def test_a_pickle_that_has_our_parameters_in_kwargs_opens_whole(X, y):
    fresh = xgb.XGBRegressor(n_estimators=2, min_child_samples=30, huber_slope=1.0)
    state = {name: value for name, value in vars(fresh).items() if name not in NOT_IN_XGBOOST}
    released = object.__new__(xgb.XGBRegressor)
    released.__dict__ = state | {"kwargs": {"min_child_samples": 30, "huber_slope": 1.0}}
    opened = pickle.loads(pickle.dumps(released))
    assert repr(opened) == repr(clone(opened)) == repr(fresh)
    assert np.array_equal(opened.fit(X, y).predict(X), fresh.fit(X, y).predict(X))
    assert opened.set_params(min_child_samples=2).get_xgb_params()["min_child_samples"] == 2


def test_pickles_name_the_modules_that_must_last():
    modules = {estimator.__module__.removeprefix("hornbeam.") for estimator in ESTIMATORS}
    assert modules == {
        "dask.estimators",
        *(f"sklearn.{name}" for name in ("classifier", "estimator", "forests", "ranker")),
    }
