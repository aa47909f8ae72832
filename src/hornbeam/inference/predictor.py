"""Margins and leaves of a model, and the running margins of an evaluation set."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hornbeam.data.pages.paged_table import some_rows
from hornbeam.data.table import Dense, Table
from hornbeam.errors import HornbeamError
from hornbeam.inference.call_args import CallArgs, in_blocks
from hornbeam.inference.engine_choice import Engine, choose_engine
from hornbeam.inference.engines import by_partition, walk
from hornbeam.inference.flat_forest import Capacity, Flattener
from hornbeam.inference.prepared import PreparedTrees, check_fit
from hornbeam.model.forest import Forest, Tree
from hornbeam.model.model import Model
from hornbeam.runtime import Array
from hornbeam.runtime.team import Team

if TYPE_CHECKING:
    from hornbeam.cuda.tables import Matrix

Rounds = tuple[int, int] | None  # half-open; None is every round

LEAF_CELLS_AT_ONCE = 2**21
ROWS_PER_TASK = 1024


class Snapshot(PreparedTrees):
    """A forest as it was at one moment."""

    def __init__(self, forest: Forest) -> None:
        self.version = forest.version
        self.round_starts = forest.round_starts.copy()
        super().__init__(forest.trees[: self.round_starts[-1]], forest.scales[: self.round_starts[-1]])


def _numbered_leaves(prepared: PreparedTrees) -> PreparedTrees:
    """The same trees, each with an output to itself and its node ids for values."""
    trees = prepared.trees
    ids = np.arange(max(len(tree.nodes) for tree in trees), dtype=np.float32)[:, None]
    numbered = [tree._replace(values=ids[: len(tree.nodes)], output=at) for at, tree in enumerate(trees)]
    return PreparedTrees(numbered, 1.0)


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
        """The rows' margins, as `(rows, outputs)` float64.

        A base margin is `(outputs, rows)` and replaces the intercept.
        """
        snapshot, first, end = self.select(table, rounds)
        engine = choose_engine(snapshot, end - first, table, snapshot.earlier_work, base_margin is not None)
        if engine == "few_rows" and type(table) is Dense and (few_rows := snapshot.few_rows):
            intercept = np.ascontiguousarray(self.model.intercept, np.float64)
            margins = np.empty(table.rows * len(intercept))
            by_row = table.values if table.column_stride == 1 else table.matrix.ravel()
            few_rows.call_for(table)(
                by_row.reshape(table.rows, table.columns), intercept, margins, first, end
            )
            return margins.reshape(table.rows, len(intercept))
        margins = self.starting_margins(table.rows, base_margin)
        snapshot.add(engine, table, margins, first, end, threads)
        return np.ascontiguousarray(margins.T)

    def leaves(self, table: Table, rounds: Rounds = None, threads: int | None = None) -> Array:
        """The id of the leaf that each row reaches in each tree, as `(rows, trees)` int32."""
        snapshot, first, end = self.select(table, rounds)
        leaves = np.empty((table.rows, end - first), np.int32)
        if first == end:
            return leaves
        numbered = snapshot.derived(_numbered_leaves)
        stretch = max(256, LEAF_CELLS_AT_ONCE // len(snapshot.trees))
        for row in range(0, table.rows, stretch):
            part = some_rows(table, row, min(row + stretch, table.rows), strided=True)
            ids = np.zeros((len(snapshot.trees), part.rows))
            engine = choose_engine(numbered, end - first, part, numbered.earlier_work)
            numbered.add(engine, part, ids, first, end, threads)
            leaves[row : row + stretch] = ids[first:end].T
        return leaves

    def select(self, table: "Table | Matrix", rounds: Rounds) -> tuple[Snapshot, int, int]:
        """The current forest and the bounds of the rounds' trees, once they are known to suit the table."""
        model = self.model
        forest, columns = model.forest, model.schema.columns
        snapshot = self._snapshot
        if table.columns != columns:
            raise HornbeamError(f"The data has {table.columns} columns, but the model has {columns}.")
        if (
            snapshot is None
            or snapshot.version is not forest.version
            or len(snapshot.round_starts) != len(forest.round_starts)
        ):
            snapshot = self._snapshot = Snapshot(forest)
        check_fit(snapshot.needs, columns, len(model.intercept))
        if rounds is None:
            return snapshot, 0, len(snapshot.trees)
        (first, end), starts = rounds, snapshot.round_starts
        if not 0 <= first <= end < len(starts):
            raise HornbeamError(
                f"Rounds {first} to {end} were asked for, but the model has {len(starts) - 1}."
            )
        return snapshot, starts[first], starts[end]

    def starting_margins(self, rows: int, base_margin: Array | None) -> Array:
        """The intercept or the base margin, as a new `(outputs, rows)` array."""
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
        self.table, self.margins = table, margins
        self._team = team
        self._call = CallArgs(table, margins, 0, 0)
        self._capacity = Capacity(0, 0, 0, 0)

    def add(self, trees: Sequence[Tree], scales: Sequence[float] | float = 1.0) -> None:
        """Add `float64(leaf) * scale` of each tree in turn."""
        if not trees:
            return
        table, count = self.table, len(trees)
        engine = choose_engine(trees, count, table)
        if engine == "prepare":
            prepared = PreparedTrees(trees, scales)
            check_fit(prepared.needs, table.columns, len(self.margins))
            self._team.stop()
            chosen = choose_engine(prepared, count, table)
            prepared.add(chosen, table, self.margins, 0, count, self._team.size)
            return
        # One flat forest is filled again each round, so that its kernels are bound only once.
        needed = Capacity.needed_by(trees)
        if any(map(operator.gt, needed, self._capacity)):
            self._capacity = Capacity(*map(max, (2 * size for size in needed), self._capacity))
            self._flattener = Flattener(self._capacity)
            self._runners: dict[Engine, Callable[[], object]] = {}
        check_fit(self._flattener.fill(trees, scales), table.columns, len(self.margins))
        if engine not in self._runners:
            self._runners[engine] = self._runner(engine)
        self._call.set("end_tree", count)
        self._runners[engine]()

    def _runner(self, engine: Engine) -> Callable[[], object]:
        """A function that adds the call's trees to all rows."""
        table, rows = self.table, self.table.rows
        threads = self._team.size
        kernel_for = by_partition.kernel_for if engine == "by_partition" else walk.kernel_for
        kernel = kernel_for(self._flattener.flat, type(table) is Dense, table.values.dtype)
        if threads == 1 or rows <= ROWS_PER_TASK:
            return partial(kernel, self._call.id, 0, rows, 0)
        shares = threads * math.ceil(rows / (threads * by_partition.BLOCK_ROWS))
        return in_blocks(kernel, self._call, range(0, rows, math.ceil(rows / shares)), self._team)
