import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import hornbeam as xgb
from hornbeam import HornbeamError

xgboost = pytest.importorskip("xgboost")

FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")


def model_of(data, **params):
    return xgb.train(params, data, 4).save_raw()


def test_getters_agree_with_xgboost(X, y):
    X[::7, 1] = np.nan
    given = {"weight": [1, 2], "group": [50, 150], "base_margin": X[:, [0, 2]], "label_lower_bound": y}
    ours, theirs = (lib.DMatrix(X, y, feature_names=list("abc"), **given) for lib in (xgb, xgboost))
    for field in FIELDS:
        np.testing.assert_array_equal(ours.get_float_info(field), theirs.get_float_info(field), strict=True)
    for name in ("get_label", "get_weight", "get_group", "num_row", "num_col", "num_nonmissing"):
        np.testing.assert_array_equal(getattr(ours, name)(), getattr(theirs, name)(), strict=True)
    np.testing.assert_array_equal(ours.get_uint_info("group_ptr"), [0, 50, 200])
    assert (ours.get_data() != theirs.get_data()).nnz == 0
    assert (ours.feature_names, ours.feature_types) == (theirs.feature_names, theirs.feature_types)


def test_cuts_and_categories_agree_with_xgboost(X):
    ours, theirs = (lib.QuantileDMatrix(X.round(1)).get_quantile_cut() for lib in (xgb, xgboost))
    np.testing.assert_array_equal(ours[0], theirs[0], strict=True)
    inner = np.delete(np.arange(len(ours[1])), ours[0][1:].astype(int) - 1)
    np.testing.assert_array_equal(ours[1][inner], theirs[1][inner], strict=True)
    frame = pd.DataFrame({"kind": pd.Categorical(list("abca")), "size": [1.0, 2, 3, 4]})
    ours, theirs = (lib.DMatrix(frame).get_categories(export_to_arrow=True) for lib in (xgb, xgboost))
    assert ours.to_arrow() == theirs.to_arrow()


def test_labels_stay_wide_where_float32_would_blur_them(X, y):
    np.testing.assert_array_equal(xgb.DMatrix(X, y + 1e9).get_label(), y + 1e9, strict=True)


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
def test_later_changes_to_the_callers_arrays_do_not_reach_it(kind, X, y):
    expected, data = model_of(xgb.DMatrix(X, y)), kind(X, y)
    X[:], y[:], data.get_label()[:] = 0, 0, 0
    assert model_of(data) == expected


def test_a_quantile_matrix_lets_go_of_the_values_and_predicts_the_same(rng):
    X = rng.normal(size=(2000, 3)).astype(np.float32)
    X[::9, 0] = np.nan
    data, plain, alive = xgb.QuantileDMatrix(X, X[:, 1], max_bin=16), xgb.DMatrix(X), weakref.ref(X)
    del X
    assert alive() is None
    model = xgb.train({"max_bin": 16}, data, 5)
    np.testing.assert_array_equal(model.predict(data), model.predict(plain))


def test_a_quantile_matrix_refuses_what_its_bins_cannot_serve(X, y):
    data = xgb.QuantileDMatrix(X, y)
    for params, cause in [
        ({"max_bin": 16}, "max_bin=256.*max_bin=16"),
        ({"tree_method": "exact"}, "DMatrix"),
    ]:
        with pytest.raises(HornbeamError, match=cause):
            xgb.train(params, data)
    with pytest.raises(HornbeamError, match="ref=dtrain"):
        xgb.train({}, data, evals=[(xgb.QuantileDMatrix(X, y), "test")])
    with pytest.raises(HornbeamError, match="cross-validated"):
        xgb.cv({}, data)
    sparse = scipy.sparse.csr_array(X.clip(0))
    with pytest.raises(HornbeamError, match="sparse_absent"):
        xgb.train({"sparse_absent": "missing"}, xgb.QuantileDMatrix(sparse, y))
    told = xgb.QuantileDMatrix(sparse, y, sparse_absent="missing")
    assert model_of(told, sparse_absent="missing") == model_of(
        xgb.DMatrix(sparse, y), sparse_absent="missing"
    )


