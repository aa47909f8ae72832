"""A Booster's predictions, in XGBoost's shapes.

Each call looks up the model once and hands it on, since another thread may load a new one at any time.
"""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hornbeam.boosting.dropout import as_next_round_sees
from hornbeam.config import requested_threads
from hornbeam.core.arguments import keywords_by_position
from hornbeam.core.booster.one_row import shortcut_for_one_row
from hornbeam.core.booster.state import State, with_columns
from hornbeam.core.dmatrix import DMatrix, data_of
from hornbeam.cuda import device_id_of, device_named, on_host, to_device_of
from hornbeam.data.pages.paged_table import by_pages
from hornbeam.data.readers.containers import read_like
from hornbeam.data.table import Table
from hornbeam.data.targets import read_base_margin
from hornbeam.errors import HornbeamError
from hornbeam.inference.predictor import Predictor, Rounds
from hornbeam.model.model import Model
from hornbeam.model.objective_facts import facts_of
from hornbeam.params import Params
from hornbeam.runtime import Array
from hornbeam.storage.unseen_levels import warn_of_unseen_levels

EVERY_ROUND = (0, 0)


def _on_device(predictor: Predictor) -> Any:
    from hornbeam.cuda.predict import DevicePredictor

    return DevicePredictor(predictor, device_named(predictor.model.params.device))


class Predicting(State):
    @keywords_by_position
    def predict(
        self,
        data: DMatrix,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = EVERY_ROUND,
        strict_shape: bool = False,
    ) -> Array:
        """Predictions, or else margins, leaf ids, SHAP values or SHAP interaction values.

        `iteration_range` is half-open, and an end of 0 is the last round. `training` leaves out the trees
        that the next round will drop. docs/prediction.md gives the shapes.
        """
        samples = data_of(data)
        learner = self._learner
        model = with_columns(learner.model)
        rounds = _rounds(model, iteration_range)
        explained = pred_contribs or pred_interactions
        if bool(pred_leaf) + bool(pred_contribs) + bool(pred_interactions) > 1:
            raise HornbeamError("Ask for only one of pred_leaf, pred_contribs and pred_interactions.")
        if not (pred_leaf or explained or training or rounds):
            margins = learner.known_margins(samples)
            if margins is not None:
                return finish(model.params, margins, output_margin, strict_shape)
        warn_of_unseen_levels(samples, model.schema, validate_features)
        predictor = Predictor(as_next_round_sees(model)) if training else learner.predictor
        base_margin, threads = samples.targets.base_margin, requested_threads(model.params.nthread)

        walker: Any = predictor
        table: Any = None
        if model.params.device != "cpu" and not (pred_interactions or (explained and approx_contribs)):
            walker = _on_device(predictor)
            table = samples.features.on_device(samples.view(model.schema, validate_features), walker.device)

        def predict_page(rows: slice, page: Table) -> Array:
            start = None if base_margin is None else np.ascontiguousarray(base_margin[:, rows])
            if pred_leaf:
                return _shape_leaves(model, walker.leaves(page, rounds, threads), rounds, strict_shape)
            if not explained:
                margins = walker.margins(page, rounds, start, threads)
                return finish(model.params, margins, output_margin, strict_shape)
            if walker is predictor:
                from hornbeam.explain import shap

                explain = shap.interactions if pred_interactions else shap.contributions
                values = explain(predictor, page, rounds, start, threads, approximate=approx_contribs)
            else:
                from hornbeam.cuda.shap import contributions

                values = contributions(walker, page, rounds, start)
            return values if strict_shape or model.outputs > 1 else values[:, 0]

        return by_pages(table or samples.table_for(model, validate_features), predict_page)

    @shortcut_for_one_row
    @keywords_by_position
    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: tuple[int, int] = EVERY_ROUND,
        predict_type: str = "value",
        missing: float = math.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Array:
        """Predict straight from an array, frame or sparse matrix. By default `missing` is the model's own."""
        if predict_type not in ("value", "margin"):
            raise HornbeamError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        predictor = self._learner.predictor
        margins = predict_margins(predictor, data, iteration_range, missing, validate_features, base_margin)
        values = finish(predictor.model.params, margins, predict_type == "margin", strict_shape)
        return values if type(data) is np.ndarray else to_device_of(data, values)


def predict_margins(
    predictor: Predictor,
    data: Any,
    iteration_range: Any,
    missing: float,
    validate_features: bool,
    base_margin: Any,
    feature_types: Any = None,
) -> Array:
    """The `(rows, outputs)` float64 margins of an array, frame or sparse matrix."""
    model = with_columns(predictor.model)
    table: Any = None
    walker: Any = predictor
    if model.params.device != "cpu":
        from hornbeam.storage.device import read_on_device

        walker = _on_device(walker)
        if (device_id := device_id_of(data)) is not None:
            samples = read_on_device(
                data, device_id, copy=False, missing=missing, feature_types=feature_types
            )
            table = samples.features.on_device(samples.view(model.schema, validate_features), walker.device)
    table = table or read_like(
        on_host(data),
        model.schema,
        validate_features=validate_features,
        missing=missing,
        feature_types=feature_types,
    )
    margins: Array = walker.margins(
        table,
        _rounds(model, iteration_range),
        None if base_margin is None else read_base_margin(on_host(base_margin), table.rows),
        requested_threads(model.params.nthread),
    )
    return margins


def _rounds(model: Model, iteration_range: Any) -> Rounds:
    if iteration_range is None or iteration_range is EVERY_ROUND:
        return None
    try:
        first, end = map(operator.index, iteration_range)
    except (TypeError, ValueError):
        raise HornbeamError(f"iteration_range must be two whole numbers, not {iteration_range!r}.") from None
    return (first, end or model.forest.rounds) if first or end else None


def finish(
    params: Params, margins: Array, output_margin: bool, strict_shape: bool, dtype: DTypeLike | None = None
) -> Array:
    """Predictions from `(rows, outputs)` margins, which the result may share memory with."""
    facts = facts_of(params.objective)
    values = margins if output_margin else facts.link.predictions(margins)
    if values.shape[1] == 1 and not strict_shape:
        values = values[:, 0]
    return values.astype(dtype or facts.prediction_type, copy=False)


def _shape_leaves(model: Model, leaves: Array, rounds: Rounds, strict_shape: bool) -> Array:
    leaves = leaves.astype(np.float32)
    if not strict_shape:
        return leaves[:, 0] if leaves.shape[1] == 1 else leaves
    first, end = rounds or (0, model.forest.rounds)
    chosen = model.forest.take(range(first, end))
    sizes = set(np.diff(chosen.round_starts).tolist())
    if len(sizes) > 1 or any(tree.values.shape[1] > 1 for tree in chosen.trees):
        raise HornbeamError(
            "pred_leaf has a strict shape only if each round has as many trees for each output."
        )
    return leaves.reshape(len(leaves), end - first, model.outputs, max(sizes, default=0) // model.outputs)
