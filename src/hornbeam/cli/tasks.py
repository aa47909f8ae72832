"""What the target asks of a model, and its labels as the model's numbers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hornbeam.cli.commands.options import Roles
from hornbeam.core import Booster
from hornbeam.core.booster import model_of
from hornbeam.data.readers.columns import Column
from hornbeam.data.readers.text_columns import are_nearly_all_different
from hornbeam.data.schema import TIMES
from hornbeam.errors import HornbeamError, suggestion, warn
from hornbeam.model.objective_facts import facts_of
from hornbeam.objectives import loss_class
from hornbeam.runtime import Array

MAX_INFERRED_CLASSES = 20  # whole numbers with more values than this are a quantity
MAX_CLASSES = 1000
ESTIMATORS = {"classification": "classifier", "regression": "regressor", "ranking": "ranker"}


@dataclass(frozen=True)
class Task:
    name: str  # a key of ESTIMATORS
    params: dict[str, Any]  # those that it settles
    classes: Array | None = None

    def save(self, booster: Booster, roles: Roles, path: Path) -> None:
        """With what an estimator would give the model, and the columns that `evaluate` will look for."""
        model_of(booster).classes = self.classes
        kind = json.dumps({"_estimator_type": ESTIMATORS[self.name]})
        booster.set_attr(scikit_learn=kind, target_column=roles.target, query_column=roles.query)
        booster.save_model(path)


def task_of(objective: str) -> str:
    facts = facts_of(objective)
    return "classification" if facts.classifies else facts.task


def choose_task(fields: Mapping[str, Column], name: str | None, params: Mapping[str, Any]) -> Task:
    """The task of this name; without one, the objective's; without that, the one that suits the labels."""
    labels, values, objective = fields["label"], _distinct_labels(fields["label"]), params.get("objective")
    whole = labels.kind != "c" and bool(((np.floor(values) == values) & (np.abs(values) <= 2.0**53)).all())
    if objective is not None:
        loss_class(objective)
        if name not in (None, task_of(objective)):
            raise HornbeamError(f"The objective {objective} is for {task_of(objective)}, not for {name}.")
        name = task_of(objective)
    if name is None:
        few = whole and len(values) <= max(2, min(MAX_INFERRED_CLASSES, len(labels.values) // 2))
        name = (
            "ranking" if "qid" in fields else "classification" if labels.kind == "c" or few else "regression"
        )
    if name == "ranking" and "qid" not in fields:
        raise HornbeamError("Ranking needs queries. Name their column with --query.")
    if name != "classification":
        if labels.kind == "c":
            raise HornbeamError(
                f"For {name} the target needs numbers, but it holds text such as {values[0]!r}."
            )
        return Task(
            name, {"objective": objective or ("rank:ndcg" if name == "ranking" else "reg:squarederror")}
        )
    if labels.kind != "c" and not whole:
        raise HornbeamError(
            "The target's numbers are not whole. To take them as labels, name it with --categorical too."
        )
    if not 2 <= len(values) <= MAX_CLASSES:
        raise HornbeamError(f"There may be 2 to {MAX_CLASSES:,} classes, but the target has {len(values):,}.")
    if labels.kind != "c" and are_nearly_all_different(len(values), len(labels.values)):
        warn(
            f"The labels are nearly all different: {len(values):,} classes in {len(labels.values):,} rows. "
            "If they are a quantity, give --task regression."
        )
    if params.get("num_class", len(values)) != len(values):
        raise HornbeamError(f"num_class is {params['num_class']}, but the target has {len(values)} classes.")
    objective = objective or (
        "multi:softprob" if len(values) > 2 or "num_class" in params else "binary:logistic"
    )
    if facts_of(objective).task == "binary" and len(values) > 2:
        raise HornbeamError(
            f"The objective {objective} is for two classes, but the target has {len(values)}."
        )
    counted = {"num_class": len(values)} if facts_of(objective).task == "multiclass" else {}
    classes = values if labels.kind == "c" else values.astype(bool if labels.kind == "i" else np.int64)
    return Task(name, {"objective": objective, **counted}, classes)


def as_numbers(fields: Mapping[str, Column], classes: Array | None) -> dict[str, Any]:
    """DMatrix's arguments. A label becomes its position in `classes`, if there are any."""
    for name, column in fields.items():
        _refuse_gaps(name, column)
    numbers, labels = {name: column.values for name, column in fields.items()}, fields.get("label")
    if classes is not None and labels is not None:
        found, positions = labels.levels, labels.values
        if labels.kind != "c":
            found = (distinct := np.unique(positions)).tolist()
            positions = distinct.searchsorted(positions)
        code_of = {label: code for code, label in enumerate(classes.tolist())}
        for label in (label for label in found if label not in code_of):
            advice = suggestion(label, code_of) if isinstance(label, str) else ""
            raise HornbeamError(f"The label {label!r} is not among the model's classes.{advice}")
        numbers["label"] = np.array([code_of[label] for label in found], np.float64)[positions]
    return numbers


def _distinct_labels(labels: Column) -> Array:
    if labels.kind in TIMES:
        raise HornbeamError("The target holds dates or times, not numbers or labels.")
    _refuse_gaps("label", labels)
    return np.array(sorted(labels.levels), object) if labels.kind == "c" else np.unique(labels.values)


def _refuse_gaps(field: str, column: Column) -> None:
    if column.kind == "c":
        gaps = np.array([level is None for level in column.levels])[column.values]
    else:
        gaps = ~np.isfinite(column.values)
    if gaps.any():
        role = {"label": "target", "qid": "query"}.get(field, field)
        advice = " Fill in or remove such rows."
        if field == "label" and column.kind == "c":
            advice += " If NA is a label, name the target with --categorical too."
        raise HornbeamError(
            f"The {role} is missing or infinite in row {gaps.argmax() + 1} ({gaps.sum():,} in all).{advice}"
        )
