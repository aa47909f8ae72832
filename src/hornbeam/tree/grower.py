"""Growing the trees of a round."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hornbeam.data.bin_pages import BinPages
from hornbeam.data.bins import Bins
from hornbeam.data.cuts import Cuts
from hornbeam.data.gradients import Gradients
from hornbeam.data.paged import Paged
from hornbeam.data.ranks import Ranks, rank_columns
from hornbeam.data.table import Table
from hornbeam.errors import HornbeamError
from hornbeam.model.forest import Tree
from hornbeam.params import Params
from hornbeam.runtime import Array, Kernel, Record, compiled, invoke
from hornbeam.runtime.peers import Company
from hornbeam.runtime.team import Team
from hornbeam.tree.approx import ChangingBins, ChangingPages
from hornbeam.tree.harvest import Harvest
from hornbeam.tree.leaves import Grown
from hornbeam.tree.nodes import DONE, NOT_FINITE
from hornbeam.tree.weights import RowWeights
from hornbeam.tree.workspace import Blueprint

TREES_PER_THREAD = 8  # between returns to Python, where Ctrl-C is noticed
CELLS_PER_THREAD = 8_000
SCANNED_ROWS = 1_000  # scanning a column's bins costs about as much as summing this many rows


def useful_threads(rows: int, columns: int, outputs: int) -> float:
    """How many threads a tree, or a round of many outputs, can keep busy."""
    cells = (rows + min(4 * rows, SCANNED_ROWS)) * columns
    return max(float(np.sqrt(cells / CELLS_PER_THREAD)), min(outputs, cells * outputs / CELLS_PER_THREAD))


class Crew(Record):
    workspaces: Array  # the address of each thread's own kernel
    state: Array  # the first output and the tree's number
    statuses: Array


@compiled
def _grow_alone(crew: Crew, task: int, thread: int) -> None:
    crew.statuses[task] = invoke(crew.workspaces[thread], crew.state[0] + task, crew.state[1], task)


class Grower:
    """With several outputs, each thread grows whole trees; the team shares any tree that is left over."""

    def __init__(
        self,
        source: Bins | BinPages | Table | Paged,
        params: Params,
        gradients: Gradients,
        company: Company,
        *,
        weights: Array | None,
        row_ids: Array | None,
        least_gain: float,
        categorical: list[int],
        feature_weights: Array | None,
    ) -> None:
        self._params, self._gradients, self._company, self._team = params, gradients, company, company.team
        self._weights, self._row_ids, self._learning_rate = weights, row_ids, np.ones(1)
        self._outputs, rows = gradients.grad.shape
        self._width = self._outputs if params.multi_strategy == "multi_output_tree" else 1
        self._changing: ChangingBins | ChangingPages | None = None
        prepared = source if isinstance(source, Bins | BinPages) else self._prepare(source, categorical)
        row_weights = RowWeights.of(weights, rows, company.peers)
        trees, shared = self._outputs // self._width, self._changing or isinstance(prepared, BinPages)
        self._alone = 0 if self._team.size == 1 or shared else trees - trees % self._team.size
        self._equip(
            Blueprint(
                prepared, params, gradients, row_weights, row_ids, feature_weights, least_gain, self._width
            )
        )

    @property
    def cuts(self) -> Cuts:
        return self._blueprint.cuts

    def _prepare(self, table: Table | Paged, categorical: list[int]) -> Bins | BinPages | Ranks:
        if self._params.tree_method == "approx":
            settings = categorical, self._weights, self._params.max_bin, self._team
            self._changing = (
                ChangingPages(table, *settings)
                if isinstance(table, Paged)
                else ChangingBins(table, *settings)
            )
            return self._changing.bins
        if isinstance(table, Paged):
            raise HornbeamError(
                "tree_method='exact' needs all the rows in one memory. Use 'hist' or 'approx'."
            )
        if categorical:
            raise HornbeamError(
                "tree_method='exact' cannot split categorical columns. Use 'hist' or 'approx'."
            )
        return rank_columns(table, self._weights, table.rows, self._team)

    def _equip(self, blueprint: Blueprint) -> None:
        self._blueprint, company, threads = blueprint, self._company, self._team.size
        places = max(1, min(self._alone, TREES_PER_THREAD * threads))
        self._grown = grown = Grown.empty(
            places, blueprint.capacity, self._width, blueprint.listed, self._learning_rate
        )
        self._harvest = Harvest(grown, blueprint.cuts)
        if self._alone < self._outputs // self._width:
            together = blueprint.workspace(grown, company, 1)
            in_pages = isinstance(blueprint.source, BinPages)
            self._together: Callable[..., int] = (
                partial(company.relay.run, together) if in_pages else together
            )
        if self._alone:
            self._workspaces = [blueprint.workspace(grown, Company(Team(1)), threads) for _ in range(threads)]
            addresses = np.array([workspace.__index__() for workspace in self._workspaces])
            self._crew = Crew(addresses, np.zeros(2, np.int64), np.ones(places, np.int64))
            self._grow_alone = Kernel(_grow_alone, self._crew)

    def _propose(self, changing: ChangingBins | ChangingPages, output: int) -> None:
        changing.propose(self._gradients.hess[output : output + self._width])
        if changing.bins is not self._blueprint.source:
            self._equip(replace(self._blueprint, source=changing.bins))

    def grow(self, round: int, learning_rate: float) -> list[Tree]:
        """Grow a round's trees, by output and then by parallel tree, and add them to the margins."""
        parallel_trees = self._params.num_parallel_tree
        self._learning_rate[0] = learning_rate / parallel_trees
        layers = [self._grow_layer(round, round * parallel_trees + layer) for layer in range(parallel_trees)]
        return (
            layers[0]
            if parallel_trees == 1
            else [tree for trees in zip(*layers, strict=True) for tree in trees]
        )

    def _grow_layer(self, round: int, number: int) -> list[Tree]:
        trees = []
        for first in range(0, self._alone, len(self._grown.sizes)):
            trees += self._grow_apart(round, number, first, min(len(self._grown.sizes), self._alone - first))
        for output in range(self._alone, self._outputs, self._width):
            if self._changing:
                self._propose(self._changing, output)
            trees.append(self._grow_together(round, number, output))
        return trees

    def _grow_apart(self, round: int, number: int, first: int, count: int) -> list[Tree]:
        """The trees of `count` outputs from `first`, each grown by one thread."""
        self._crew.state[:] = first, number
        self._team.run(self._grow_alone, count)
        statuses = self._crew.statuses[:count].tolist()
        trees = {
            place: self._harvest.tree(place, first + place)
            for place in range(count)
            if statuses[place] == DONE
        }
        if len(trees) < count:
            self._make_room(round, min(set(statuses) - {DONE}))
        return [
            trees[place] if place in trees else self._grow_apart(round, number, first + place, 1)[0]
            for place in range(count)
        ]

    def _grow_together(self, round: int, number: int, output: int) -> Tree:
        """One output's tree, grown by all the threads."""
        self._team.wake()
        while (status := self._together(output, number, 0)) != DONE:
            self._make_room(round, status)
            self._team.wake()
        return self._harvest.tree(0, output)

    def _make_room(self, round: int, status: int) -> None:
        """Prepare to grow again a tree that ended with this status."""
        if status == NOT_FINITE:
            raise self._not_finite(round)
        self._equip(self._blueprint.enlarged(status))

    def _not_finite(self, round: int) -> HornbeamError:
        weights = 1.0 if self._weights is None else self._weights
        with np.errstate(all="ignore"):
            sizes = (np.abs(self._gradients.grad) + np.abs(self._gradients.hess)).sum(axis=0) * weights
        rows = np.flatnonzero(~np.isfinite(sizes) & (weights > 0))
        ids = rows if self._row_ids is None else self._row_ids[rows]
        row = min(self._company.peers.combine(ids[:1].tolist(), list.__add__), default=0)
        return HornbeamError(f"In round {round}, the gradient or hessian of row {row} is NaN or infinite.")
