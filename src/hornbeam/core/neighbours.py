"""Reaching XGBoost itself."""

import importlib
from types import ModuleType

from hornbeam.errors import HornbeamError


def real_xgboost() -> ModuleType:
    xgboost = importlib.import_module("xgboost")
    if xgboost.Booster.__module__.startswith("hornbeam"):
        raise HornbeamError(
            "After install_as_xgboost(), XGBoost is out of reach. Pass the model on with save_model."
        )
    return xgboost
