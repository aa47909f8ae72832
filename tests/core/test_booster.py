import copy
import io
import json
import pickle

import numpy as np
import pytest

import hornbeam as xgb
import hornbeam.interpret
from hornbeam import HornbeamError

xgboost = pytest.importorskip("xgboost")

TASKS = {
    "regression": {},
    "binary": {"objective": "binary:logistic"},
    "softmax": {"objective": "multi:softmax", "num_class": 3, "num_parallel_tree": 2},
    "softprob": {"objective": "multi:softprob", "num_class": 3},
}
KINDS = [{}, *({name: True} for name in ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions"))]


@pytest.fixture
def model(X, y):
    return xgb.train({"eta": 0.2, "max_depth": 3}, xgb.DMatrix(X, y, feature_names=list("abc")), 6)


@pytest.mark.parametrize("task", TASKS)
def test_predictions_have_the_values_and_shapes_of_xgboost(task, X, classes):
    labels = classes > 0 if task == "binary" else classes
    theirs = xgboost.train(TASKS[task] | {"max_depth": 3}, xgboost.DMatrix(X, labels), 3)
    ours = xgb.Booster(model_file=theirs.save_raw())
    for kind in [*KINDS, {"pred_contribs": True, "approx_contribs": True}]:
        for options in ({}, {"strict_shape": True}, {"iteration_range": (0, 1)}):
            found = ours.predict(xgb.DMatrix(X), **kind, **options)
            expected = theirs.predict(xgboost.DMatrix(X), **kind, **options)
            wide = task == "regression" and kind in KINDS[:2]
            np.testing.assert_allclose(
                found, expected.astype(float) if wide else expected, atol=1e-5, strict=True
            )
    options = {
        "iteration_range": (1, 3),
        "predict_type": "margin",
        "base_margin": ours.inplace_predict(X, predict_type="margin"),
    }
    np.testing.assert_allclose(
        ours.inplace_predict(X, **options), theirs.inplace_predict(X, **options), atol=1e-5
    )
    found, expected = hornbeam.interpret.shap_values(ours, X), xgboost.interpret.shap_values(theirs, X)
    for part in range(2):
        assert (found[part].shape, found[part].dtype) == (expected[part].shape, expected[part].dtype)
        np.testing.assert_allclose(found[part], expected[part], atol=1e-5)


def test_descriptions_agree_with_xgboost(model):
    theirs = model.to_xgboost()
    assert model.get_fscore() == theirs.get_fscore()
    np.testing.assert_allclose(
        *(each.get_split_value_histogram("a", bins=4) for each in (model, theirs)), atol=1e-5
    )
    assert model.trees_to_dataframe().shape == theirs.trees_to_dataframe().shape
    for form in ("text", "json"):
        files = io.StringIO(), io.StringIO()
        for each, file in zip((model, theirs), files, strict=True):
            each.dump_model(file, dump_format=form)
        assert files[0].getvalue() == files[1].getvalue()


def test_slices_and_iteration_choose_rounds(model, X):
    np.testing.assert_array_equal(
        model[2:5].inplace_predict(X), model.inplace_predict(X, iteration_range=(2, 5))
    )
    assert [each.get_dump()[0] for each in model] == model.get_dump()
    assert model[::4].get_dump() == model.get_dump()[::4]
    for index in (6, -1, slice(2, 9), slice(3, 2), slice(None, None, -1)):
        with pytest.raises(IndexError, match="6 rounds"):
            model[index]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_copies_are_equal_and_independent(duplicate, model, X, y):
    model.set_attr(note="kept")
    model.set_param("nthread", 1)
    twin, before = duplicate(model), model.save_raw()
    assert (twin.save_raw(), twin.save_config()) == (before, model.save_config())
    twin.update(xgb.DMatrix(X, y), 6)
    twin.set_attr(note=None)
    assert model.save_raw() == before
    assert "0.05" in duplicate(xgb.Booster({"eta": 0.05})).save_config()


def test_an_empty_booster_says_so_and_one_without_rounds_predicts_a_half(X, y):
    with pytest.raises(HornbeamError, match="empty"):
        xgb.Booster().predict(xgb.DMatrix(X))
    data = xgb.DMatrix(X, y > 0)
    assert set(xgb.train({"objective": "binary:logistic"}, data, 0).predict(data)) == {0.5}


def test_loading_replaces_everything_that_the_old_model_left(model, X, y, classes):
    data = xgb.DMatrix(X, classes)
    other = xgb.Booster({"num_class": 3, "max_depth": 1}, [data])
    other.update(data, 0)
    other.predict(data), other.inplace_predict(X), other.set_attr(best_iteration=0)
    other.load_model(model.save_raw())
    assert other.save_raw() == model.save_raw()
    np.testing.assert_array_equal(other.predict(data), model.predict(data))
    with pytest.raises(HornbeamError, match="empty"):
        other.load_model(b"")
    np.testing.assert_array_equal(other.inplace_predict(X), model.predict(data))


def test_settings_given_before_loading_stay_in_force(model):
    fresh = xgb.Booster({"nthread": 1, "eta": 0.05})
    fresh.load_model(model.save_raw())
    config = json.loads(fresh.save_config())["learner"]
    tree = config["gradient_booster"]["tree_train_param"]
    assert (config["generic_param"]["nthread"], tree["eta"], tree["max_depth"]) == ("1", "0.05", "3")


def test_a_configuration_carries_parameters_to_another_booster(model, X, y):
    data, other = xgb.DMatrix(X, y, feature_names=list("abc")), xgb.Booster()
    other.load_config(model.save_config())
    for index in range(6):
        other.update(data, index)
    assert other.save_raw() == model.save_raw()


def test_setters_reach_predictions_and_scores_at_once(model, X, y):
    data = xgb.DMatrix(X, y, feature_names=list("abc"))
    model.eval(data)
    before = model.predict(data)
    model.set_param({"eval_metric": "mae"})
    assert float(model.eval(data).removeprefix("[0]\teval-mae:")) == pytest.approx(abs(before - y).mean())
    model.set_param("base_score", y.mean() + 5)
    np.testing.assert_allclose(model.predict(data), before + 5)
    model.eval(data)
    model.feature_names = list("cba")
    np.testing.assert_allclose(model.predict(data), model.inplace_predict(X[:, ::-1]))
    for refused in (
        {"objective": "reg:squarderror"},
        {"base_score": [1, 2]},
        {"objective": "multi:softprob"},
    ):
        with pytest.raises(HornbeamError):
            model.set_param(refused)
    with pytest.raises(HornbeamError, match="categorical"):
        model.feature_types = ["c", "q", "q"]


def test_only_a_dmatrix_is_taken_for_one(model, X):
    for wrong in (X, xgboost.DMatrix(X)):
        with pytest.raises(TypeError, match="Hornbeam DMatrix"):
            model.predict(wrong)
