"""Pictures of a model, drawn by Matplotlib and Graphviz."""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from hornbeam.core.arguments import keywords_by_position, whole_number
from hornbeam.core.booster import booster_of, model_of
from hornbeam.errors import HornbeamError, suggestion, warn
from hornbeam.model.forest import Forest
from hornbeam.model.inspection import dumps
from hornbeam.model.inspection.feature_map import PathLike
from hornbeam.system.extras import needing

__all__ = ["plot_importance", "plot_learning_curves", "plot_tree", "to_graphviz"]

AS_TEXT = {"parse_math": False, "usetex": False}  # or Matplotlib would read a name with $ as a formula


@keywords_by_position
def plot_importance(
    booster: Any,
    *,
    ax: Any = None,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: PathLike = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v}",
    **kwargs: Any,
) -> Any:
    """A bar for each feature of a Booster, an estimator or a dict of scores. `kwargs` go to `barh`."""
    ranked = sorted(_importances(booster, fmap, importance_type).items(), key=lambda pair: pair[1])
    if not ranked:
        raise HornbeamError("There is no importance to plot: the model has no splits.")
    if max_num_features is not None:
        ranked = ranked[-whole_number("max_num_features", max_num_features, 1) :]
    for name, limits in (("xlim", xlim), ("ylim", ylim)):
        if limits is not None and np.shape(limits) != (2,):
            raise HornbeamError(f"{name} must be a pair of numbers, not {limits!r}.")
    names, values = zip(*ranked, strict=True)
    ax = _axes(ax)
    bars = ax.barh(range(len(names)), values, height=height, **kwargs)
    if show_values:
        ax.bar_label(bars, [values_format.format(v=value) for value in values], padding=3)
    ax.set_yticks(range(len(names)), names, **AS_TEXT)
    ax.set_xlim((1.2 * min(0, values[0]), 1.2 * max(0, values[-1]) or 1) if xlim is None else xlim)
    ax.set_ylim((-1, len(names)) if ylim is None else ylim)
    return _finished(ax, grid, "x", title=title, xlabel=xlabel, ylabel=ylabel)


def _importances(booster: Any, fmap: PathLike, kind: str) -> Mapping[str, float]:
    if isinstance(booster, Mapping):
        return booster
    scores = booster_of(booster).get_score(fmap, kind)
    return {name: float(f"{score:.7g}") for name, score in scores.items()}  # a model keeps float32


def plot_learning_curves(
    history: Any,
    *,
    metric: str | None = None,
    ax: Any = None,
    title: str | None = "Learning curves",
    grid: bool = True,
    **kwargs: Any,
) -> Any:
    """A metric against the round, for each evaluation set. By default it is the last metric.

    `history` is a fitted estimator, the `evals_result` that `train` filled, or what `cv` returned.
    `kwargs` go to `plot`.
    """
    curves = _curves(history)
    if not curves:
        raise HornbeamError("There are no learning curves: training was given no evaluation set.")
    metric = list(curves)[-1] if metric is None else metric
    if metric not in curves:
        raise HornbeamError(f"Training did not record {metric!r}.{suggestion(metric, curves)}")
    ax, lines = _axes(ax), {}
    for name, scores in curves[metric].items():
        (lines[name],) = ax.plot(scores[:, 0], **kwargs)
        if scores.shape[1] == 2:
            band = scores[:, 0] - scores[:, 1], scores[:, 0] + scores[:, 1]
            ax.fill_between(range(len(scores)), *band, color=lines[name].get_color(), alpha=0.2, linewidth=0)
    if (best := getattr(history, "best_iteration", None)) is not None:
        lines["best iteration"] = ax.axvline(best, color="grey", linestyle=":")
    for text in ax.legend(lines.values(), lines.keys()).get_texts():
        text.set(**AS_TEXT)
    ax.set_ylabel(metric, **AS_TEXT)
    ax.locator_params(axis="x", integer=True)
    return _finished(ax, grid, "both", title=title, xlabel="Round")


def _curves(history: Any) -> dict[str, dict[str, Any]]:
    """For each metric and set, a column of scores, and after cross-validation one of their deviations."""
    if hasattr(history, "evals_result"):
        history = history.evals_result()
    if not hasattr(history, "items"):
        raise HornbeamError(
            "Learning curves need an estimator, an evals_result or the result of cv, "
            f"not a {type(history).__name__}. A Booster keeps no history."
        )
    curves: dict[str, dict[str, Any]] = {}
    for name, entry in history.items():
        if isinstance(entry, Mapping):
            for metric, scores in entry.items():
                curves.setdefault(metric, {})[name] = np.column_stack([scores])
        elif name.endswith("-mean"):
            stem = name.removesuffix("-mean")
            data, _, metric = stem.partition("-")
            curves.setdefault(metric, {})[data] = np.column_stack([entry, history[f"{stem}-std"]])
    return curves


@keywords_by_position
def to_graphviz(
    booster: Any,
    *,
    fmap: PathLike = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: dict[str, Any] | None = None,
    leaf_node_params: dict[str, Any] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """One tree as a `graphviz.Source`, which a notebook shows. `kwargs` are attributes of the graph."""
    graphviz, model = _library("graphviz"), model_of(booster_of(booster))
    if num_trees is not None:
        if tree_idx not in (0, num_trees):
            raise HornbeamError("num_trees is the old name of tree_idx. Give one.")
        warn("num_trees is now called tree_idx.", FutureWarning)
        tree_idx = num_trees
    trees = model.forest.trees
    if whole_number("tree_idx", tree_idx, 0) >= len(trees):
        raise HornbeamError(f"There is no tree {tree_idx}: the model has {len(trees)} trees.")
    options = {
        "graph_attrs": _given(rankdir=rankdir, **kwargs),
        "edge": _given(yes_color=yes_color, no_color=no_color),
        **_given(condition_node_params=condition_node_params, leaf_node_params=leaf_node_params),
    }
    alone = replace(model, forest=Forest([trees[tree_idx]], [0, 1], [1.0]))
    return graphviz.Source(dumps.dump(alone, fmap, with_stats, f"dot:{json.dumps(options, default=str)}")[0])


@keywords_by_position
def plot_tree(
    booster: Any,
    *,
    fmap: PathLike = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: Any = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """One tree on Matplotlib axes, drawn by Graphviz's `dot` program. `kwargs` go to `to_graphviz`."""
    imread = _library("matplotlib.image").imread
    graph = to_graphviz(
        booster,
        fmap=fmap,
        num_trees=num_trees,
        rankdir=rankdir,
        with_stats=with_stats,
        tree_idx=tree_idx,
        **kwargs,
    )
    try:
        picture = imread(io.BytesIO(graph.pipe(format="png")))
    except _library("graphviz").ExecutableNotFound as error:
        raise HornbeamError(
            "plot_tree needs Graphviz's `dot` program on the PATH. Install your system's graphviz package."
        ) from error
    ax = _axes(ax)
    ax.imshow(picture)
    ax.axis("off")
    return ax


def _library(name: str) -> Any:
    with needing("hornbeam[plot]", "This picture"):
        return import_module(name)


def _axes(ax: Any) -> Any:
    return _library("matplotlib.pyplot").subplots()[1] if ax is None else ax


def _finished(ax: Any, grid: bool, axis: str, **labels: str | None) -> Any:
    ax.set(axisbelow=True, **_given(**labels))
    ax.grid(grid, axis=axis)
    return ax


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
