import json
import os
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam
from hornbeam.data.schema import Schema
from hornbeam.data.thresholds import from_float32
from hornbeam.errors import HornbeamError
from hornbeam.model import files, node_arrays
from hornbeam.model.forest import NODE, Forest, Tree
from hornbeam.model.model import Model
from hornbeam.params import Params, read_params
from tests.support.xgboost_models import CASES, KEPT, data, features, in_xgboost, loaded, predictions, trained

both_formats = pytest.mark.parametrize("form", ["json", "ubj"])


def reloaded(model, form="ubj"):
    return files.load(files.to_bytes(model, form))


def assert_same_trees(first, second):
    assert (first.round_starts, first.scales) == (second.round_starts, second.scales)
    for one, other in zip(first.trees, second.trees, strict=True):
        for part, other_part in zip(one, other, strict=True):
            assert_array_equal(part, other_part, strict=True)


def stumps(thresholds, leaves=None, intercept=0.0):
    model = Model(Schema(1), Params(), np.array([intercept]))
    for threshold, leaf in zip(
        thresholds, np.ones(len(thresholds)) if leaves is None else leaves, strict=True
    ):
        nodes = np.zeros(3, NODE)
        nodes["threshold"][0], nodes["left"][0] = threshold, 1
        values = np.array([[0], [-leaf], [leaf]], np.float32)
        model.forest.add_round([Tree(nodes, values, values, np.zeros(0, np.int32), 0)])
    return model


ORDINARY = from_float32(np.float32([0.5]))


@both_formats
@pytest.mark.parametrize("case", CASES)
def test_xgboost_models_load_and_go_back(case, form):
    booster, expected = trained(case), trained(case).predict(data(case))
    model = files.load(booster.save_raw(form))
    assert model.schema.sparse_absent == model.params.sparse_absent == "missing"
    assert_allclose(predictions(model, features(case)), expected, rtol=1e-5, atol=1e-5)

    raw = files.to_bytes(model, form)
    assert_same_trees(files.load(raw).forest, model.forest)
    back = in_xgboost(raw)
    assert_array_equal(back.predict(data(case)), expected)
    assert files.to_bytes(files.load(back.save_raw(form)), form) == raw

    back.set_attr(hornbeam=None)
    assert back.get_dump(with_stats=True) == booster.get_dump(with_stats=True)
    assert json.loads(back.save_config())["learner"]["objective"].keys() == (
        json.loads(booster.save_config())["learner"]["objective"].keys()
    )


@both_formats
@pytest.mark.parametrize("case", ["reg:squarederror", "multi:softprob", "categories", "vector targets"])
def test_files_are_no_larger_than_xgboosts_but_for_the_extras(case, form):
    raw = files.to_bytes(loaded(case), form)
    assert len(raw) <= len(in_xgboost(raw).save_raw(form)) + 4


@both_formats
@pytest.mark.parametrize("path", sorted(KEPT.glob("xgboost-*.npz")), ids=lambda path: path.stem)
def test_files_of_earlier_xgboost_releases_load(path, form):
    with np.load(path) as kept:
        names = [name.removesuffix(form) for name in kept if name.endswith(form)]
        assert len(names) >= 13
        for name in names:
            model, expected = files.load(kept[name + form].tobytes()), kept[name + "predictions"]
            assert model.forest.rounds == 2
            assert_allclose(predictions(model, kept["X"]), expected, rtol=1e-5, atol=1e-5, err_msg=name)
            upgraded = in_xgboost(files.to_bytes(model, form))
            assert_allclose(upgraded.inplace_predict(kept["X"]), expected, rtol=1e-5, atol=1e-5, err_msg=name)


@both_formats
@pytest.mark.parametrize("case", ["pruned", "vector categories", "parallel"])
def test_batches_of_trees_leave_no_trace(case, form, monkeypatch):
    model = replace(loaded(case), params=read_params({"eta": 0.1}, loaded(case).params))
    raw = files.to_bytes(model, form)
    monkeypatch.setattr(node_arrays, "BATCH_VALUES", 20)
    assert files.to_bytes(model, form) == raw
    assert_same_trees(files.load(raw).forest, model.forest)
    assert files.load(raw).params == model.params


@both_formats
def test_scalar_and_vector_trees_share_a_forest(form):
    model, more = loaded("targets"), loaded("vector targets").forest
    for tree in more.trees:
        model.forest.add_round([tree])
    raw, X = files.to_bytes(model, form), features("targets")
    assert_same_trees(files.load(raw).forest, model.forest)
    assert_allclose(in_xgboost(raw).inplace_predict(X), predictions(model, X), rtol=1e-5, atol=1e-5)


