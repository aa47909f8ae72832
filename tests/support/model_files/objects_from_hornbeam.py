"""Keep pickled matrices and estimators of this release, and a file from `save_binary`, in one archive.

Run it once for a release that changes how any of them is saved. Every later release must open them whole.
"""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

import hornbeam
import hornbeam.dask

PARAMS = {"max_depth": 2, "max_bin": 8}


def inputs():
    # The sines of the first 180 squares. They are stored, since each system rounds them in its own way.
    numbers = np.load(Path(__file__).with_name("sines.npy"))
    frame = pd.DataFrame({"x": numbers[:, 0], "word": np.array(["ash", "élm"])[(numbers[:, 1] > 0) * 1]})
    return numbers, frame, numbers[:, 0] + 2 * (numbers[:, 1] > 0)


def matrices():
    numbers, frame, y = inputs()
    sparse, weight = scipy.sparse.csr_array(numbers.clip(min=0)), np.arange(60) % 3
    fields = {"base_margin": numbers[:, 2], "feature_weights": [1, 2], "weight": np.arange(1, 7)}
    yield "frame", hornbeam.DMatrix(frame, y, qid=np.arange(60) // 10, **fields)
    yield "sparse", hornbeam.DMatrix(sparse, y, label_lower_bound=abs(y), label_upper_bound=abs(y) + 1)
    yield "columns", hornbeam.DMatrix(np.asfortranarray(numbers), y, missing=numbers[0, 0])
    yield "bins", hornbeam.QuantileDMatrix(frame, y, max_bin=8)
    yield "sparse bins", hornbeam.QuantileDMatrix(sparse, y, max_bin=8)
    yield "bins and values", hornbeam.QuantileDMatrix(numbers, y, weight=weight, max_bin=8)


def estimators():
    _, frame, y = inputs()
    known = hornbeam.DMatrix(frame).get_categories()
    callbacks = [
        hornbeam.callback.EarlyStopping(rounds=2),
        hornbeam.callback.LearningRateScheduler([0.5] * 3),
    ]
    model = hornbeam.XGBRegressor(n_estimators=3, feature_types=known, callbacks=callbacks, **PARAMS)
    yield "regressor", model.fit(frame, y, eval_set=[(frame, y)], verbose=False)
    yield "dask", hornbeam.dask.DaskXGBRegressor(coll_cfg=hornbeam.dask.Config(retry=2))


if __name__ == "__main__":
    kept = {}
    for name, matrix in matrices():
        booster = hornbeam.train(PARAMS, matrix, 2)  # so that the pickle holds the bins of a training
        kept[f"{name}.pickle"] = np.frombuffer(pickle.dumps(matrix), np.uint8)
        kept[f"{name}.margins"] = booster.predict(matrix)
    for name, model in estimators():
        kept[f"{name}.pickle"] = np.frombuffer(pickle.dumps(model), np.uint8)
    kept["regressor.margins"] = dict(estimators())["regressor"].predict(inputs()[1])
    with tempfile.TemporaryDirectory() as folder:
        dict(matrices())["frame"].save_binary(Path(folder) / "matrix")
        kept["frame.binary"] = np.fromfile(Path(folder) / "matrix", np.uint8)
    with Path(__file__).with_name(f"objects-{hornbeam.__version__}.npz").open("xb") as file:
        np.savez_compressed(file, **kept)
