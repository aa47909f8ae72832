"""What a command has to say: text as it goes, or one JSON object at the end."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from hornbeam.cli.predicting import classes_of, feature_names, spelt
from hornbeam.cli.readers.tables import NOUNS
from hornbeam.cli.scoring import Score
from hornbeam.cli.tasks import Task, task_of
from hornbeam.core import Booster
from hornbeam.core.booster import model_of
from hornbeam.params import as_dict
from hornbeam.runtime import Array

NAMES_SHOWN = 12
TOP_FEATURES = 10


@dataclass
class Summary:
    as_json: bool
    facts: dict[str, Any] = field(default_factory=dict)

    def add(self, *lines: str, **facts: Any) -> None:
        self.facts |= facts
        for line in () if self.as_json else lines:
            # Names come from files, and must not steer the terminal.
            print("".join(each if each.isprintable() else repr(each)[1:-1] for each in line), flush=True)

    def finish(self, *lines: str, **facts: Any) -> None:
        self.add(*lines, **facts)
        if self.as_json:
            print(orjson.dumps(self.facts, default=str, option=orjson.OPT_SERIALIZE_NUMPY).decode())

    def add_task(self, task: Task, target: str | None) -> None:
        objective = task.params["objective"]
        line = f"Task: {task.name}{'' if target is None else f' of {target!r}'} ({objective})"
        self.add(line, task=task.name, target=target, objective=objective)
        self._add_classes(task.classes)

    def _add_classes(self, classes: Array | None) -> None:
        if classes is not None:
            labels = classes.tolist()
            self.add(f"  {len(labels):,} classes: {_some(list(map(spelt, labels)))}", classes=labels)

    def add_data(self, rows: int, features: int, columns: Sequence[Mapping[str, Any]], paged: bool) -> None:
        line = f"Data: {rows:,} rows, {features:,} features{', in pages on disk' if paged else ''}"
        self.add(line, *_by_type(columns), rows=rows, features=features, columns=columns, paged=paged)

    def add_settings(self, heading: str, settings: Mapping[str, Any]) -> None:
        shown = (
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in settings.items()
        )
        self.add(*[f"{heading}: {', '.join(shown)}"] * bool(settings), settings=settings)

    def add_scores(self, heading: str, scores: Mapping[str, Score], **facts: Any) -> None:
        rows = [(name, f"{each.model:.5g}", f"{each.baseline:.5g}") for name, each in scores.items()]
        by_name = {name: each._asdict() for name, each in scores.items()}
        self.add(heading, *_aligned([("", "model", "baseline"), *rows]), scores=by_name, **facts)

    def add_folds(self, folds: Sequence[Mapping[str, Score]]) -> None:
        scores: dict[str, Any] = {}
        for name in (name for name in folds[0] if all(name in fold for fold in folds)):
            values, baselines = zip(*(fold[name] for fold in folds), strict=True)
            mean = statistics.fmean(values)
            spread = (sum((value - mean) ** 2 for value in values) / (len(values) - 1)) ** 0.5
            scores[name] = {
                "model": mean,
                "std": spread,
                "baseline": statistics.fmean(baselines),
                "folds": values,
            }
        rows = [
            (name, *(f"{each[key]:.5g}" for key in ("model", "std", "baseline")))
            for name, each in scores.items()
        ]
        table = _aligned([("", "model", "std", "baseline"), *rows])
        self.add(f"Mean scores over {len(folds)} folds", *table, folds=len(folds), scores=scores)

    def add_importance(self, booster: Booster) -> None:
        gains = booster.get_score(importance_type="total_gain")
        total = sum(gains.values()) or 1
        shares = {name: gains[name] / total for name in sorted(gains, key=gains.__getitem__, reverse=True)}
        top = [(name, f"{share:.1%}") for name, share in list(shares.items())[:TOP_FEATURES]]
        self.add(
            "Top features, by share of gain" if top else "No tree has a split",
            *_aligned(top),
            importance=shares,
        )

    def add_saved(self, path: Path, booster: Booster, interrupted: bool) -> None:
        """The last word of `train`."""
        rounds = booster.num_boosted_rounds()
        line = f"Saved {path} with {rounds:,} rounds"
        line = f"Interrupted. {line}" if interrupted else f"{line}, trained on all rows"
        self.finish(line, model=path, rounds=rounds, interrupted=interrupted)

    def add_model(self, booster: Booster) -> None:
        model = model_of(booster)
        schema, forest, objective = model.schema, model.forest, model.params.objective
        task = Task(task_of(objective), {"objective": objective}, classes_of(model))
        self.add_task(task, booster.attr("target_column"))
        self.add(
            f"Forest: {forest.rounds:,} rounds, {len(forest.trees):,} trees",
            rounds=forest.rounds,
            trees=len(forest.trees),
        )
        columns = []
        for index, name in enumerate(feature_names(model)):
            kind = schema.times.get(index) or {"c": "text", "i": "boolean"}.get(
                schema.types[index] if schema.types else "", "number"
            )
            levels = {"levels": len(schema.levels[index])} if index in schema.levels else {}
            columns.append({"name": name, "type": NOUNS[kind], **levels})
        self.add(
            f"Features: {schema.columns:,}", *_by_type(columns), features=schema.columns, columns=columns
        )
        self.add_settings("Settings", as_dict(model.params))
        self.add_importance(booster)


def _by_type(columns: Iterable[Mapping[str, Any]]) -> list[str]:
    names: dict[str, list[str]] = {}
    for column in columns:
        levels = f" ({column['levels']:,} levels)" if "levels" in column else ""
        names.setdefault(column["type"], []).append(column["name"] + levels)
    return [f"  {kind}: {_some(listed)}" for kind, listed in names.items()]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
