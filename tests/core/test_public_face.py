"""What a user sees of the classes: their help, source, repr and pickles."""

import inspect
import pickle
import pickletools
import pydoc

import numpy as np
import pytest

import hornbeam as xgb


class Tagged(xgb.Booster):
    pass


def test_help_shows_a_booster_as_one_class():
    assert "inherited from" not in pydoc.render_doc(xgb.Booster)


@pytest.mark.parametrize("name", ["Booster", "DMatrix", "QuantileDMatrix", "ExtMemQuantileDMatrix"])
def test_the_source_of_a_class_is_found(name):
    assert inspect.getsource(getattr(xgb, name)).startswith(f"class {name}")


def test_pickles_name_no_module_inside_core(X, y):
    dtrain = xgb.DMatrix(X, y)
    for original in (dtrain, xgb.QuantileDMatrix(X, y), xgb.train({}, dtrain, 2)):
        pickled = pickle.dumps(original)
        texts = [value for _, value, _ in pickletools.genops(pickled) if isinstance(value, str)]
        assert {text for text in texts if text.startswith("hornbeam.core")} == {"hornbeam.core"}
        assert repr(pickle.loads(pickled)) == repr(original)


def test_a_subclass_survives_pickling_after_one_row_was_predicted(X, y):
    booster = Tagged(model_file=xgb.train({}, xgb.DMatrix(X, y), 2))
    booster.tag = "mine"
    expected = booster.inplace_predict(X[:1])
    for twin in (pickle.loads(pickle.dumps(booster)), booster.copy()):
        assert (type(twin), twin.tag) == (Tagged, "mine")
        assert twin.inplace_predict(X[:1]) == expected


def test_reprs(X, y):
    assert repr(xgb.Booster()) == "<Booster objective='reg:squarederror' rounds=0 features=0>"
    assert repr(xgb.DMatrix(X)) == "<DMatrix rows=200 features=3>"
    ranked = xgb.QuantileDMatrix(X, y, group=[150, 50], weight=np.ones(2))
    assert repr(ranked) == "<QuantileDMatrix rows=200 features=3 with label, weight, queries>"