@both_formats
@pytest.mark.parametrize("case", ["categories", "vector categories"])
def test_splits_cut_off_from_their_root_are_written_as_pruned(case, form):
    model, X = loaded(case), features(case)
    nodes = model.forest.trees[0].nodes.copy()
    nodes["left"][1] = 0
    model.forest.replace_tree(0, model.forest.trees[0]._replace(nodes=nodes))
    raw = files.to_bytes(model, form)
    assert_array_equal(predictions(files.load(raw), X), predictions(model, X))
    assert_allclose(in_xgboost(raw).inplace_predict(X), predictions(model, X), rtol=1e-5, atol=1e-5)


def test_any_layout_of_json_loads():
    document = json.loads(trained("categories").save_raw("json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        tree.update(default_left=list(map(bool, tree.pop("default_left"))), remark="unknown keys are ignored")
    assert_same_trees(files.load(json.dumps(document, indent=1).encode()).forest, loaded("categories").forest)


@both_formats
def test_every_float32_survives_both_readers(form):
    numbers = np.random.default_rng(0).integers(0, 2**32, 1500, np.uint32).view(np.float32)
    numbers = np.append(
        numbers[np.isfinite(numbers)], np.float32([1e10, 1e-45, 123456792, 1e-5, 3.4028235e38])
    )
    thresholds = np.append(numbers[2:], np.float32([np.inf, -np.inf]))
    model = stumps(from_float32(thresholds), numbers)
    model.attributes["words"] = 'Infinity, "NaN", -Infinity] \\'
    raw = files.to_bytes(model, form)
    for again in (files.load(raw), files.load(in_xgboost(raw).save_raw(form))):
        assert_same_trees(again.forest, model.forest)
        assert again.attributes == model.attributes


def test_xgboosts_unescaped_backslash_is_read():
    booster = trained("stumps").copy()
    booster.set_attr(path="C:\\users\\new")
    assert files.load(booster.save_raw("json")).attributes == {"path": "C:\\users\\new"}


def with_extras():
    model = loaded("binary:logistic")
    for tree in model.forest.trees:  # missing values go with the marker below, or XGBoost would be refused
        tree.nodes["default_left"] = tree.nodes["left"] > 0
    settings = {"eta": 0.05, "scale_pos_weight": 1 / 3, "seed": 2**62 + 1, "sparse_absent": "zero"}
    model.params = read_params(settings, model.params)
    model.schema = replace(model.schema, missing=-999.0, sparse_absent="zero", times={2: "datetime"})
    model.intercept, model.classes = np.array([np.pi / 10]), np.array(['100% "no"\x01', "C:\\users\\né"])
    model.objective_state = {"bias": np.array([1 / 3, 0.1])}
    return model


@both_formats
@pytest.mark.parametrize("through_xgboost", [False, True])
def test_a_file_holds_everything(form, through_xgboost):
    model = with_extras()
    raw = files.to_bytes(model, form)
    again = files.load(in_xgboost(raw).save_raw(form) if through_xgboost else raw)
    assert (again.params, again.schema, again.attributes) == (model.params, model.schema, {})
    assert_array_equal(again.intercept, model.intercept)
    assert_array_equal(again.classes, model.classes, strict=True)
    assert_array_equal(again.objective_state["bias"], model.objective_state["bias"])


def test_the_file_does_not_depend_on_the_number_of_threads():
    model = with_extras()
    assert files.to_bytes(replace(model, params=replace(model.params, nthread=7))) == files.to_bytes(model)


def _with_setting(booster, name, value):
    booster.set_param(name, value)
    booster.save_config()
    return booster


CHANGES = {
    "slice": lambda booster: booster[:2],
    "continue": lambda booster: xgboost.train({}, data("binary:logistic"), 2, xgb_model=booster),
    "refresh": lambda booster: xgboost.train(
        {"process_type": "update", "updater": "refresh", "eta": 0.1, "verbosity": 0},
        data("binary:logistic"),
        4,
        xgb_model=booster,
    ),
    "weight": lambda booster: _with_setting(booster, "scale_pos_weight", 4),
    "intercept": lambda booster: _with_setting(booster, "base_score", 0.9),
    "objective": lambda booster: _with_setting(booster, "objective", "reg:squarederror"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_extras_do_not_outlive_a_change_made_by_xgboost(change):
    model, X = with_extras(), features("binary:logistic")
    model.schema = replace(model.schema, times={})
    raw = CHANGES[change](in_xgboost(files.to_bytes(model))).save_raw()
    again = files.load(raw)
    assert_allclose(predictions(again, X), in_xgboost(raw).inplace_predict(X), atol=1e-5)
    assert (again.params.learning_rate, again.objective_state) == (0.3, {})
    assert again.schema.sparse_absent == "missing"
    assert again.schema.missing == -999
    assert (again.classes is None) == (change == "objective")


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([3, 2**63 + 1], np.uint64),
        np.array([-1, 5], np.int8),
        np.array([1, 1e30], np.float32),
        np.array(["no", "yes"], object),
        np.array([b"\xff", b"ok"]),
        np.array(["2020-01-01", "2021-06-30"], "datetime64[ns]"),
        np.array([1, 2], "timedelta64[D]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_class_labels_keep_their_type(classes):
    assert_array_equal(reloaded(replace(with_extras(), classes=classes)).classes, classes, strict=True)


@both_formats
@pytest.mark.parametrize(
    "levels",
    [
        np.array([True, False]),
        np.array([0.1, -np.inf, 1e300]),
        np.array([2**63 + 5, 1, 7], np.uint64),
        np.array([200, 1, 7], np.uint8),
        np.array(["", "a\0b", "\\u"], object),
        np.array([], object),
    ],
    ids=lambda levels: f"{levels.dtype}{len(levels)}",
)
def test_levels_keep_their_type(levels, form):
    model = loaded("categories")
    model.schema = replace(model.schema, levels=model.schema.levels | {5: levels})
    raw = files.to_bytes(model, form)
    for again in (files.load(raw), files.load(in_xgboost(raw).save_raw(form))):
        assert_array_equal(again.schema.levels[5], levels, strict=True)


@both_formats
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"])
def test_integer_levels_of_every_width_go_both_ways(dtype, form):
    levels = np.array([min(np.iinfo(dtype).max, 2**63 - 1), 1, 7, np.iinfo(dtype).min], dtype)
    X = pd.DataFrame({"level": pd.Categorical.from_codes(np.arange(40) % 4, levels)})
    booster = xgboost.train({}, xgboost.DMatrix(X, np.arange(40) % 4), 2)
    model = files.load(booster.save_raw(form))
    assert_array_equal(model.schema.levels[0], levels, strict=True)
    assert_allclose(predictions(model, X), booster.inplace_predict(X), atol=1e-6)
    assert_array_equal(in_xgboost(files.to_bytes(model, form)).inplace_predict(X), booster.inplace_predict(X))


def test_xgboost_matches_our_levels_by_value():
    X = features("categories")
    recoded = X.assign(word=X.word.cat.reorder_categories(X.word.cat.categories[::-1]))
    booster = in_xgboost(files.to_bytes(loaded("categories")))
    assert_array_equal(booster.inplace_predict(recoded), trained("categories").inplace_predict(X))


@both_formats
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (stumps([*ORDINARY, 1.7e9 + 30, np.inf, -np.inf, np.finfo(float).max]), "feature 0 is split"),
        (stumps(ORDINARY, intercept=1e9 + 3), "intercept 1000000003"),
        (stumps(ORDINARY, [1e-12], intercept=0.001), "intercept 0.001"),
        (stumps([], intercept=1e300), "intercept 1e"),
        (replace(stumps(ORDINARY, intercept=-200.0), params=Params(objective="reg:gamma")), "intercept -200"),
    ],
)
def test_what_needs_64_bits_loads_here_and_xgboost_refuses_it(model, cause, form):
    assert cause in files.xgboost_obstacle(model)
    raw = files.to_bytes(model, form)
    assert_same_trees(files.load(raw).forest, model.forest)
    assert files.load(raw).intercept == model.intercept
    with pytest.raises(xgboost.core.XGBoostError, match="hornbeam"):
        in_xgboost(raw)


@pytest.mark.parametrize("model", [stumps(ORDINARY, intercept=1000.1), stumps([], intercept=0.1)])
def test_harmless_rounding_is_no_obstacle(model):
    assert files.xgboost_obstacle(model) is None
    X = np.float32([[0], [1]])
    assert_allclose(in_xgboost(files.to_bytes(model)).inplace_predict(X), predictions(model, X), rtol=1e-6)
    assert reloaded(model).intercept == model.intercept


def test_a_newer_format_is_refused_by_name():
    raw = files.to_bytes(stumps(ORDINARY)).replace(b'"format_version":1', b'"format_version":2')
    with pytest.raises(HornbeamError, match=r"version 2, .* up to version 1"):
        files.load(raw)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"forest": stumps(ORDINARY, [np.inf]).forest}, "tree 0 has a weight that is not finite"),
        ({"intercept": np.array([np.nan])}, "intercept"),
        ({"attributes": {"hornbeam": "mine"}}, "reserved"),
        ({"attributes": {"note": "\ud800"}}, "attribute"),
        ({"classes": np.array([None, 1])}, "class labels include None"),
    ],
)
@both_formats
def test_what_could_not_be_loaded_is_not_saved(change, cause, form, tmp_path):
    path = tmp_path / f"model.{form}"
    path.write_bytes(b"earlier")
    with pytest.raises(HornbeamError, match=cause):
        files.save(replace(stumps(ORDINARY), **change), path)
    assert path.read_bytes() == b"earlier"


