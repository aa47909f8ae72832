"""Reaching XGBoost itself, and reading its pickles."""

import json
from types import ModuleType
from typing import Any

from hornbeam.errors import HornbeamError, warn
from hornbeam.interrupts import import_whole
from hornbeam.model.configuration import DROPOUT, TREE
from hornbeam.model.files import ubjson_in
from hornbeam.model.model import Model
from hornbeam.params import as_dict, for_columns, read_params

CONSTRAINTS = ("monotone_constraints", "interaction_constraints")
HANDED_OVER = (*TREE, *DROPOUT, "multi_strategy", "nthread", "seed", "tree_method")
MODEL_KEY = b"L\0\0\0\0\0\0\0\5Model"


def real_xgboost() -> ModuleType:
    xgboost = import_whole("xgboost")
    if xgboost.Booster.__module__.startswith("hornbeam"):
        raise HornbeamError(
            "After install_as_xgboost(), XGBoost is out of reach. Pass the model on with save_model."
        )
    return xgboost


def xgboost_params(model: Model) -> dict[str, Any]:
    """The training parameters that XGBoost has too and that its files leave out, in the forms it reads."""
    params = as_dict(model.params)
    shared = {name: value for name, value in params.items() if name in HANDED_OVER}
    if "leaf_penalty" in params:
        shared["gamma"] = 2 * params["leaf_penalty"]
    named = {name: shared.pop(name) for name in CONSTRAINTS if name in shared}
    try:
        found = for_columns(read_params(named), model.schema)
    except HornbeamError as error:  # the features have been renamed since
        warn(f"The model is handed over without its constraints. {error}")
        return shared
    spelt = found.monotone_constraints, json.dumps(found.interaction_constraints)
    return shared | {name: value for name, value in zip(CONSTRAINTS, spelt, strict=True) if name in named}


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
