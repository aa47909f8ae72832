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
from hornbeam.reporting.replay import codes_going_right
from hornbeam.reporting.subject import Subject
from hornbeam.runtime import Array

MAX_OUTPUTS = 20
MAX_DOTS, MAX_RANGES, MAX_LEVELS = 100, 24, 12
CELLS_AT_ONCE, CELLS_KEPT = 2**22, 2**25  # of SHAP values
MIN_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Group:
    """The SHAP values of one feature, over rows that are alike in it.

    Attributes
    ----------
    label : str
        The rows' mean value of the feature, or their level.
    rows : int
        How many they are.
    mean, deviation : float
        The mean and standard deviation of their SHAP values.
    """

    label: str
    rows: int
    mean: float
    deviation: float

    @classmethod
    def of(cls, label: str, values: Array) -> "Group":
        return cls(label, len(values), float(values.mean()), float(values.std()))


@dataclass(frozen=True)
class Effect:
    """What one feature does to one output's margin.

    Attributes
    ----------
    feature : str
        The feature's name.
    categorical : bool
        Whether its values are levels.
    strength : float
        The mean absolute SHAP value.
    dots : list of (float, float or None)
        For each group of rows with similar SHAP values: their mean, and where the rows lie among the
        feature's values, from 0 to 1. The second is None for rows that lack the feature.
    groups : list of Group
        The SHAP values by range of values, or by level.
    missing : Group or None
        Those of the rows that lack the feature, if they are enough to show.
    splits : int
        The number of splits on the feature.
    missing_goes_with : str
        What missing values most often follow: ``"low values"``, ``"high values"`` or a level. It is empty if
        the data has no level to show.
    missing_share : float
        The share of those splits, by cover, at which they do.
    """

    feature: str
    categorical: bool
    strength: float
    dots: list[tuple[float, float | None]]
    groups: list[Group]
    missing: Group | None
    splits: int
    missing_goes_with: str
    missing_share: float


def top_importances(subject: Subject, max_features: int) -> dict[str, list[tuple[str, float]]]:
    """For each kind of importance, the top features and their values."""
    return {
        kind: heapq.nlargest(
            max_features, importance.scores(subject.predicting, kind).items(), lambda pair: pair[1]
        )
        for kind in ("total_gain", "gain", "weight", "total_cover", "cover")
    }


