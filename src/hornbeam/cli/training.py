"""`hornbeam train`: from a file to a saved model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hornbeam.cli.cells import NOUNS, Reader
from hornbeam.cli.source import folded
from hornbeam.data.columns import Column
from hornbeam.errors import HornbeamError, warn
from hornbeam.params import FIELD_OF, as_dict, read_params
from hornbeam.runtime import Array

MOST_INFERRED_CLASSES = 20  # whole numbers with more values than this are a quantity
MOST_CLASSES = 1000
LEAST_HELD_OUT = 10
NAMES_SHOWN = 12
KINDS = NOUNS | {"float": "number", "int": "number", "i": "boolean", "c": "category"}


def read_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """The estimator's keywords, from NAME=VALUE texts."""
    pairs, settings = [], dict[str, Any]()
    for assignment in assignments:
        name, equals, value = map(str.strip, assignment.partition("="))
        if not equals:
            raise HornbeamError(f"A parameter is given as NAME=VALUE, not as {assignment!r}.")
        if name != "n_estimators":
            pairs.append((name, value))
        elif value.isdecimal():
            settings[name] = int(value)
        else:
            raise HornbeamError(f"n_estimators must be a whole number, not {value!r}.")
    params = read_params(pairs)
    given = {FIELD_OF.get(name) for name, _ in pairs}
    return settings | as_dict(params) | ({"objective": params.objective} if "objective" in given else {})


def read_training_data(
    reader: Reader, target: str, categorical: Sequence[str]
) -> tuple[dict[str, Column], Column]:
    source = reader.source
    target_position, as_text = source.find(target), set(map(source.find, categorical))
    for name, count in Counter(source.names.values()).items():
        if count > 1:
            raise HornbeamError(f"{source.path} has more than one column called {name!r}.")
    if len(source.names) < 2:
        raise HornbeamError(f"{source.path} has no column besides {target!r}.")
    columns = reader.read({position: "text" if position in as_text else None for position in source.names})
    for position, column in columns.items():
        _warn_of_near_duplicates(source.names[position], column)
    labels = columns.pop(target_position)
    return {source.names[position]: column for position, column in columns.items()}, labels


def read_labels(column: Column, name: str, task: str | None, objective: str | None) -> tuple[str, Array]:
    """The task, unless it is given, and the labels in the form that it needs."""
    values = _present_values(column, name)
    whole = column.kind != "c" and bool(((np.floor(values) == values) & (np.abs(values) <= 2.0**53)).all())
    distinct = len(set(column.levels)) if column.kind == "c" else len(np.unique(values))
    if task is None and objective is not None:
        task = "classification" if objective.startswith(("binary:", "multi:")) else "regression"
    if task is None:
        few = whole and distinct <= max(2, min(MOST_INFERRED_CLASSES, len(values) // 2))
        task = "classification" if column.kind == "c" or few else "regression"
    if task == "regression":
        if column.kind == "c":
            raise HornbeamError(f"Regression needs numbers, but {name!r} holds text such as {values[0]!r}.")
        return task, values.astype(np.float64)
    if column.kind != "c" and not whole:
        raise HornbeamError(
            f"The numbers in {name!r} are not whole. To take them as labels, add --categorical."
        )
    if distinct > MOST_CLASSES:
        raise HornbeamError(
            f"{name!r} has {distinct:,} different labels; the limit is {MOST_CLASSES:,} classes."
        )
    return task, values if column.kind == "c" else values.astype(bool if column.kind == "i" else np.int64)


def describe_columns(features: Mapping[str, Column]) -> list[str]:
    by_kind: dict[str, list[str]] = {}
    for name, column in features.items():
        levels = f" ({len(set(column.levels) - {None}):,} levels)" if column.kind == "c" else ""
        by_kind.setdefault(KINDS[column.kind], []).append(name + levels)
    return [
        f"  {kind}: {', '.join(names[:NAMES_SHOWN])}"
        + (f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else "")
        for kind, names in by_kind.items()
    ]


def fit_and_score(estimator: Any, features: Mapping[str, Column], labels: Array, holdout: float) -> str:
    """Leave `estimator` fitted to all the rows, and describe how well such a model predicts."""
    held = round(holdout * len(labels))
    if not LEAST_HELD_OUT <= held < len(labels):
        score = _score(estimator.fit(features, labels), features, labels)
        return f"Training {score} (on rows that the model has seen, so too hopeful)"
    order = np.random.default_rng(0).permutation(len(labels))
    test, train = np.sort(order[:held]), np.sort(order[held:])
    score = _score(estimator.fit(_rows(features, train), labels[train]), _rows(features, test), labels[test])
    estimator.fit(features, labels)
    return f"Held-out {score} (on {held:,} random rows, by a model trained on the other {len(train):,})"


def _score(estimator: Any, features: Mapping[str, Column], labels: Array) -> str:
    predictions = estimator.predict(features)
    if hasattr(estimator, "predict_proba"):
        return f"accuracy: {np.mean(predictions == labels):.4f}"
    errors = predictions.reshape(len(labels), -1) - labels[:, np.newaxis]
    return f"RMSE: {np.sqrt(np.mean(errors**2)):.6g}"


def _rows(features: Mapping[str, Column], rows: Array) -> dict[str, Column]:
    return {name: column._replace(values=column.values[rows]) for name, column in features.items()}


def _present_values(column: Column, name: str) -> Array:
    if column.kind not in ("c", "float", "int", "i"):
        raise HornbeamError(f"The target {name!r} holds a {KINDS[column.kind]}, not a number or a label.")
    if column.kind == "c":
        values = np.array(column.levels, object)[column.values]
        gaps = np.array([level is None for level in column.levels])[column.values]
    else:
        values = column.values
        gaps = ~np.isfinite(values)
    if gaps.any():
        raise HornbeamError(
            f"The target {name!r} is missing or infinite in row {gaps.argmax() + 1} ({gaps.sum():,} in all)."
        )
    return values


def _warn_of_near_duplicates(name: str, column: Column) -> None:
    seen: dict[str, str] = {}
    for level in filter(None, column.levels):
        if seen.setdefault(folded(level), level) != level:
            warn(f"Column {name!r} has both {seen[folded(level)]!r} and {level!r}, which count as different.")
            return
