"""Putting the steps of growth together, with the memory that one tree needs."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from hornbeam.data.bin_pages import BinPages
from hornbeam.data.bins import Bins
from hornbeam.data.cuts import Cuts
from hornbeam.data.gradients import Gradients
from hornbeam.data.ranks import Ranks
from hornbeam.params import Params
from hornbeam.runtime import Array, Kernel
from hornbeam.runtime.draws import stream
from hornbeam.runtime.once import once
from hornbeam.runtime.peers import Company
from hornbeam.runtime.team import Team
from hornbeam.tree import exact
from hornbeam.tree.candidates import Candidates, Rules
from hornbeam.tree.categories import category_step, most_listed_levels
from hornbeam.tree.drawn_split import drawn_threshold_step
from hornbeam.tree.features import FeatureStep, feature_step
from hornbeam.tree.gain import least_split_gain
from hornbeam.tree.grow import Growth, grow
from hornbeam.tree.histogram import make_summing, narrowing_step, sum_histogram
from hornbeam.tree.leaves import Grown, finishing_step
from hornbeam.tree.nodes import NEEDS_TIER, Nodes
from hornbeam.tree.paged import PagedRows
from hornbeam.tree.partition import partition_step, planting_step
from hornbeam.tree.quantize import QuantizeArgs, quantize_step
from hornbeam.tree.queue import WAITING
from hornbeam.tree.sampling import sampling_step
from hornbeam.tree.search import POOL_BYTES, HistogramSteps, make_pool, search_step
from hornbeam.tree.split import make_scan, threshold_step
from hornbeam.tree.weights import RowWeights

MOST_BATCH_NODES, BEST_FIRST_BATCH_NODES = 128, 16
UNLIMITED = 2**31
FIRST_CAPACITY, MIN_CAPACITY = 2**13, 2**9  # in nodes; the first is for scalar leaves and no categories
CAPACITY_GROWTH = 8


class Steps(NamedTuple):
    """The steps that depend on the tree method and on where the rows are."""

    candidates: Candidates
    plant: Kernel
    partition: Kernel
    search: Kernel
    finish: Kernel


@dataclass(frozen=True)
class Blueprint:
    """What all the trees of a training run have in common."""

    source: Bins | BinPages | Ranks
    params: Params
    gradients: Gradients
    weights: RowWeights
    row_ids: Array | None
    feature_weights: Array | None
    least_gain: float
    width: int
    tiers: int = 1
    capacity_factor: int = 1

    def enlarged(self, status: int) -> Self:
        """The blueprint with more of the room that a tree lacked."""
        if status == NEEDS_TIER:
            return replace(self, tiers=self.tiers + 1)
        return replace(self, capacity_factor=CAPACITY_GROWTH * self.capacity_factor)

    @property
    def cuts(self) -> Cuts:
        return self.source.cuts if isinstance(self.source, Ranks) else self.source.boundaries

    @once
    def rules(self) -> Rules:
        return Rules.of(self.params, len(self.cuts.features), self.width, self.tiers)

    @property
    def max_depth(self) -> int:
        return self.params.max_depth or UNLIMITED

    @once
    def most_leaves(self) -> int:
        rows = (
            self.source.table.all_rows if isinstance(self.source, BinPages) else self.gradients.grad.shape[1]
        )
        return min(2 ** min(self.params.max_depth or 31, 31), self.params.max_leaves or UNLIMITED, rows)

    @property
    def capacity(self) -> int:
        """Room for nodes, with those of splits that are tried and undone. Deep trees get it as needed."""
        limit = 2 * self.most_leaves * (2 if self.params.max_leaves else 1)
        first = max(FIRST_CAPACITY // (self.width + self.listed // 16), MIN_CAPACITY)
        return min(limit, first * self.capacity_factor)

    @property
    def batch(self) -> int:
        """How many nodes are searched together."""
        limited = self.params.grow_policy == "lossguide" and self.params.max_leaves
        return min(2 * self.most_leaves, BEST_FIRST_BATCH_NODES if limited else MOST_BATCH_NODES)

    @once
    def listed(self) -> int:
        return most_listed_levels(self.cuts.features, self.params)

    @property
    def rows_are_elsewhere(self) -> bool:
        """Whether pages or a device keep the order and the words of rows."""
        return isinstance(self.source, BinPages)

    def workspace(self, grown: Grown, company: Company, workspaces: int) -> Kernel:
        """The kernel that grows a tree: see `grow`. With pages, it is for `company.relay` to run."""
        params, rules, team, paged = self.params, self.rules, company.team, self.rows_are_elsewhere
        sample_rows, weights = sampling_step(
            params, self.gradients, self.weights, self.width, company, self.row_ids
        )
        nodes = Nodes.empty(
            capacity=self.capacity,
            width=self.width,
            channels=2 * (self.width * self.tiers + (params.min_child_samples > 0)),
            rows=self.gradients.grad.shape[1],
            shards=0 if paged else team.size,
            kinds=1 + weights.copied,
            listed=self.listed,
        )
        quantize, rounding = quantize_step(
            self.gradients,
            weights,
            nodes.totals[0],
            company,
            width=self.width,
            tiers=self.tiers,
            min_leaf_hess=params.min_child_weight + params.reg_lambda,
            min_gain=self.least_gain,
            stores=not paged,
        )
        features = feature_step(params, nodes, len(self.cuts.features), self.batch, self.feature_weights)
        gamma, prunes = least_split_gain(params), isinstance(self.source, Ranks)
        prune_below = gamma if prunes and gamma else -np.inf
        finish = finishing_step(
            rules, nodes, self.gradients, weights, rounding.out, grown, prune_below, company
        )
        if isinstance(self.source, Ranks):
            steps = self._exact_steps(self.source, nodes, rounding, features, finish, team)
        else:
            steps = self._histogram_steps(self.source, nodes, rounding, features, finish, company, workspaces)
        growth = Growth(
            rules,
            nodes,
            steps.candidates,
            np.empty(self.capacity, WAITING),
            stream(params.seed, "trees"),
            self.least_gain,
            0.0 if prunes else gamma,
            self.max_depth,
            self.most_leaves,
            params.grow_policy == "lossguide",
            team.lead,
            sample_rows,
            quantize,
            steps.plant,
            steps.partition,
            features.choose,
            steps.search,
            steps.finish,
        )
        return Kernel(grow, growth)

    def _exact_steps(
        self,
        ranks: Ranks,
        nodes: Nodes,
        rounding: QuantizeArgs,
        features: FeatureStep,
        finish: Kernel,
        team: Team,
    ) -> Steps:
        groups = min(len(ranks.starts), exact.MOST_GROUPS)
        candidates = Candidates.empty(nodes, self.batch, groups, features.allowed)
        parts = (self.rules, nodes, candidates, rounding.out, features.tree_features)
        search = exact.exact_step(ranks, *parts, self.params.default_direction, team)
        moves = planting_step(nodes, rounding.weights), partition_step(nodes, ranks.codes, team.size)
        return Steps(candidates, *moves, search, finish)

    def _histogram_steps(
        self,
        bins: Bins | BinPages,
        nodes: Nodes,
        rounding: QuantizeArgs,
        features: FeatureStep,
        finish: Kernel,
        company: Company,
        workspaces: int,
    ) -> Steps:
        layout, team, weights = bins.layout, company.team, rounding.weights
        candidates = Candidates.empty(nodes, self.batch, len(layout.groups), features.allowed)
        pool = make_pool(layout.cells, nodes, self.batch, team.size, POOL_BYTES // workspaces)
        by_row = bins.by_row if isinstance(bins, Bins) else None
        summing = make_summing(layout, by_row, nodes, rounding.out, weights, pool)
        if isinstance(bins, Bins):
            plant, partition = planting_step(nodes, weights), partition_step(nodes, bins.by_column, team.size)
            fill, gather = Kernel(sum_histogram, summing), None
        else:
            rows = PagedRows(bins, summing, rounding, self.batch, company)
            step, fill = company.relay.step, rows.copy_gathered
            plant, partition, gather = step(rows.plant), step(rows.partition), step(rows.gather)
            finish = step(partial(rows.finish, finish))
        scan = make_scan(bins.boundaries, layout, self.rules, nodes, candidates, pool)
        thresholds = drawn_threshold_step(scan) if self.params.random_thresholds else threshold_step(scan)
        scans = thresholds, category_step(scan, self.params, team.size)
        steps = HistogramSteps(fill, narrowing_step(summing, features.tree_features), *scans, gather)
        search = search_step(layout, nodes, pool, self.batch, self.max_depth, team, steps)
        return Steps(candidates, plant, partition, search, finish)
