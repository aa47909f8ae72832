"""A model's loss and grower, bound to one training set."""

from functools import cached_property

import numpy as np

from hornbeam.boosting import custom, dropout
from hornbeam.boosting.margins import RunningMargins
from hornbeam.boosting.samples import Samples
from hornbeam.data.gradients import Gradients
from hornbeam.data.table import Table
from hornbeam.errors import HornbeamError, warn
from hornbeam.model.forest import Forest, Tree
from hornbeam.model.model import Model
from hornbeam.model.predict import Predictor
from hornbeam.objectives import Objective
from hornbeam.params import for_columns
from hornbeam.runtime import aligned
from hornbeam.runtime.team import Team
from hornbeam.tree.grower import Grower
from hornbeam.tree.updaters import prune, refresh


class Session:
    """Serves until any parameter but the learning rate changes. A custom loss has no `objective`."""

    def __init__(
        self, model: Model, samples: Samples, margins: RunningMargins, objective: Objective | None, team: Team
    ) -> None:
        self.objective = objective
        self._model, self._samples, self._margins, self._team = model, samples, margins, team
        self._params = for_columns(model.params, model.schema)
        self._weights = None if objective is None else objective.weights
        grad, hess = (aligned(margins.values.shape, np.float32, zeroed=True) for _ in range(2))
        self._gradients = Gradients(margins.values, grad, hess)
        if objective is not None:
            objective.state.update({name: array.copy() for name, array in model.objective_state.items()})
            self._fill = objective.bind(self._gradients, team)
            model.objective_state = objective.state

    def grow(self, derivatives: custom.Derivatives | None) -> None:
        """Add a round of new trees to the model."""
        model, forest = self._model, self._model.forest
        dropped = dropout.dropped_trees(model.params, forest)
        if dropped:
            self._margins.leave_out(forest, dropped)
        else:
            self._margins.catch_up(forest)
        self._differentiate(derivatives)
        trees = self._grower.grow(forest.rounds, model.params.learning_rate)
        if not forest.trees:
            self._warn_if_too_light(trees)
        if dropped:
            model.forest = dropout.with_round(forest, trees, dropped, model.params)
        else:
            forest.add_round(trees)
            self._margins.now_hold(forest)

    def revisit(self, earlier: Forest, derivatives: custom.Derivatives | None) -> None:
        """Add the next round of `earlier` to the model, as the updaters leave it."""
        model, forest = self._model, self._model.forest
        if forest.rounds >= earlier.rounds:
            raise HornbeamError(f"process_type='update' has only {earlier.rounds} rounds to revisit.")
        revisited = earlier.take([forest.rounds])
        self._margins.catch_up(forest)
        for updater in model.params.updater:
            if updater == "refresh":
                self._differentiate(derivatives)
                trees = self._refreshed(revisited)
            else:
                trees = [prune(tree, model.params) for tree in revisited.trees]
            revisited = Forest(trees, revisited.round_starts, revisited.scales)
        first = len(forest.trees)
        forest.add_round(revisited.trees)
        for position, scale in enumerate(revisited.scales, first):
            if scale != 1:
                forest.rescale([position], scale)

    def _differentiate(self, derivatives: custom.Derivatives | None) -> None:
        round_number = self._model.forest.rounds
        if derivatives is None:
            self._fill(round_number)
        else:
            custom.fill(self._gradients, derivatives(self._margins.values), round_number)

    def _refreshed(self, one_round: Forest) -> list[Tree]:
        model, weights = self._model, 1.0 if self._weights is None else self._weights
        walker = Predictor(Model(model.schema, model.params, model.intercept, one_round))
        leaves = np.ascontiguousarray(walker.leaves(self._table, threads=self._team.size).T)
        grad, hess = (
            each.astype(np.float64) * weights for each in (self._gradients.grad, self._gradients.hess)
        )
        spans = [slice(tree.output, tree.output + tree.values.shape[1]) for tree in one_round.trees]
        return [
            refresh(tree, reached, grad[span], hess[span], model.params)
            for tree, reached, span in zip(one_round.trees, leaves, spans, strict=True)
        ]

    @cached_property
    def _table(self) -> Table:
        return self._samples.table_for(self._model.schema)

    @cached_property
    def _grower(self) -> Grower:
        params, samples, schema = self._params, self._samples, self._model.schema
        if params.tree_method != "hist" and samples.only_bins is not None:
            raise HornbeamError(f"tree_method={params.tree_method!r} needs a DMatrix, not a QuantileDMatrix.")
        return Grower(
            samples.bins_for(schema, params.max_bin, self._team)
            if params.tree_method == "hist"
            else self._table,
            params,
            self._gradients,
            self._team,
            weights=self._weights,
            least_gain=self.objective.least_gain
            if self.objective
            else custom.least_gain(params, samples.targets),
            categorical=schema.categorical,
            feature_weights=samples.feature_weights_for(schema),
        )

    def _warn_if_too_light(self, trees: list[Tree]) -> None:
        if self._samples.targets.weights is None or any(len(tree.nodes) > 1 for tree in trees):
            return
        cover, least = max(float(tree.nodes["cover"][0]) for tree in trees), self._params.min_child_weight
        if cover < 2 * least:
            warn(
                f"No split is possible: under these weights the hessians sum to {cover:.3g}, and each "
                f"child needs min_child_weight={least:g}. Scale the weights to average 1, or lower that."
            )
