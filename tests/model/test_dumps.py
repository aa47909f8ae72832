import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hornbeam.errors import HornbeamError
from hornbeam.model import files
from hornbeam.model.files import configuration
from hornbeam.model.inspection import dumps, importance
from hornbeam.params import read_params
from tests.support.xgboost_models import CASES, in_xgboost, loaded, trained

SHAPES = (
    "multi:softprob",
    "categories",
    "vector categories",
    "vector classes",
    "pruned",
    "dropout",
    "stumps",
)
each_shape = pytest.mark.parametrize("case", SHAPES)


def without_xgboosts_slips(dump):
    """It does not indent a split on an indicator, and colours an edge by whether missing values take it."""
    return [re.sub(r'\t+(?=\d+:\[flag\])| color="#\w+"', "", tree) for tree in dump]


@each_shape
@pytest.mark.parametrize("with_stats", [False, True])
@pytest.mark.parametrize("form", ["text", "json", "dot"])
def test_dumps_are_xgboosts(case, form, with_stats):
    ours, theirs = (
        dumps.dump(loaded(case), "", with_stats, form),
        trained(case).get_dump("", with_stats, form),
    )
    assert without_xgboosts_slips(ours) == without_xgboosts_slips(theirs)


def test_dot_takes_options():
    options = {
        "graph_attrs": {"rankdir": "LR"},
        "edge": {"yes_color": "#111111", "no_color": "#222222"},
        "condition_node_params": {"shape": "box", "fillcolor": "red"},
        "leaf_node_params": {"style": "filled"},
    }
    form, case = f"dot:{json.dumps(options)}", "categories"
    ours = dumps.dump(loaded(case), format=form)
    assert without_xgboosts_slips(ours) == without_xgboosts_slips(trained(case).get_dump(dump_format=form))
    edges = set(re.findall(r'label="(yes|no)[^"]*" color="(#\w+)"', "".join(ours)))
    assert edges == {("yes", "#111111"), ("no", "#222222")}


def test_a_feature_map_gives_names_and_types(tmp_path):
    fmap = tmp_path / "features.txt"
    fmap.write_text("0\tage\tint\n1\tflag\ti\n2\tsize\tq\n3\tmass\tfloat\n")
    model, booster = loaded("targets"), trained("targets")
    assert dumps.dump(model, fmap, True, "json") == booster.get_dump(fmap, True, "json")
    assert importance.scores(model, "weight", fmap) == booster.get_score(fmap)
    for text, cause in {"0 a q\n": "has 1 features", "1 a q\n": "is not 0", "0 a z\n": "types"}.items():
        fmap.write_text(text)
        with pytest.raises(HornbeamError, match=cause):
            dumps.dump(model, fmap)


def test_names_stay_text():
    name = 'a"] b\\\n7 -> 8 [label="<&amp;>'
    model = loaded("pruned")
    plain = {form: dumps.dump(model, format=form)[0] for form in ("text", "dot")}
    model.schema = replace(model.schema, names=(name, "f1", "f2", "f3"))
    assert json.dumps(name) in json.dumps(json.loads(dumps.dump(model, format="json")[0]))
    assert dumps.dump(model)[0].count("\n") == plain["text"].count("\n")
    quoted = re.compile(r'"(?:[^"\\]|\\.)*"')
    assert quoted.sub("", dumps.dump(model, format="dot")[0]) == quoted.sub("", plain["dot"])


@pytest.mark.parametrize("threshold", [1700000030.5, 1700000128.0, -np.inf])
def test_unusual_thresholds_are_shown_in_full(threshold):
    model = loaded("pruned")
    model.forest.trees[0].nodes["threshold"][0] = threshold
    assert json.loads(dumps.dump(model, format="json")[0])["split_condition"] == threshold
    assert f"<{threshold}]" in dumps.dump(model)[0]
    assert dumps.table(model)["Split"][0] == threshold


@each_shape
def test_the_table_of_nodes_is_xgboosts(case):
    ours = pd.DataFrame(dumps.table(loaded(case))).astype(dumps.TABLE_DTYPES)
    pd.testing.assert_frame_equal(ours, trained(case).trees_to_dataframe(), rtol=1e-6)


@each_shape
@pytest.mark.parametrize("kind", importance.KINDS)
def test_importances_are_xgboosts(case, kind):
    ours, theirs = importance.scores(loaded(case), kind), trained(case).get_score(importance_type=kind)
    assert list(ours) == list(theirs)
    assert ours == pytest.approx(theirs, rel=1e-5)


def test_split_values_are_those_of_the_table():
    model, table = loaded("categories"), trained("categories").trees_to_dataframe()
    expected = table.Split[table.Feature == "x"].to_numpy(np.float32)
    assert len(expected) > 3
    np.testing.assert_array_equal(importance.split_values(model, "x"), expected)
    with pytest.raises(HornbeamError, match="categorical"):
        importance.split_values(model, "word")
    with pytest.raises(HornbeamError, match="Did you mean 'gaps'"):
        importance.split_values(model, "gap")
    with pytest.raises(HornbeamError, match="no feature 'f4'"):
        importance.split_values(loaded("pruned"), "f4")


def leaves(node, path=""):
    if not isinstance(node, dict | list):
        return {path: node}
    members = node.items() if isinstance(node, dict) else enumerate(node)
    return {
        where: leaf for name, member in members for where, leaf in leaves(member, f"{path}/{name}").items()
    }


def as_numbers(value):
    try:
        return np.float32(json.loads(value)).tolist()
    except (ValueError, TypeError):
        return {"auto": "hist"}.get(value, value)


@pytest.mark.parametrize("case", CASES)
def test_configurations_are_xgboosts(case):
    theirs = json.loads(trained(case).save_config())
    model = loaded(case)
    model.params = configuration.load_config(json.dumps(theirs), model.params)
    wanted = read_params(CASES[case] | {"max_depth": CASES[case].get("max_depth", 3)})
    for name in CASES[case]:
        assert getattr(model.params, name) == getattr(wanted, name)

    text = configuration.save_config(model)
    ours, theirs = leaves(json.loads(text)["learner"]), leaves(theirs["learner"])
    compared = [path for path in theirs if not re.search(r"rng_state|metrics/\d/(?!name)", path)]
    assert {path: as_numbers(ours[path]) for path in compared} == {
        path: as_numbers(theirs[path]) for path in compared
    }
    booster = in_xgboost(files.to_bytes(model))
    booster.load_config(text)
    assert leaves(json.loads(booster.save_config()))[
        "/learner/gradient_booster/tree_train_param/max_depth"
    ] == (str(wanted.max_depth))


def test_a_configuration_keeps_every_parameter_and_honours_edits():
    settings = {"eta": 1 / 3, "leaf_penalty": 0.5, "monotone_constraints": (1, 0, 0, -1), "nthread": 3}
    model = replace(loaded("stumps"), params=read_params(settings | {"interaction_constraints": [[0, 1]]}))
    text = configuration.save_config(model, "rmse")
    assert configuration.load_config(text) == model.params

    document = json.loads(text)
    document["learner"]["gradient_booster"]["tree_train_param"]["lambda"] = "7"
    document["learner"]["metrics"] = [{"name": "mae"}]
    edited = replace(model.params, reg_lambda=7.0, eval_metric=("mae",))
    assert configuration.load_config(json.dumps(document)) == edited


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"learner": 3}', '{"learner": {"metrics": 3}}'])
def test_what_is_no_configuration_is_refused(text):
    with pytest.raises(HornbeamError, match="not a document from save_config"):
        configuration.load_config(text)
