"""Random forests: one round of many trees, each on a sample of the rows and columns."""

from typing import Any

from hornbeam.errors import HornbeamError
from hornbeam.params import Params
from hornbeam.sklearn.classifier import XGBClassifier
from hornbeam.sklearn.estimator import XGBModel, XGBRegressor
from hornbeam.sklearn.settings import with_full_signature


class _OneRound(XGBModel):
    def __init__(
        self,
        *,
        learning_rate: float | None = 1.0,
        subsample: float | None = 0.8,
        colsample_bynode: float | None = 0.8,
        reg_lambda: float | None = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            subsample=subsample,
            colsample_bynode=colsample_bynode,
            reg_lambda=reg_lambda,
            **kwargs,
        )

    def get_xgb_params(self) -> dict[str, Any]:
        if self.n_estimators == "auto":
            raise HornbeamError(
                "n_estimators='auto' is for boosting. A random forest needs a number of trees."
            )
        trees = self.num_parallel_tree if self.n_estimators is None else self.n_estimators
        if self.num_parallel_tree not in (None, trees):
            raise HornbeamError(
                "In a random forest, n_estimators and num_parallel_tree are the same. Give one."
            )
        if self.early_stopping_rounds:
            raise HornbeamError("A random forest has one round, so it takes no early_stopping_rounds.")
        default = super().get_num_boosting_rounds()
        return super().get_xgb_params() | {"num_parallel_tree": default if trees is None else trees}

    def get_num_boosting_rounds(self) -> int:
        return 1

    def _adopt(self, params: Params, keep_others: bool) -> None:
        super()._adopt(params, keep_others)
        self.n_estimators, self.num_parallel_tree = params.num_parallel_tree, None


@with_full_signature
class XGBRFRegressor(_OneRound, XGBRegressor):
    """A random forest of `n_estimators` trees, for regression."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)


@with_full_signature
class XGBRFClassifier(_OneRound, XGBClassifier):
    """A random forest of `n_estimators` trees for each output, for classification."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
