"""Putting the steps of growth together, with the memory that one tree needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hornbeam.data.bins import Bins
from hornbeam.data.codes import Codes
from hornbeam.data.gradients import Gradients
from hornbeam.data.ranks import Ranks
from hornbeam.params import Params
from hornbeam.runtime import Array, Kernel
from hornbeam.runtime.draws import stream
from hornbeam.runtime.team import Team
from hornbeam.tree import exact
from hornbeam.tree.candidates import Candidates, Rules
from hornbeam.tree.categories import category_step, most_listed_levels
from hornbeam.tree.features import FeatureStep, feature_step
from hornbeam.tree.gain import least_split_gain
from hornbeam.tree.grow import Growth, grow
from hornbeam.tree.histogram import summing_steps
from hornbeam.tree.leaves import Grown, finishing_step
from hornbeam.tree.nodes import Nodes
from hornbeam.tree.partition import partition_step, planting_step
from hornbeam.tree.queue import WAITING
from hornbeam.tree.rounding import Words, rounding_step
from hornbeam.tree.sampling import sampling_step
from hornbeam.tree.search import POOL_BYTES, HistogramSteps, make_pool, search_step
from hornbeam.tree.split import make_scan, threshold_step
from hornbeam.tree.weights import RowWeights

MOST_BATCH_NODES, BEST_FIRST_BATCH_NODES = 128, 16
UNLIMITED = 2**31


@dataclass(frozen=True)
class Blueprint:
    """What all the trees of a training run have in common."""

    source: Bins | Ranks
    params: Params
    gradients: Gradients
    weights: RowWeights
    feature_weights: Array | None
    least_gain: float
    width: int

    @cached_property
    def codes(self) -> Codes:
        return self.source.by_column if isinstance(self.source, Bins) else self.source.codes

    @cached_property
    def rules(self) -> Rules:
        return Rules.of(self.params, len(self.codes.features), self.width)

    @property
    def max_depth(self) -> int:
        return self.params.max_depth or UNLIMITED

    @cached_property
    def most_leaves(self) -> int:
        return min(
            2 ** min(self.params.max_depth or 31, 31), self.params.max_leaves or UNLIMITED, self.codes.rows
        )

    @property
    def capacity(self) -> int:
        """Room for nodes, with those of splits that are tried and undone."""
        return 2 * self.most_leaves * (2 if self.params.max_leaves else 1)

    @property
    def batch(self) -> int:
        """How many nodes are searched together."""
        limited = self.params.grow_policy == "lossguide" and self.params.max_leaves
        return min(2 * self.most_leaves, BEST_FIRST_BATCH_NODES if limited else MOST_BATCH_NODES)

    @cached_property
    def listed(self) -> int:
        return most_listed_levels(self.codes.features, self.params)

    def workspace(self, grown: Grown, team: Team, workspaces: int) -> Kernel:
        """The kernel that grows a tree on `team`: see `grow`."""
        params, rules, codes = self.params, self.rules, self.codes
        sample_rows, weights = sampling_step(params, self.gradients, self.weights, self.width, team)
        nodes = Nodes.empty(
            capacity=self.capacity,
            width=self.width,
            channels=2 * (self.width + (params.min_child_samples > 0)),
            rows=codes.rows,
            shards=team.size,
            kinds=1 + weights.copied,
            listed=self.listed,
        )
        least_hess = params.min_child_weight + params.reg_lambda
        round_gradients, words = rounding_step(
            self.gradients, weights, nodes.totals[0], self.width, least_hess, team
        )
        features = feature_step(params, nodes, len(codes.features), self.batch, self.feature_weights)
        search, candidates = self._search(nodes, words, weights, features, team, POOL_BYTES // workspaces)
        gamma, prunes = least_split_gain(params), isinstance(self.source, Ranks)
        prune_below = gamma if prunes and gamma else -np.inf
        growth = Growth(
            rules,
            nodes,
            candidates,
            np.empty(self.capacity, WAITING),
            stream(params.seed, "trees"),
            self.least_gain,
            0.0 if prunes else gamma,
            self.max_depth,
            self.most_leaves,
            params.grow_policy == "lossguide",
            team.lead,
            sample_rows,
            round_gradients,
            planting_step(nodes, weights),
            partition_step(nodes, codes, team.size),
            features.choose,
            search,
            finishing_step(rules, nodes, self.gradients, weights, words, grown, prune_below, team),
        )
        return Kernel(grow, growth)

    def _search(
        self,
        nodes: Nodes,
        words: Words,
        weights: RowWeights,
        features: FeatureStep,
        team: Team,
        pool_bytes: int,
    ) -> tuple[Kernel, Candidates]:
        source, params = self.source, self.params
        if isinstance(source, Ranks):
            candidates = Candidates.empty(
                nodes, self.batch, min(len(source.starts), exact.MOST_GROUPS), features.allowed
            )
            parts = (self.rules, nodes, candidates, words, features.tree_features)
            return exact.exact_step(source, *parts, params.default_direction, team), candidates
        layout = source.layout
        candidates = Candidates.empty(nodes, self.batch, len(layout.groups), features.allowed)
        pool = make_pool(layout.cells, nodes, self.batch, team.size, pool_bytes)
        scan = make_scan(source, self.rules, nodes, candidates, pool)
        steps = HistogramSteps(
            *summing_steps(layout, source.by_row, nodes, words, weights, pool, features.tree_features),
            threshold_step(scan),
            category_step(scan, params, team.size),
        )
        return search_step(layout, nodes, pool, self.batch, self.max_depth, team, steps), candidates
