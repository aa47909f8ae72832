"""A model predicts the same in XGBoost, or is not handed over; `xgboost_compatible` makes sure that it is."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam
from hornbeam import cuda
from hornbeam.cli import main
from hornbeam.core.booster import base_score_of
from hornbeam.errors import HornbeamError
from tests.support.batching import Batches
from tests.support.devices import quick_simulator, to_device

COMPATIBLE = {"xgboost_compatible": True}
ROWS = 300


def sparse_with_blanks():
    X = np.tile([0, 1, np.nan], ROWS // 3)[:, None]
    return scipy.sparse.csr_matrix(X), np.tile([0.0, 10, 10], ROWS // 3), {}


def days():
    X = 20240100.0 + np.arange(ROWS)[:, None] % 28
    return X, X[:, 0] % 2 + X[:, 0] % 7, {}


def marked():
    X = np.tile([1, 2, -999.0], ROWS // 3)[:, None]
    return X, np.tile([0.0, 10, 10], ROWS // 3), {"missing": -999}


def far_from_zero():
    X = np.tile([1, 2, 3.0], ROWS // 3)[:, None]
    return X, 1e7 + 0.4 + 20 * X[:, 0], {}


def beyond_float32():
    X = np.tile([-np.inf, -1e300, -3e38, np.nan, 3e38, 3.2e38, 1e39, 1e40, 1e300, np.inf], ROWS // 10)[
        :, None
    ]
    return X, np.arange(ROWS) % 10.0, {}


WIDER = {
    sparse_with_blanks: "zero from missing in feature 0",
    days: "feature 0 is split",
    marked: "-999 for missing in feature 0",
    far_from_zero: "intercept",
    beyond_float32: "feature 0 is split",
}


def in_batches(X, y):
    return Batches([0, 110, ROWS], {"data": X, "label": y})


def on_gpu(X, y, **options):
    return hornbeam.DMatrix(X if scipy.sparse.issparse(X) else to_device(X), y, **options)


WAYS = {
    "hist": ({}, hornbeam.DMatrix),
    "approx": ({"tree_method": "approx"}, hornbeam.DMatrix),
    "exact": ({"tree_method": "exact"}, hornbeam.DMatrix),
    "quantile": ({}, hornbeam.QuantileDMatrix),
    "pages": ({}, lambda X, y, **options: hornbeam.DMatrix(in_batches(X, y), **options)),
    "binned pages": ({}, lambda X, y, **options: hornbeam.ExtMemQuantileDMatrix(in_batches(X, y), **options)),
    "approx pages": (
        {"tree_method": "approx"},
        lambda X, y, **options: hornbeam.ExtMemQuantileDMatrix(in_batches(X, y), **options),
    ),
    "gpu": ({"device": "cuda"}, on_gpu),
}


@pytest.fixture(autouse=True)
def _simulated_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "_DEVICES", {0: quick_simulator()})


def fit(case, way="hist", **params):
    X, y, options = case()
    settings, make = WAYS[way]
    booster = hornbeam.train(settings | params, make(X, y, **options), 4)
    booster.set_param("device", "cpu")
    return booster


def assert_agree(booster, X, **options):
    for twin in (booster.to_xgboost(), xgboost.Booster(model_file=booster.save_raw("json"))):
        assert_allclose(twin.inplace_predict(X, **options), booster.inplace_predict(X, **options), 1e-6, 1e-5)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", WIDER, ids=lambda case: case.__name__)
def test_a_wider_model_is_refused_and_the_parameter_avoids_that(case, way):
    X, y, options = case()
    with pytest.raises(HornbeamError, match=f"{WIDER[case]}.*xgboost_compatible=True"):
        fit(case, way).to_xgboost()
    booster = fit(case, way, **COMPATIBLE)
    assert_agree(booster, X)
    assert_agree(booster, X, **options)
    if case is not beyond_float32:  # which XGBoost does not train on
        theirs = xgboost.train({"base_score": base_score_of(booster)[0]}, xgboost.DMatrix(X, y, **options), 4)
        assert_allclose(
            booster.inplace_predict(X, **options), theirs.inplace_predict(X, **options), 1e-6, 1e-4
        )


@pytest.mark.parametrize("case", WIDER, ids=lambda case: case.__name__)
def test_its_file_warns_loads_here_and_is_refused_there(case, tmp_path):
    booster, X = fit(case), case()[0]
    with pytest.warns(UserWarning, match=f"not in XGBoost: .*{WIDER[case]}"):
        booster.save_model(tmp_path / "m.json")
    with pytest.raises(xgboost.core.XGBoostError, match="hornbeam"):
        xgboost.Booster(model_file=tmp_path / "m.json")
    with warnings.catch_warnings(action="error"):
        loaded = hornbeam.Booster(model_file=tmp_path / "m.json")
        copies = [loaded, pickle.loads(pickle.dumps(booster)), copy.deepcopy(booster), booster[:4]]
    for each in copies:
        assert_array_equal(each.inplace_predict(X), booster.inplace_predict(X))
        with pytest.raises(HornbeamError, match=WIDER[case]):
            each.to_xgboost()


@pytest.mark.parametrize("score", [0.999, 0.99999, 0.999999, 1])
def test_an_intercept_near_certainty_is_read_as_xgboost_reads_it(score, X, y):
    params = {"objective": "binary:logistic", "base_score": score}
    theirs = xgboost.train(params, xgboost.DMatrix(X, y > 0), 0)
    ours = hornbeam.train(params | COMPATIBLE, hornbeam.DMatrix(X, y > 0), 0)
    expected = theirs.inplace_predict(X, predict_type="margin")
    for model in (ours, ours.to_xgboost(), hornbeam.Booster(model_file=theirs.save_raw())):
        assert_allclose(model.inplace_predict(X, predict_type="margin"), expected, 1e-6)


def test_the_warning_names_the_column(tmp_path):
    X, y, _ = days()
    model = hornbeam.XGBRegressor(n_estimators=2).fit(pd.DataFrame({"noise": 0, "day": X[:, 0]}), y)
    with pytest.warns(UserWarning, match="feature 'day'"):
        model.save_model(tmp_path / "m.ubj")


def test_sparse_models_are_refused_just_when_xgboost_would_differ(rng):
    """Tiny random models, against XGBoost on every combination of cells."""
    cells = np.array(np.meshgrid(*[[-1, 0, 1, 2, np.nan]] * 2)).reshape(2, -1).T
    refusals = 0
    for _ in range(60):
        X = rng.choice([-1, 0, 1, 2, np.nan], (30, 2), p=[0.1, 0.4, 0.2, 0.2, 0.1])
        y = np.nan_to_num(X) @ [3, 1] + rng.normal(size=30)
        sparse, dense = (
            hornbeam.train({"max_depth": 2}, hornbeam.DMatrix(form(X), y), 1)
            for form in (scipy.sparse.csr_matrix, np.asarray)
        )
        there = dense.to_xgboost().inplace_predict(scipy.sparse.csr_matrix(cells))
        if np.allclose(there, sparse.inplace_predict(cells), atol=1e-5):
            assert_agree(sparse, scipy.sparse.csr_matrix(cells))
        else:
            refusals += 1
            with pytest.raises(HornbeamError, match="sparse"):
                sparse.to_xgboost()
    assert 5 < refusals < 55


@pytest.mark.parametrize("label_of_zero", [0, 10])
def test_the_code_zero_of_a_sparse_category(label_of_zero):
    X = scipy.sparse.csr_matrix(np.tile([0, 1, 2, np.nan], 20)[:, None])
    y = np.tile([label_of_zero, 10, 0, 0], 20)
    booster = hornbeam.train({}, hornbeam.DMatrix(X, y, feature_types=["c"]), 1)
    if label_of_zero == 0:
        assert_agree(booster, X)
    else:
        with pytest.raises(HornbeamError, match="sparse"):
            booster.to_xgboost()


def test_a_sparse_round_after_dense_ones_counts():
    X, y, _ = sparse_with_blanks()
    dense = hornbeam.train({}, hornbeam.DMatrix(X.toarray(), y), 2)
    assert_agree(dense, X.toarray())
    with pytest.raises(HornbeamError, match="sparse"):
        hornbeam.train({}, hornbeam.DMatrix(X, y), 1, xgb_model=dense).to_xgboost()


def test_a_marker_that_goes_where_missing_values_go_is_no_obstacle():
    X, _, options = marked()
    booster = hornbeam.train({}, hornbeam.DMatrix(X, X[:, 0] == 2, **options), 3)
    assert_agree(booster, X)
    assert_agree(booster, X, **options)


@pytest.mark.parametrize("params", [{}, COMPATIBLE], ids=str)
@pytest.mark.parametrize("marker", [-999, 0, 1])
def test_an_estimator_carries_its_marker_over(marker, params, tmp_path):
    X = pd.DataFrame({"size": np.tile([3, 2, marker], 30)})
    if marker < 0:
        X["town"] = pd.Categorical(list("abcde") * 18)
    model = hornbeam.XGBRegressor(n_estimators=4, missing=marker, **params).fit(X, np.arange(90) % 15 % 4)
    assert_allclose(model.to_xgboost().predict(X), model.predict(X), atol=1e-5)
    with warnings.catch_warnings(action="error" if params else "ignore"):
        model.save_model(tmp_path / "m.json")
    loaded = hornbeam.XGBRegressor()
    loaded.load_model(tmp_path / "m.json")
    assert loaded.missing == marker
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_marker_that_is_also_a_code_is_refused():
    X, y = pd.DataFrame({"town": pd.Categorical(list("abc") * 9)}), [0, 5, 9] * 9
    model = hornbeam.XGBRegressor(n_estimators=1, missing=1).fit(X, y)
    for refused in (model.to_xgboost, model.get_booster().to_xgboost):
        with pytest.raises(HornbeamError, match=r"'town'.*NaN"):
            refused()
    with pytest.raises(HornbeamError, match=r"'town'.*NaN"):
        model.set_params(**COMPATIBLE).fit(X, y)


def test_a_marker_that_is_a_code_of_an_unused_column_is_no_obstacle():
    X = pd.DataFrame({"town": pd.Categorical(list("ab") * 9), "size": [2, 2, 3, 3, 1, 1] * 3})
    model = hornbeam.XGBRegressor(n_estimators=1, missing=1).fit(X, X["size"])
    assert_allclose(model.to_xgboost().predict(X), model.predict(X), 1e-6)


def test_the_parameter_can_come_late_only_for_a_marker():
    booster, X = fit(marked), marked()[0]
    before = booster.inplace_predict(X)
    booster.set_param(COMPATIBLE)
    assert_allclose(booster.to_xgboost().inplace_predict(X, missing=-999), before, atol=1e-5)
    for case in (sparse_with_blanks, days):
        with pytest.raises(HornbeamError, match="too late"):
            fit(case).set_param(COMPATIBLE)
    with pytest.raises(HornbeamError, match="needs sparse_absent='missing'"):
        fit(days, sparse_absent="zero", **COMPATIBLE)


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:gamma", "reg:logistic"])
def test_a_compatible_run_resumes_with_the_same_bits(objective):
    X, y, _ = days()
    params, data = COMPATIBLE | {"objective": objective}, hornbeam.DMatrix(X, (y + 1) / 9)
    resumed = hornbeam.train({}, data, 2, xgb_model=hornbeam.train(params, data, 2).save_raw())
    assert resumed.save_raw() == hornbeam.train(params, data, 4).save_raw()


@pytest.mark.parametrize(
    ("labels", "objective"),
    [
        ([-1, 1], "binary:logistic"),
        ([1, 2, 3], "multi:softprob"),
        ([0, 1], "binary:logitraw"),
        ([0, 1], "multi:softprob"),
    ],
)
def test_a_classifier_that_xgboost_would_misread_goes_only_as_a_booster(
    labels, objective, X, classes, tmp_path
):
    y = np.array(labels)[classes % len(labels)]
    model = hornbeam.XGBClassifier(n_estimators=2, objective=objective).fit(X, y)
    with pytest.raises(HornbeamError, match=r"XGBClassifier.*get_booster"):
        model.to_xgboost()
    assert_agree(model.get_booster(), X)
    model.save_model(tmp_path / "m.json")
    with pytest.raises(TypeError, match=r"Use xgboost\.Booster"):
        xgboost.XGBClassifier().load_model(tmp_path / "m.json")
    loaded = hornbeam.XGBClassifier()
    loaded.load_model(tmp_path / "m.json")
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(HornbeamError, match="cannot be met"):
        model.set_params(**COMPATIBLE).fit(X, y)


def test_text_labels_are_handed_over_as_their_codes(X, classes):
    model = hornbeam.XGBClassifier(n_estimators=2).fit(X, np.array(["low", "mid", "top"])[classes])
    assert_array_equal(model.classes_[model.to_xgboost().predict(X)], model.predict(X))


@pytest.mark.parametrize("labels", [[False, True], [0.0, 1.0, 2.0]])
def test_labels_that_are_their_positions_are_handed_over(labels, X, classes):
    model = hornbeam.XGBClassifier(n_estimators=2).fit(X, np.array(labels)[classes % len(labels)])
    assert_array_equal(model.to_xgboost().predict(X), model.predict(X))


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical.from_codes([0, 1, 2], levels)
        for levels in (
            ["z", "é", "c"],
            ["z", "b", "c", "unused"],
            np.int32([7, -1, 3]),
            [7.0, -1.0, 3.0],
            [7.5, -1.0, 3.0],
            pd.to_datetime(["2020-01-03", "2020-01-01", "2020-01-02"]),
        )
    ]
    + [
        pd.Categorical([True, False, True]),
        pd.to_datetime(["2020-01-03", "2020-01-01", "2020-01-02"]),
        pd.to_timedelta([3, 1, 2], unit="D"),
    ],
)
def test_xgboost_agrees_on_levels_and_times_or_refuses_the_input(column):
    X = pd.DataFrame({"column": column})
    booster = hornbeam.train({}, hornbeam.DMatrix(X, [0, 5, 9]), 3)
    twin = booster.to_xgboost()
    try:
        there = twin.inplace_predict(X)
    except (ValueError, TypeError):
        return
    assert_allclose(there, booster.inplace_predict(X), atol=1e-5)


@pytest.mark.parametrize("least", [1, -np.inf])
def test_a_twin_has_finite_thresholds_unless_training_met_minus_infinity(least):
    X = np.tile([least, 2, np.nan], 20)[:, None]
    booster = hornbeam.train({}, hornbeam.DMatrix(X, np.isnan(X[:, 0])), 2)
    booster = hornbeam.Booster(model_file=booster.save_raw())
    assert_agree(booster, np.vstack([X, [[-3.4028235e38], [np.inf]]]))
    assert ("inf" in booster.to_xgboost().get_dump()[0]) == (least == -np.inf)


def test_the_command_line_takes_the_parameter(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y, _ = days()
    frame = pd.DataFrame({"day": X[:, 0].astype(int), "y": y + 0.5})
    frame.to_csv("data.csv", index=False)
    command = ["train", "data.csv", "--target", "y", "--model", "m.json", "--rounds", "3"]
    assert not main(command)
    assert "'day'" in capsys.readouterr().err
    assert not main([*command, "--xgboost-compatible", "true"])
    assert "XGBoost" not in capsys.readouterr().err
    assert_agree(hornbeam.Booster(model_file="m.json"), frame[["day"]])


def test_under_the_alias_tools_are_not_shown_what_they_would_misread(run_python):
    run_python("""
        import pickle
        import numpy as np, pytest, hornbeam
        hornbeam.install_as_xgboost()
        X = 20240100 + np.arange(28)[:, None]
        data = hornbeam.DMatrix(X, X[:, 0] % 2)
        wide, narrow = (hornbeam.train({"xgboost_compatible": flag}, data, 2) for flag in (False, True))
        json_dump = lambda booster: booster.get_dump(dump_format="json")
        for show in (json_dump, hornbeam.Booster.save_raw, hornbeam.Booster.trees_to_dataframe):
            assert len(show(narrow))
            with pytest.raises(ValueError, match="feature 0 .* xgboost_compatible"):
                show(wide)
        with pytest.warns(UserWarning, match="float32"):
            assert pickle.loads(pickle.dumps(wide)).get_dump() == wide.get_dump()
    """)


def test_a_dump_that_needs_64_bits_is_exact_and_its_file_warns(tmp_path):
    booster = fit(days)
    with pytest.warns(UserWarning, match="feature 0"):
        booster.dump_model(tmp_path / "dump.json", dump_format="json")
    assert 20240101 <= booster.trees_to_dataframe().Split.min() < 20240128


@pytest.mark.parametrize("labels", [[0, 9, 9], [0, 0, 9], [0, 9, 0]], ids=str)
def test_the_dump_of_a_boolean_with_blanks_leads_each_row_to_its_leaf(labels):
    X = np.tile([0, 1, np.nan], 9)[:, None]
    data = hornbeam.DMatrix(X, labels * 9, feature_types=["i"])
    booster = hornbeam.train({}, data, 1)
    root = booster.trees_to_dataframe().iloc[0]
    says_yes = [False, True] if pd.isna(root.Split) else [root.Split > 0, root.Split > 1]
    ways = [root.Yes if yes else root.No for yes in says_yes] + [root.Missing]
    assert ways == [f"0-{leaf:.0f}" for leaf in booster.predict(data, pred_leaf=True).ravel()[:3]]


@pytest.mark.parametrize("label", [0.0, 1.0, 3.0, 40.0, -1e4])
def test_expectiles_that_start_at_one_value_are_compatible(X, label):
    params = {
        "objective": "reg:expectileerror",
        "expectile_alpha": [0.1, 0.5, 0.9],
        "xgboost_compatible": True,
    }
    booster = hornbeam.train(params, hornbeam.DMatrix(X, np.full(len(X), label)), 2)
    np.testing.assert_allclose(
        booster.to_xgboost().inplace_predict(X), booster.inplace_predict(X), rtol=1e-6, atol=1e-6
    )