def test_bins_are_kept_until_what_they_depend_on_changes(rng):
    X, weights = rng.normal(size=(1000, 2)), rng.integers(0, 9, 1000)
    sparse, y = scipy.sparse.csr_array(X * (X > -0.5)), X[:, 0]
    data = xgb.DMatrix(sparse, y)
    model_of(data)
    first = data._contents.features.last_bins
    data.set_label(-y)
    assert model_of(data, max_depth=2) == model_of(xgb.DMatrix(sparse, -y), max_depth=2)
    assert data._contents.features.last_bins is first
    data.set_weight(weights)
    for params in ({}, {"max_bin": 8}, {"max_bin": 8, "sparse_absent": "missing"}):
        assert model_of(data, **params) == model_of(xgb.DMatrix(sparse, -y, weight=weights), **params)


def test_setters_reach_a_booster_in_the_middle_of_training(X, y):
    data = xgb.DMatrix(X, y)
    model = xgb.Booster({}, [data])
    model.update(data, 0)
    expected = xgb.train({}, xgb.DMatrix(X, -y, base_margin=X[:, 2]), 1, xgb_model=model)
    model.eval(data)
    data.set_info(label=-y, base_margin=X[:, 2])
    model.update(data, 1)
    assert model.save_raw() == expected.save_raw()
    assert model.eval(data) == expected.eval(data)


def test_a_refused_setter_changes_nothing_and_an_empty_array_removes_a_field(X, y):
    data = xgb.DMatrix(X, y, weight=np.ones(200))
    with pytest.raises(HornbeamError, match="weight"):
        data.set_info(label=-y, weight=-np.ones(200), feature_names=list("abc"))
    assert data.feature_names is None
    np.testing.assert_allclose(data.get_label(), y, rtol=1e-6)
    data.set_weight([])
    assert data.get_weight().shape == (0,)


def test_slices_keep_their_targets_and_queries(X, y):
    data = xgb.DMatrix(X, y, group=[120, 80], weight=[1, 2])
    with pytest.raises(HornbeamError, match="allow_groups"):
        data.slice([0, 1])
    part = data.slice([5, 6, 150], allow_groups=True)
    assert (part.get_group().tolist(), part.get_weight().tolist()) == ([2, 1], [1, 2])
    np.testing.assert_array_equal(part.get_data().toarray(), X[[5, 6, 150]])
    with pytest.raises(HornbeamError, match="interleaved"):
        xgb.DMatrix(X, qid=np.arange(200) % 2).get_group()


@pytest.mark.parametrize("form", ["frame", "sparse"])
def test_a_matrix_survives_a_file_and_a_pickle(form, X, y, classes, tmp_path):
    frame = pd.DataFrame({"kind": np.array(["x", "y", "z"])[classes], "size": X[:, 0]})
    data = xgb.DMatrix(frame if form == "frame" else scipy.sparse.csr_array(X.clip(0)), y, weight=classes + 1)
    path, expected = tmp_path / "data.buffer", model_of(data)
    data.save_binary(path)
    assert model_of(xgb.DMatrix(path)) == model_of(pickle.loads(pickle.dumps(data))) == expected
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(HornbeamError, match="not a whole file"):
        xgb.DMatrix(path)
    xgboost.DMatrix(X).save_binary(path)
    with pytest.raises(HornbeamError, match="private format"):
        xgb.DMatrix(path)


def test_a_libsvm_path_gives_features_and_labels(tmp_path):
    (path := tmp_path / "rows.txt").write_text("1 0:1.5 2:3\n0 1:2\n")
    data = xgb.DMatrix(f"{path}?format=libsvm")
    assert (data.get_label().tolist(), data.get_data().toarray().tolist()) == (
        [1, 0],
        [[1.5, 0, 3], [0, 2, 0]],
    )


def test_bins_never_stand_in_for_values_that_a_model_tells_apart(rng):
    X, other = rng.normal(size=(2, 2000, 3))
    model = xgb.train({}, xgb.QuantileDMatrix(X, X.sum(axis=1)), 5)
    labels, exact = np.zeros(len(X)), model.inplace_predict(other)
    with pytest.raises(xgb.HornbeamError, match="splits inside them"):
        model.predict(xgb.QuantileDMatrix(other, labels))
    assert np.array_equal(model.predict(xgb.QuantileDMatrix(other)), exact)
    assert np.array_equal(model.predict(xgb.QuantileDMatrix(other, labels, weight=other[:, 0] > 0)), exact)
    few = other.round(1)
    assert np.array_equal(model.predict(xgb.QuantileDMatrix(few, labels)), model.inplace_predict(few))
