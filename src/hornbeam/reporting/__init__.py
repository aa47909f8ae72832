"""A model's report: summaries as data, and one page that draws them. docs/explaining.md describes it."""

from collections.abc import Iterable
from typing import Any

from hornbeam.callback import History
from hornbeam.core.arguments import whole_number
from hornbeam.reporting.document import Report
from hornbeam.reporting.effects import explain_outputs, top_importances
from hornbeam.reporting.scores import measure
from hornbeam.reporting.splits import explore_splits
from hornbeam.reporting.subject import read_subject

__all__ = ["Report", "report"]


def report(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    group: Any = None,
    evals_result: History | None = None,
    nodes: Iterable[tuple[int, int]] | None = None,
    max_features: int = 10,
    max_rows: int = 10_000,
    min_rows: int = 5,
    title: str = "Model report",
) -> Report:
    """Summarise a Booster or an estimator on some data. `X` may be a DMatrix, which brings its own labels.

    `nodes` are the `(tree, node)` splits to explore, numbered as in dumps. They are measured on every row,
    and all else on at most `max_rows`. Rows are pooled in groups of at least `min_rows`, so the page gives
    none away; `min_rows=1` lets it show single rows. Without labels there are no scores and no splits.
    """
    max_features, max_rows = (
        whole_number("max_features", max_features, 1),
        whole_number("max_rows", max_rows, 1),
    )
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
