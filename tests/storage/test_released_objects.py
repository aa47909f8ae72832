"""Matrices and estimators that a release pickled or saved open whole."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import hornbeam as xgb
from tests.support.model_files import objects_from_hornbeam as release

pytestmark = pytest.mark.filterwarnings("ignore:feature_weights has no effect")

FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")
MATRICES = ["frame", "sparse", "columns", "bins", "sparse bins", "bins and values"]


@pytest.fixture(scope="module")
def kept():
    with np.load(Path(release.__file__).with_name("objects-0.1.0.npz")) as archive:
        return dict(archive)


def assert_same_matrix(opened, fresh):
    assert type(opened) is type(fresh)
    assert (opened.feature_names, opened.feature_types) == (fresh.feature_names, fresh.feature_types)
    assert (opened.get_data() != fresh.get_data()).nnz == 0
    assert np.array_equal(opened.get_group(), fresh.get_group())
    assert all(np.array_equal(opened.get_float_info(name), fresh.get_float_info(name)) for name in FIELDS)
    ours, theirs = (xgb.train(release.PARAMS, each, 2) for each in (opened, fresh))
    assert ours.save_raw() == theirs.save_raw()
    assert np.array_equal(ours.predict(opened), theirs.predict(fresh))


@pytest.mark.parametrize("name", MATRICES)
def test_a_pickled_matrix(kept, name):
    fresh = dict(release.matrices())[name]
    opened = pickle.loads(kept[f"{name}.pickle"])
    assert_same_matrix(opened, fresh)
    assert_same_matrix(pickle.loads(pickle.dumps(opened)), fresh)
    if name != "frame":  # a constant is now fitted on top of its base margins
        assert np.array_equal(xgb.train(release.PARAMS, opened, 2).predict(opened), kept[f"{name}.margins"])


def test_a_matrix_from_save_binary(kept, tmp_path):
    kept["frame.binary"].tofile(tmp_path / "matrix")
    assert_same_matrix(xgb.DMatrix(tmp_path / "matrix"), dict(release.matrices())["frame"])


def test_a_pickled_estimator_predicts_and_fits_again(kept):
    _, frame, y = release.inputs()
    model = pickle.loads(kept["regressor.pickle"])
    assert np.array_equal(model.predict(frame), kept["regressor.margins"])
    assert "max_depth=2" in repr(model)
    model.fit(frame, y, eval_set=[(frame, y)], verbose=False)
    assert np.array_equal(model.predict(frame), kept["regressor.margins"])


def test_a_pickled_dask_estimator(kept):
    assert pickle.loads(kept["dask.pickle"]).get_params()["coll_cfg"].retry == 2
