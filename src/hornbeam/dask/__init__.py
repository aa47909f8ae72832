"""Training and prediction on a Dask cluster, with the interface of `xgboost.dask`. See docs/dask.md."""

try:
    import distributed  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note('hornbeam.dask needs the "dask" extra: pip install "hornbeam[dask]"')
    raise

from hornbeam.dask.matrix import DaskDMatrix, DaskQuantileDMatrix
from hornbeam.dask.prediction import inplace_predict, predict
from hornbeam.dask.training import Config, train

__all__ = ["Config", "DaskDMatrix", "DaskQuantileDMatrix", "inplace_predict", "predict", "train"]
