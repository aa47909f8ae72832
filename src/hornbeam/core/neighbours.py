"""Reaching XGBoost itself, and reading its pickles."""

import importlib
import json
from types import ModuleType

from hornbeam.errors import HornbeamError
from hornbeam.model.files import ubjson_in

MODEL_KEY = b"L\0\0\0\0\0\0\0\5Model"


def real_xgboost() -> ModuleType:
    xgboost = importlib.import_module("xgboost")
    if xgboost.Booster.__module__.startswith("hornbeam"):
        raise HornbeamError(
            "After install_as_xgboost(), XGBoost is out of reach. Pass the model on with save_model."
        )
    return xgboost


def split_pickled(handle: bytes) -> tuple[bytes, str]:
    """The model file and the configuration, from the UBJSON `{Config, Model}` that XGBoost pickles."""
    head, key, tail = handle.partition(MODEL_KEY)
    if not key:
        raise HornbeamError(
            "This pickle is from an old XGBoost. Load it there and call save_model('model.json')."
        )
    config = ubjson_in.decode(head + b"}")["Config"]
    config["learner"].get("generic_param", {}).pop("device", None)
    return tail[:-1], json.dumps(config, default=lambda array: [])