def explain_outputs(subject: Subject, max_features: int, min_rows: int) -> list[tuple[str, list[Effect]]]:
    """The name of each output, and its strongest features."""
    trees = subject.predicting.forest.trees
    shown = min(subject.model.outputs, MAX_OUTPUTS)
    used = np.unique(importance.splits_of([tree for tree in trees if tree.output < shown])["feature"])
    if not len(used) or subject.table.rows < min_rows:
        return []
    subject = subject.sample(max(CELLS_KEPT // (len(used) * shown), MIN_SAMPLE_ROWS, min_rows))
    explained = []
    for output, values in enumerate(_contributions(subject, shown, used)):
        strengths = np.abs(values).mean(axis=0, dtype=np.float64)
        own = list(batches([tree for tree in trees if 0 <= output - tree.output < tree.values.shape[1]]))
        effects = [
            _effect(subject, int(used[index]), values[:, index].astype(np.float64), own, min_rows)
            for index in np.argsort(-strengths, kind="stable")[:max_features]
            if strengths[index]
        ]
        explained.append((subject.output_name(output), effects))
    return explained


def _contributions(subject: Subject, outputs: int, features: Array) -> Array:
    """SHAP values as `(outputs, rows, features)`, found in batches: a wide table's whole answer is huge."""
    table = subject.table
    predictor = Predictor(subject.predicting)
    count = math.ceil(table.rows * subject.model.outputs * table.columns / CELLS_AT_ONCE)
    parts = [
        shap.contributions(predictor, take_table(table, rows), threads=subject.threads)[:, :outputs, features]
        for rows in np.array_split(np.arange(table.rows), min(count, table.rows))
    ]
    return np.concatenate(parts).swapaxes(0, 1)


def _effect(subject: Subject, feature: int, values: Array, trees: list[NodeArrays], min_rows: int) -> Effect:
    """The effect of a feature whose SHAP values are `values`, in the trees of one output."""
    schema = subject.model.schema
    column = subject.column(feature)
    present = ~np.isnan(column)
    categorical = feature in schema.categorical
    known, unknown = values[present], values[~present]
    distinct, codes, counts = np.unique(column[present], return_inverse=True, return_counts=True)
    middles = counts.cumsum() - counts / 2
    quantiles = (middles - middles[0]) / np.ptp(middles) if len(middles) > 1 else np.full(len(middles), 0.5)
    if categorical:
        common = [at for at in np.argsort(-counts, kind="stable")[:MAX_LEVELS] if counts[at] >= min_rows]
        names = [levels_text(schema, feature, [distinct[at]], counts[[at]], min_rows) for at in common]
        groups = _by_level(dict(zip(common, names, strict=True)), codes, known, min_rows)
        companions = dict(zip(names, distinct[common].tolist(), strict=True))
    else:
        groups = _by_value(schema, feature, distinct, codes, known, min_rows)
        companions = {"low values": -math.inf, "high values": math.inf}
    size = max(min_rows, math.ceil(len(values) / MAX_DOTS))
    splits, goes_with, share = _way_of_missing(trees, feature, companions)
    return Effect(
        feature=subject.feature_name(feature),
        categorical=categorical,
        strength=float(np.abs(values).mean()),
        dots=_dots(known, quantiles[codes], size, min_rows) + _dots(unknown, None, size, min_rows),
        groups=groups,
        missing=Group.of("missing", unknown) if len(unknown) >= min_rows else None,
        splits=splits,
        missing_goes_with=goes_with,
        missing_share=share,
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
        for index in np.flatnonzero(entries["category_count"]):
            tree = batch.trees[int(batch.tree_of(splits[index]))]
            right[index] = np.isin(values, codes_going_right(tree, entries[index]))
        covers.append(entries["cover"])
        together.append(right != entries["default_left"][:, None])
    cover = np.concatenate(covers, dtype=np.float64)
    if not companions:
        return len(cover), "", 0.0
    shares = np.average(np.concatenate(together), axis=0, weights=cover if cover.any() else None)
    return len(cover), list(companions)[shares.argmax()], float(shares.max())


def _dots(
    values: Array, quantiles: Array | None, size: int, min_rows: int
) -> list[tuple[float, float | None]]:
    """`Effect.dots` for groups of about `size` rows."""
    if len(values) < min_rows:
        return []
    return [
        (float(values[rows].mean()), None if quantiles is None else float(quantiles[rows].mean()))
        for rows in np.array_split(np.argsort(values, kind="stable"), max(len(values) // size, 1))
    ]


def _by_value(
    schema: Schema, feature: int, distinct: Array, codes: Array, values: Array, min_rows: int
) -> list[Group]:
    """Groups of neighbouring values. `codes` are the rows' positions in `distinct`."""
    if len(values) < min_rows:
        return []
    counts = np.bincount(codes)
    size = min_rows if len(distinct) <= MAX_RANGES else max(min_rows, len(codes) // MAX_RANGES)
    starts = pool_starts(counts, size)
    with np.errstate(invalid="ignore", over="ignore"):  # values may be infinite
        means = np.add.reduceat(distinct * counts, starts) / np.add.reduceat(counts, starts)
    group_of = starts.searchsorted(codes, "right") - 1
    labels = value_texts(schema, feature, means)
    return [Group.of(label, values[group_of == index]) for index, label in enumerate(labels)]


def _by_level(names: dict[int, str], codes: Array, values: Array, min_rows: int) -> list[Group]:
    """A group for each named level, by ascending effect, and one for the rest."""
    groups = [Group.of(name, values[codes == level]) for level, name in names.items()]
    groups.sort(key=lambda group: group.mean)
    others = values[~np.isin(codes, list(names))]
    return [*groups, Group.of("other levels", others)] if len(others) >= min_rows else groups
