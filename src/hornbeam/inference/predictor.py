"""Margins and leaves of a model, and the running margins of an evaluation set."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from hornbeam.data.table import Dense, Table
from hornbeam.errors import HornbeamError
from hornbeam.inference.call_args import END_TREE, by_blocks, request_for
from hornbeam.inference.engines import by_partition, walk
from hornbeam.inference.engines.few_rows import NANOSECONDS_PER_TREE
from hornbeam.inference.flat_forest import FlatForest, Flattener, Room
from hornbeam.inference.prepared import MIN_TILED_ROWS, PreparedTrees, check_fit
from hornbeam.model.forest import Forest, Tree
from hornbeam.model.model import Model
from hornbeam.runtime import Array, Kernel
from hornbeam.runtime.team import Team

Form = TypeVar("Form")
Rounds = tuple[int, int] | None  # half-open; None is every round

LEAF_CELLS_AT_ONCE = 2**21
TREES_WORTH_PREPARING = 32
MIN_SIFTED_ROWS = 1000
ROWS_PER_TASK = 1024


class Snapshot:
    """A forest as it was at one moment, and whatever has been derived from it."""

    def __init__(self, forest: Forest) -> None:
        self.version, self.round_starts = forest.version, forest.round_starts.copy()
        self.trees = forest.trees[: self.round_starts[-1]]
        self.prepared = PreparedTrees(self.trees, forest.scales[: len(self.trees)])
        self._forms: dict[Callable[..., Any], Any] = {}

    def derived(self, make: Callable[["Snapshot"], Form]) -> Form:
        if make not in self._forms:
            self._forms[make] = make(self)
        form: Form = self._forms[make]
        return form


def _numbered_leaves(snapshot: Snapshot) -> PreparedTrees:
    """The same trees, each with an output to itself and its node ids for values."""
    ids = np.arange(max(len(tree.nodes) for tree in snapshot.trees), dtype=np.float32)[:, None]
    trees = [
        tree._replace(values=ids[: len(tree.nodes)], output=index)
        for index, tree in enumerate(snapshot.trees)
    ]
    return PreparedTrees(trees, 1.0)


def _some_rows(table: Table, first: int, end: int) -> Table:
    """A view that only a request may read."""
    if isinstance(table, Dense):
        return replace(table, values=table.values[first * table.row_stride :], rows=end - first)
    return replace(table, row_starts=table.row_starts[first : end + 1], rows=end - first)


class Predictor:
    """Predicts with a model as it is at each call. Keep one, and share it between threads: it caches."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._snapshot: Snapshot | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.model,)

    def margins(
        self,
        table: Table,
        rounds: Rounds = None,
        base_margin: Array | None = None,
        threads: int | None = None,
    ) -> Array:
        """`(rows, outputs)` float64. A base margin is `(outputs, rows)` and replaces the intercept."""
        snapshot, first, end = self.select(table, rounds)
        if base_margin is None and type(table) is Dense and (serve := self.server(snapshot, table)):
            intercept = np.ascontiguousarray(self.model.intercept, np.float64)
            margins = np.empty(table.rows * len(intercept))
            serve(np.ascontiguousarray(table.matrix), intercept, margins, first, end)
            return margins.reshape(table.rows, len(intercept))
        margins = self.starting_margins(table.rows, base_margin)
        snapshot.prepared.add(table, margins, first, end, threads)
        return np.ascontiguousarray(margins.T)

    def server(self, snapshot: Snapshot, table: Dense) -> Callable[..., int] | None:
        """The kernel of `serving`, if it suits the table and the trees."""
        if table.rows >= MIN_TILED_ROWS:
            return None
        check_fit(snapshot.prepared.needs, table, self.model.outputs)
        kernel = snapshot.prepared.server(table.values.dtype)
        return (
            kernel.for_duration(NANOSECONDS_PER_TREE * table.rows * len(snapshot.trees)) if kernel else None
        )

    def leaves(self, table: Table, rounds: Rounds = None, threads: int | None = None) -> Array:
        """`(rows, trees)` int32 node ids."""
        snapshot, first, end = self.select(table, rounds)
        leaves = np.empty((table.rows, end - first), np.int32)
        if first == end:
            return leaves
        numbered, stretch = (
            snapshot.derived(_numbered_leaves),
            max(256, LEAF_CELLS_AT_ONCE // len(snapshot.trees)),
        )
        for row in range(0, table.rows, stretch):
            part = _some_rows(table, row, min(row + stretch, table.rows))
            ids = np.zeros((len(snapshot.trees), part.rows))
            numbered.add(part, ids, first, end, threads)
            leaves[row : row + stretch] = ids[first:end].T
        return leaves

    def select(self, table: Table, rounds: Rounds) -> tuple[Snapshot, int, int]:
        """The current forest and the bounds of the rounds' trees, once they are known to suit the table."""
        forest, snapshot, columns = self.model.forest, self._snapshot, self.model.schema.columns
        if table.columns != columns:
            raise HornbeamError(f"The data has {table.columns} columns, but the model has {columns}.")
        if (
            snapshot is None
            or snapshot.version is not forest.version
            or len(snapshot.round_starts) != len(forest.round_starts)
        ):
            snapshot = self._snapshot = Snapshot(forest)
        if rounds is None:
            return snapshot, 0, len(snapshot.trees)
        (first, end), starts = rounds, snapshot.round_starts
        if not 0 <= first <= end < len(starts):
            raise HornbeamError(
                f"Rounds {first} to {end} were asked for, but the model has {len(starts) - 1}."
            )
        return snapshot, starts[first], starts[end]

    def starting_margins(self, rows: int, base_margin: Array | None) -> Array:
        """A new `(outputs, rows)` array."""
        intercept = self.model.intercept
        margins = np.empty((len(intercept), rows))
        if base_margin is None:
            margins.T[...] = intercept
        elif base_margin.shape == margins.shape:
            margins[...] = base_margin
        else:
            raise HornbeamError(
                f"base_margin has shape {base_margin.shape[::-1]}; it needs {margins.shape[::-1]}."
            )
        return margins


class TreeAdder:
    """Adds trees into the `(outputs, rows)` float64 margins of one table, cheaply enough for every round."""

    def __init__(self, table: Table, margins: Array, team: Team) -> None:
        assert margins.dtype == np.float64
        assert margins.flags.c_contiguous
        assert margins.shape[1] == table.rows
        self.table, self.margins, self._team = table, margins, team
        self._request = request_for(table, margins, 0, 0)
        self._room = Room(0, 0, 0, 0)

    def add(self, trees: Sequence[Tree], scales: Sequence[float] | float = 1.0) -> None:
        """Add `float64(leaf) * scale` of each tree in turn."""
        if not trees:
            return
        if len(trees) >= TREES_WORTH_PREPARING and self.table.rows >= 4 * ROWS_PER_TASK:
            self._team.stop()
            PreparedTrees(trees, scales).add(self.table, self.margins, 0, len(trees), self._team.size)
            return
        needed = Room.needed_by(trees)
        if any(map(operator.gt, needed, self._room)):
            self._make_room(needed)
        check_fit(self._flattener.fill(trees, scales), self.table, len(self.margins))
        self._request[END_TREE] = len(trees)
        sifts = (
            self.table.rows >= MIN_SIFTED_ROWS
            and max(len(tree.nodes) for tree in trees) <= by_partition.MAX_NODES
        )
        self._runner(by_partition.sift_kernel if sifts else walk.walk_kernel)()

    def _runner(self, make_kernel: Callable[[FlatForest, Table], Kernel]) -> Callable[[], Any]:
        if make_kernel not in self._runners:
            kernel, rows = make_kernel(self._flattener.flat, self.table), self.table.rows
            if self._team.size == 1 or rows <= ROWS_PER_TASK:
                self._runners[make_kernel] = partial(kernel, id(self._request), 0, rows, 0)
            else:
                shares = self._team.size * math.ceil(rows / (self._team.size * by_partition.BLOCK_ROWS))
                block_rows = math.ceil(rows / shares)
                step = by_blocks(kernel, self._request, range(rows), block_rows)
                self._runners[make_kernel] = partial(self._team.run, step, math.ceil(rows / block_rows))
        return self._runners[make_kernel]

    def _make_room(self, needed: Room) -> None:
        self._room = Room(*(max(2 * new, old) for new, old in zip(needed, self._room, strict=True)))
        self._flattener = Flattener(self._room)
        self._runners: dict[Any, Callable[[], Any]] = {}
