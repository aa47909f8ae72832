"""Learning to rank."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from hornbeam.core import Booster
from hornbeam.core.arguments import keywords_by_position
from hornbeam.core.booster import scores_of
from hornbeam.core.pinning import on_one_model
from hornbeam.errors import HornbeamError
from hornbeam.model.model import Model
from hornbeam.runtime import Array
from hornbeam.sklearn.estimator import XGBModel
from hornbeam.sklearn.functions import over_queries, split_metrics
from hornbeam.sklearn.inputs import Rows, evaluation_rows
from hornbeam.sklearn.settings import with_full_signature
from hornbeam.system.interrupts import import_whole


@with_full_signature
class XGBRanker(XGBModel):
    """Orders the rows of each query. Queries come from `qid`, `group`, or a frame's column named `qid`."""

    _kind = "ranker"
    _default_objective = "rank:ndcg"
    _adapt_metric = staticmethod(over_queries)

    def __init__(self, *, objective: Any = "rank:ndcg", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    @keywords_by_position
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """As `XGBModel.fit`, but a weight belongs to a query."""
        evals = evaluation_rows(
            eval_set,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
            eval_group=eval_group,
            eval_qid=eval_qid,
        )
        rows = Rows(X, y, sample_weight, base_margin, group, qid)
        return self._fit(rows, evals, verbose, xgb_model, feature_weights)

    def _prepare(
        self, params: dict[str, Any], rows: Rows, evals: list[Rows], start: Booster | None
    ) -> tuple[Array | None, Rows, list[Rows]]:
        if callable(self.objective):
            raise HornbeamError(
                "XGBRanker takes no function as objective. Use train(obj=...), which sees queries."
            )
        train = _with_queries(rows, "qid or group")
        others = [
            train if each.is_same(rows) else _with_queries(each, "eval_qid or eval_group") for each in evals
        ]
        return None, train, others

    def _margins(
        self, X: Any, validate_features: bool, base_margin: Any, iteration_range: Any
    ) -> tuple[Model, Array]:
        return super()._margins(_split_qid(X)[0], validate_features, base_margin, iteration_range)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Array:
        return super().apply(_split_qid(X)[0], iteration_range)

    @on_one_model
    def score(self, X: Any, y: Any) -> float:
        """The last evaluation metric, on a frame that has a `qid` column."""
        booster = self.get_booster()
        data = self._matrix_to_score(_with_queries(Rows(X, y), "X as a frame"))
        names, metric = split_metrics(self.eval_metric, over_queries)
        best = Booster({"eval_metric": names}, model_file=booster[slice(*self._rounds((0, 0)))])
        return scores_of(best, [(data, "score")], metric, False)[-1][2]


def _split_qid(X: Any) -> tuple[Any, Any]:
    if not hasattr(X, "columns"):
        return X, None
    narwhals = import_whole("narwhals")

    frame = narwhals.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame) or "qid" not in frame.columns:
        return X, None
    return frame.drop("qid").to_native(), frame["qid"].to_numpy()


def _with_queries(rows: Rows, arguments: str) -> Rows:
    features, qid = _split_qid(rows.X)
    given = rows.qid is not None or rows.group is not None
    if qid is None and not given:
        raise HornbeamError(f"Ranking needs queries: give {arguments}. A frame may hold a qid column.")
    if qid is not None and given:
        raise HornbeamError(f"The queries were given twice: as {arguments}, and as a column named qid.")
    return rows if given else replace(rows, X=features, qid=qid)
