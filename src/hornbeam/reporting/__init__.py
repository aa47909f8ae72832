"""A model's report: summaries as data, and one page that draws them. docs/explaining.md describes it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from hornbeam.callback import History
from hornbeam.core import Booster, DMatrix
from hornbeam.core.arguments import whole_number
from hornbeam.reporting.document import Report
from hornbeam.reporting.effects import explain_outputs, top_importances
from hornbeam.reporting.scores import measure
from hornbeam.reporting.splits import explore_splits
from hornbeam.reporting.subject import read_subject
from hornbeam.typing import ArrayLike, TableLike

if TYPE_CHECKING:
    from hornbeam.sklearn import XGBModel

__all__ = ["Report", "report"]


def report(
    model: "Booster | XGBModel",
    X: TableLike | DMatrix,
    y: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    base_margin: ArrayLike | None = None,
    qid: ArrayLike | None = None,
    group: ArrayLike | None = None,
    evals_result: History | None = None,
    nodes: Iterable[tuple[int, int]] | None = None,
    max_features: int = 10,
    max_rows: int = 10_000,
    min_rows: int = 5,
    title: str = "Model report",
) -> Report:
    """Summarise how a model behaves on some data, as numbers and as one interactive page.

    The report has scores, learning curves, feature importance, SHAP summaries, and an explorer that shows why
    a split was chosen. An estimator that stopped early is described at its best round.

    Parameters
    ----------
    model : Booster or fitted estimator
        The model to describe.
    X : array, frame, sparse matrix or DMatrix
        The rows to describe it on. A DMatrix brings its own labels, row weights, margins and queries.
    y : array, optional
        The labels. Without them there are no scores and no explorer.
    sample_weight, base_margin, qid, group : array, optional
        As in ``fit``. SHAP summaries count each row once, whatever its weight.
    evals_result : dict, optional
        The history that `train` filled, to draw beside the curve measured on `X`. By default, an estimator's.
    nodes : list of (int, int), optional
        The ``(tree, node)`` splits to explore, numbered as in dumps. By default, the first tree's root and
        two of its strongest splits.
    max_features : int, default 10
        The number of features in each chart.
    max_rows : int, default 10,000
        The size of the fixed sample behind scores, curves and SHAP values. The explorer sums over every row.
    min_rows : int, default 5
        The fewest rows behind any mark, so that the page gives no row away. With 1 it shows single rows.
    title : str, default "Model report"
        The page's heading.

    Returns
    -------
    Report
        The summaries. A notebook shows their page, and `Report.save` writes it to a file.

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = 2 * X[:, 1]
    >>> booster = xgb.train({}, xgb.DMatrix(X, y), 5)
    >>> report = xgb.report(booster, X, y)
    >>> list(report.scores)
    ['rmse', 'mae']
    >>> report.splits[0].feature
    'f1'
    """
    max_features = whole_number("max_features", max_features, 1)
    max_rows = whole_number("max_rows", max_rows, 1)
    min_rows = whole_number("min_rows", min_rows, 1)
    subject = read_subject(
        model, X, label=y, weight=sample_weight, base_margin=base_margin, qid=qid, group=group
    )
    sample = subject.sample(max_rows)
    splits = explore_splits(subject, nodes, min_rows)
    history = getattr(model, "evals_result_", {}) if evals_result is None else evals_result
    scores, curves = measure(sample, history)
    return Report(
        title=str(title),
        objective=subject.model.params.objective,
        rounds=subject.rounds,
        features=subject.model.schema.columns,
        outputs=subject.model.outputs,
        rows=subject.table.rows,
        sampled_rows=sample.table.rows,
        min_rows=min_rows,
        scores=scores,
        curves=curves,
        importance=top_importances(subject, max_features),
        effects=explain_outputs(sample, max_features, min_rows),
        splits=splits,
    )
