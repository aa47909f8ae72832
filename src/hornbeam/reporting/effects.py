"""Which features matter, and what each does to the margin."""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.data.take import take_table
from hornbeam.explain import shap
from hornbeam.inference.predictor import Predictor
from hornbeam.model.inspection import importance
from hornbeam.model.node_arrays import NodeArrays, batches
from hornbeam.reporting.pooling import levels_text, pool_starts, value_texts
from hornbeam.reporting.subject import Subject
from hornbeam.runtime import Array

MAX_OUTPUTS = 20
MAX_DOTS, MAX_RANGES, MAX_LEVELS = 100, 24, 12
CELLS_AT_ONCE, CELLS_KEPT, MIN_ROWS = 2**22, 2**25, 200


@dataclass(frozen=True)
class Group:
    """The SHAP values of some rows."""

    label: str
    rows: int
    mean: float
    deviation: float

    @classmethod
    def of(cls, label: str, values: Array) -> "Group":
        return cls(label, len(values), float(values.mean()), float(values.std()))


@dataclass(frozen=True)
class Effect:
    feature: str
    categorical: bool
    strength: float  # the mean absolute SHAP value
    dots: list[tuple[float, float | None]]  # of rows alike in SHAP value: its mean, and their mean rank
    groups: list[Group]  # by value or level
    missing: Group | None
    splits: int
    missing_goes_with: str  # "low values", "high values" or a level; empty if the data has no level
    missing_share: float  # of those splits, by cover


def top_importances(subject: Subject, most: int) -> dict[str, list[tuple[str, float]]]:
    return {
        kind: heapq.nlargest(most, importance.scores(subject.predicting, kind).items(), lambda pair: pair[1])
        for kind in ("total_gain", "gain", "weight", "total_cover", "cover")
    }


def explain_outputs(subject: Subject, most_features: int, least: int) -> list[tuple[str, list[Effect]]]:
    """The name of each output, and its strongest features."""
    trees, shown = subject.predicting.forest.trees, min(subject.model.outputs, MAX_OUTPUTS)
    used = np.unique(importance.splits_of([tree for tree in trees if tree.output < shown])["feature"])
    if not len(used) or subject.table.rows < least:
        return []
    subject = subject.sample(max(CELLS_KEPT // (len(used) * shown), MIN_ROWS, least))
    explained = []
    for output, values in enumerate(_contributions(subject, shown, used)):
        strengths = np.abs(values).mean(axis=0, dtype=np.float64)
        own = list(batches([tree for tree in trees if 0 <= output - tree.output < tree.values.shape[1]]))
        effects = [
            _effect(subject, int(used[place]), values[:, place].astype(np.float64), own, least)
            for place in np.argsort(-strengths, kind="stable")[:most_features]
            if strengths[place]
        ]
        explained.append((subject.output_name(output), effects))
    return explained


def _contributions(subject: Subject, outputs: int, features: Array) -> Array:
    """`(outputs, rows, features)`, found in batches, since a wide table's whole answer would be huge."""
    table, predictor = subject.table, Predictor(subject.predicting)
    count = math.ceil(table.rows * subject.model.outputs * table.columns / CELLS_AT_ONCE)
    parts = [
        shap.contributions(predictor, take_table(table, rows), threads=subject.threads)[:, :outputs, features]
        for rows in np.array_split(np.arange(table.rows), min(count, table.rows))
    ]
    return np.concatenate(parts).swapaxes(0, 1)


def _effect(subject: Subject, feature: int, values: Array, trees: list[NodeArrays], least: int) -> Effect:
    schema, column = subject.model.schema, subject.column(feature)
    present, categorical = ~np.isnan(column), feature in schema.categorical
    known, unknown = values[present], values[~present]
    distinct, codes, counts = np.unique(column[present], return_inverse=True, return_counts=True)
    ranks = counts.cumsum() - counts / 2
    ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0]) if len(ranks) > 1 else np.full(len(ranks), 0.5)
    if categorical:
        common = [
            level for level in np.argsort(-counts, kind="stable")[:MAX_LEVELS] if counts[level] >= least
        ]
        names = [levels_text(schema, feature, [distinct[level]], counts[[level]], least) for level in common]
        groups = _by_level(dict(zip(common, names, strict=True)), codes, known, least)
        companions = dict(zip(names, distinct[common].tolist(), strict=True))
    else:
        groups = _by_value(schema, feature, distinct, codes, known, least) if len(known) >= least else []
        companions = {"low values": -math.inf, "high values": math.inf}
    size = max(least, math.ceil(len(values) / MAX_DOTS))
    return Effect(
        subject.feature_name(feature),
        categorical,
        float(np.abs(values).mean()),
        _dots(known, ranks[codes], size, least) + _dots(unknown, None, size, least),
        groups,
        Group.of("missing", unknown) if len(unknown) >= least else None,
        *_way_of_missing(trees, feature, companions),
    )


def _way_of_missing(
    trees: list[NodeArrays], feature: int, companions: dict[str, float]
) -> tuple[int, str, float]:
    """The number of splits, the value that missing ones most often go with, and how often."""
    values = np.array(list(companions.values()))
    covers, together = [], []
    for batch in trees:
        splits = batch.splits[batch.nodes["feature"][batch.splits] == feature]
        entries = batch.nodes[splits]
        right = values >= entries["threshold"][:, None].clip(min=np.finfo(float).min)
        for place in np.flatnonzero(entries["category_count"]):
            tree, entry = batch.trees[int(batch.tree_of(splits[place]))], entries[place]
            listed = tree.categories[entry["first_category"] :][: entry["category_count"]]
            right[place] = (values[:, None] == listed).any(axis=1)
        covers.append(entries["cover"])
        together.append(right != entries["default_left"][:, None])
    cover = np.concatenate(covers, dtype=np.float64)
    if not companions:
        return len(cover), "", 0.0
    shares = np.average(np.concatenate(together), axis=0, weights=cover if cover.any() else None)
    return len(cover), list(companions)[shares.argmax()], float(shares.max())


def _dots(values: Array, ranks: Array | None, size: int, least: int) -> list[tuple[float, float | None]]:
    if len(values) < least:
        return []
    return [
        (float(values[rows].mean()), None if ranks is None else float(ranks[rows].mean()))
        for rows in np.array_split(np.argsort(values, kind="stable"), max(len(values) // size, 1))
    ]


def _by_value(
    schema: Schema, feature: int, distinct: Array, codes: Array, values: Array, least: int
) -> list[Group]:
    counts = np.bincount(codes)
    starts = pool_starts(
        counts, least if len(distinct) <= MAX_RANGES else max(least, len(codes) // MAX_RANGES)
    )
    with np.errstate(invalid="ignore", over="ignore"):  # values may be infinite
        means = np.add.reduceat(distinct * counts, starts) / np.add.reduceat(counts, starts)
    group_of = starts.searchsorted(codes, "right") - 1
    labels = value_texts(schema, feature, means)
    return [Group.of(label, values[group_of == index]) for index, label in enumerate(labels)]


def _by_level(names: dict[int, str], codes: Array, values: Array, least: int) -> list[Group]:
    groups = [Group.of(name, values[codes == level]) for level, name in names.items()]
    groups.sort(key=lambda group: group.mean)
    others = values[~np.isin(codes, list(names))]
    return [*groups, Group.of("other levels", others)] if len(others) >= least else groups
