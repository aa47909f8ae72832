"""`hornbeam predict`: a saved model applied to a file."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import hornbeam
from hornbeam.cli.cells import Reader
from hornbeam.cli.source import folded
from hornbeam.data.columns import Column, categorical
from hornbeam.data.schema import TIMES, Schema
from hornbeam.errors import HornbeamError, warn
from hornbeam.model.files import load
from hornbeam.runtime import Array


def load_estimator(path: Path) -> tuple[Any, Schema]:
    """The estimator that suits a model, whichever interface or library trained it."""
    model = load(path)
    classifies = model.classes is not None or model.params.objective.startswith(("binary:", "multi:"))
    estimator = hornbeam.XGBClassifier() if classifies else hornbeam.XGBModel()
    try:
        estimator.load_model(path)
    except TypeError:  # a regressor that was given a classifier's objective
        estimator = hornbeam.XGBModel()
        estimator.load_model(path)
    return estimator, model.schema


def read_features(reader: Reader, schema: Schema) -> dict[str, Column]:
    """The model's columns, each read as what it was in training. Other columns are left alone."""
    source = reader.source
    if schema.names is None and len(source.names) != schema.columns:
        raise HornbeamError(
            f"The model has no column names, so {source.path} must have just its {schema.columns} features, "
            f"in order, not {len(source.names)} columns."
        )
    names = schema.names or tuple(source.names.values())
    positions = list(map(source.find, names))
    if len(set(positions)) < len(positions):
        shared = source.names[Counter(positions).most_common(1)[0][0]]
        raise HornbeamError(
            f"Column {shared!r} matches two features whose names differ only in case or spacing."
        )
    wanted = {position: _kind(schema, index) for index, position in enumerate(positions)}
    columns = reader.read(wanted, {positions[index]: codes for index, codes in schema.codes.items()})
    features = {name: columns[position] for name, position in zip(names, positions, strict=True)}
    for index, known in schema.codes.items():
        features[names[index]] = column = _as_levels(features[names[index]], known)
        if unseen := [level for level in column.levels if level is not None and level not in known]:
            warn(f"Levels of {names[index]!r} not seen in training, such as {unseen[0]!r}, count as missing.")
    return features


def predictions(estimator: Any, features: dict[str, Column]) -> dict[str, Array]:
    predicted = estimator.predict(features)
    columns = _numbered("prediction", predicted)
    if hasattr(estimator, "predict_proba"):
        chances = estimator.predict_proba(features)
        labels = estimator.classes_.tolist() if predicted.ndim == 1 else range(chances.shape[1])
        columns |= {f"probability_{_spelt(label)}": chances[:, index] for index, label in enumerate(labels)}
    return columns


def _spelt(label: Any) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)


def _numbered(name: str, values: Array) -> dict[str, Array]:
    if values.ndim == 1:
        return {name: values}
    return {f"{name}_{output}": column for output, column in enumerate(values.T)}


def _kind(schema: Schema, index: int) -> str:
    meaning = schema.meaning(index)
    if meaning == "levels" and schema.levels[index].dtype.kind in "OU":
        return "text"
    return meaning if meaning in TIMES else "number"


def _as_levels(column: Column, known: dict[Any, int]) -> Column:
    """A level that differs from just one known level in case or spacing is that level."""
    if column.kind != "c":
        distinct, positions = np.unique(column.values, return_inverse=True)
        return categorical(positions, distinct.tolist())
    alike = Counter(folded(str(level)) for level in known)
    by_folded = {folded(str(level)): level for level in known if alike[folded(str(level))] == 1}
    levels = [
        level if level is None or level in known else by_folded.get(folded(level), level)
        for level in column.levels
    ]
    return column._replace(levels=levels)
