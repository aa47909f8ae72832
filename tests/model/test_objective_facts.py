"""The table of objectives, and losses that are added beside it."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hornbeam
from hornbeam.metrics import METRICS
from hornbeam.model.objective_facts import FACTS, ObjectiveFacts, facts_of
from hornbeam.objectives import OBJECTIVES, default_metric
from hornbeam.objectives.pointwise import Pointwise
from hornbeam.objectives.rows import LANES
from hornbeam.params import Params, read_params
from hornbeam.runtime import compiled, simd


class Squares(Pointwise):
    in_label_units = True

    @staticmethod
    @compiled
    def derivatives(margin, label, settings):
        return margin - label, simd.splat(1.0, LANES)


@pytest.mark.parametrize("name", FACTS)
def test_an_entry_names_metrics_and_parameters_that_exist(name):
    facts = FACTS[name]
    assert {facts.metric, *facts.further_metrics} <= METRICS.keys()
    assert set(facts.metric_parameters) <= set(facts.parameters) <= vars(Params()).keys()
    assert facts.outputs_from in (None, *facts.parameters)


@pytest.mark.parametrize(
    ("name", "task", "prediction_type"),
    [
        ("reg:added", "regression", np.float64),
        ("binary:added", "binary", np.float32),
        ("multi:added", "multiclass", np.float32),
        ("rank:added", "ranking", np.float32),
        ("added", "regression", np.float32),
    ],
)
def test_a_loss_without_an_entry_is_judged_by_its_prefix(name, task, prediction_type):
    facts = facts_of(name)
    assert (facts.task, facts.prediction_type, facts.in_xgboost) == (task, prediction_type, False)


@pytest.mark.parametrize(("attributes", "metric"), [({}, "poisson-nloglik"), ({"metric": "mae"}, "mae")])
def test_a_loss_without_an_entry_names_or_inherits_its_metric(attributes, metric, monkeypatch):
    monkeypatch.setitem(OBJECTIVES, "reg:added", type("Added", (OBJECTIVES["count:poisson"],), attributes))
    assert default_metric(read_params({"objective": "reg:added"})) == metric


def test_one_class_and_one_entry_train_save_and_load(X, y, monkeypatch):
    facts = ObjectiveFacts(loss="added.Squares", metric="mae", parameters=("huber_slope",))
    monkeypatch.setitem(FACTS, "reg:added", facts)
    monkeypatch.setitem(OBJECTIVES, "reg:added", Squares)
    data = hornbeam.DMatrix(X, y)
    booster = hornbeam.train({"objective": "reg:added", "huber_slope": 2}, data, 3)
    loaded = hornbeam.Booster(model_file=booster.save_raw())
    assert_array_equal(loaded.predict(data), hornbeam.train({}, data, 3).predict(data))
    assert "-mae:" in loaded.eval(data)
    assert json.loads(loaded.save_config())["hornbeam"]["params"]["huber_slope"] == 2