def test_the_name_chooses_the_format_and_the_content_tells_it(tmp_path):
    model = loaded("dropout")
    for name, form in {"a.json": "json", "a.ubj": "ubj", "a.model": "ubj"}.items():
        files.save(model, tmp_path / name)
        assert (tmp_path / name).read_bytes() == files.to_bytes(model, form)
        assert_same_trees(files.load((tmp_path / name).replace(tmp_path / "b.json")).forest, model.forest)


def test_an_interrupted_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    path.write_bytes(b"earlier")

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(files.destinations, "_replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.save(stumps(ORDINARY), path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"earlier")


@pytest.mark.skipif(os.name != "posix", reason="links, modes and pipes")
def test_saving_keeps_links_modes_and_pipes(tmp_path):
    model, target, link, pipe = stumps(ORDINARY), tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    target.touch(0o600)
    link.symlink_to(target)
    files.save(model, link)
    assert link.is_symlink()
    assert (target.stat().st_mode & 0o777, target.read_bytes()) == (0o600, files.to_bytes(model))

    os.mkfifo(pipe)
    writer = threading.Thread(target=files.save, args=(model, pipe))
    writer.start()
    assert pipe.read_bytes() == files.to_bytes(model)
    writer.join()
    with pytest.raises(HornbeamError, match="not a regular file"):
        files.load(pipe)


def test_paths_that_cannot_be_used_are_named(tmp_path):
    with pytest.raises(HornbeamError, match=r"absent.*(No such file|not found|cannot find)"):
        files.load(tmp_path / "absent")
    with pytest.raises(HornbeamError, match=r"absent.*cannot be written"):
        files.save(stumps(ORDINARY), tmp_path / "absent" / "model.json")


@pytest.mark.parametrize("case", ["parallel", "dropout", "categories"])
def test_slices_agree_with_xgboosts(case):
    model, X = replace(loaded(case), attributes={"best_iteration": "3", "note": "kept"}), features(case)
    for rounds in (range(1, 3), range(0, 4, 2)):
        part = reloaded(model.take(rounds))
        expected = trained(case)[rounds.start : rounds.stop : rounds.step].inplace_predict(X)
        assert_allclose(predictions(part, X), expected, rtol=1e-5, atol=1e-5)
        assert (part.forest.rounds, part.attributes) == (2, {"note": "kept"})


def test_a_copy_changes_alone():
    model = with_extras()
    before, twin = files.to_bytes(model), model.copy()
    twin.forest.rescale([0], 0.5)
    twin.forest.add_round(twin.forest.trees[:1])
    twin.attributes["note"] = "new"
    twin.intercept += 1
    twin.objective_state["bias"] += 1
    assert files.to_bytes(model) == before


def test_only_adding_rounds_keeps_the_edition():
    forest, (tree,) = Forest(), stumps(ORDINARY).forest.trees
    editions = [forest.version]
    forest.add_round([tree])
    assert forest.version is editions[0]
    forest.rescale([0], 0.1)
    editions.append(forest.version)
    forest.replace_tree(0, tree)
    assert len({*editions, forest.version, forest.copy().version}) == 4
    assert forest.scales == [float(np.float32(0.1))]


@pytest.mark.parametrize(
    ("score", "text"), [(3333333, "3.333333e+06"), (999999, "999999.0"), (1e-5, "1e-05")]
)
def test_base_score_is_spelt_alike_under_every_numpy(X, y, score, text):
    booster = hornbeam.train({"base_score": score}, hornbeam.DMatrix(X, y), 1)
    assert json.loads(booster.save_raw("json"))["learner"]["learner_model_param"]["base_score"] == f"[{text}]"
