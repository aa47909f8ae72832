"""The package as a whole: importing it, its global settings, and standing in for XGBoost."""

import pickle
import threading
import warnings

import numpy as np
import pytest

import hornbeam as xgb

xgboost = pytest.importorskip("xgboost")


def test_errors_are_caught_under_the_name_that_xgboost_gives_them():
    assert xgb.core.XGBoostError is xgb.HornbeamError
    assert issubclass(xgb.HornbeamError, ValueError)


def test_keywords_given_by_position_work_with_a_warning(X, y, capsys):
    data = xgb.DMatrix(X, y)
    with pytest.warns(FutureWarning, match="evals"):
        xgb.train({}, data, 1, [(data, "train")])
    assert capsys.readouterr().out.startswith("[0]\ttrain-rmse:")


def test_the_native_interface_imports_no_heavy_library(run_python):
    printed = run_python("""
        import sys, pickle, numpy as np, hornbeam as xgb
        X = np.arange(60, dtype=np.float32).reshape(20, 3)
        data = xgb.DMatrix(X, X[:, 0])
        model = xgb.train({}, data, 2, evals=[(data, "a")], verbose_eval=False, early_stopping_rounds=1)
        pickle.loads(pickle.dumps(model)).inplace_predict(X)
        print(*{"sklearn", "pandas", "scipy.sparse", "narwhals", "xgboost"} & set(sys.modules))
    """)
    assert printed.split() == []


def test_settings_belong_to_a_block_and_a_thread():
    assert xgb.get_config() == xgboost.get_config()
    seen = []
    with xgb.config_context(nthread=3):
        other = threading.Thread(target=lambda: seen.append(xgb.get_config()["nthread"]))
        other.start()
        other.join()
        assert xgb.get_config()["nthread"] == 3
    assert (seen, xgb.get_config()["nthread"]) == ([0], 0)
    for wrong in ({"verbosity": 9}, {"verbosty": 0}, {"nthread": 2, "use_rmm": "yes"}):
        with pytest.raises(xgb.HornbeamError):
            xgb.set_config(**wrong)
    assert xgb.get_config() == xgboost.get_config()


def test_no_verbosity_silences_warnings(X, y):
    light = xgb.DMatrix(X, y, weight=np.full(len(y), 1e-4))
    with warnings.catch_warnings(action="error"):
        xgb.train({"verbosity": 0}, light, 1)
        with xgb.config_context(verbosity=0):
            xgb.train({}, light, 1)
    with pytest.warns(UserWarning, match="min_child_weight"):
        xgb.train({}, light, 1)


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBClassifier", "XGBRFClassifier"])
def test_models_convert_to_real_xgboost(name, X, classes):
    model = getattr(xgb, name)(n_estimators=5).fit(X, classes)
    twin = model.to_xgboost()
    assert type(twin) is getattr(xgboost, name)
    assert type(model.get_booster().to_xgboost()) is xgboost.Booster
    np.testing.assert_allclose(
        twin.predict(X, output_margin=True), model.predict(X, output_margin=True), atol=1e-5
    )


def test_conversion_names_what_xgboost_cannot_hold(X, y):
    with pytest.raises(xgb.HornbeamError, match="intercept"):
        xgb.XGBRegressor(n_estimators=5).fit(X, y + 1e9).to_xgboost()


def test_hornbeam_can_stand_in_for_the_xgboost_package(run_python):
    run_python("""
        import importlib.util, pytest, hornbeam
        hornbeam.install_as_xgboost()
        hornbeam.install_as_xgboost()
        import xgboost, xgboost.core
        from xgboost.sklearn import XGBClassifier
        from xgboost import DMatrix, callback
        assert (xgboost.core.Booster, XGBClassifier) == (hornbeam.Booster, hornbeam.XGBClassifier)
        assert callback is hornbeam.callback and importlib.util.find_spec("xgboost")
        assert xgboost.__version__ == "3.4.1" != hornbeam.__version__
        with pytest.raises(hornbeam.HornbeamError, match="out of reach"):
            hornbeam.Booster({}, [DMatrix([[1.0]])]).to_xgboost()
    """)


def test_xgboosts_pickles_load_once_hornbeam_stands_in(run_python, X, classes, tmp_path):
    model = xgboost.XGBClassifier(n_estimators=3, learning_rate=0.125).fit(X, classes)
    (path := tmp_path / "model.pickle").write_bytes(pickle.dumps((model, X, model.predict_proba(X))))
    run_python(f"""
        import pickle, warnings, numpy as np, hornbeam
        hornbeam.install_as_xgboost()
        warnings.simplefilter("error", UserWarning)
        model, X, expected = pickle.load(open({str(path)!r}, "rb"))
        assert type(model) is hornbeam.XGBClassifier and model.get_params()["class_weight"] is None
        assert '"eta":"0.125"' in model.get_booster().save_config()
        np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    """)


def test_an_imported_xgboost_is_never_replaced():
    with pytest.raises(xgb.HornbeamError, match="already imported"):
        xgb.install_as_xgboost()
