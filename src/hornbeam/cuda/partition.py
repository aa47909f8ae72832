"""Sending rows to children on a device, with one launch for a batch of nodes.

`order` and `leaf_of` are on the device, and `Nodes.ranges` on the host. A block sorts a chunk of a node's
rows in shared memory and then claims room for them, so their order varies. No sum depends on it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.cuda.bins import DeviceBins, Packs, code_counts, code_in, pack_of
from hornbeam.cuda.launch import Launch, Place, across_block, clear_shared, intrinsics
from hornbeam.cuda.memory import Program, Twins
from hornbeam.runtime import Array, Kernel, Record, compiled, select, simd
from hornbeam.runtime.bisection import count_up_to
from hornbeam.tree.nodes import END, FIRST, Nodes
from hornbeam.tree.partition import fill_sides
from hornbeam.tree.weights import RowWeights, copies_of

CHUNK, MOST_TASKS = 4096, 1024
LEFTS, RIGHTS, LEFT_PLACE, RIGHT_PLACE, STAGED = 0, 1, 2, 3, 4  # in shared memory, as int32
NO_FEATURE = -1

# The rows of one kind in one node.
TASK = np.dtype(
    [
        *((name, np.int64) for name in ("first", "end", "half", "kind")),
        ("feature", np.int64),  # with none, every row goes left
        ("sides", np.int64),  # its row of `sides`
        ("left", np.int64),  # the node that rows go left to
        ("lists", np.int64),  # whether they go to the other half of `order`, or are labelled in `leaf_of`
    ]
)


class Tasks(Record):
    table: Array  # TASK
    first_blocks: Array  # and after the last task's, the number of blocks
    cursors: Array  # (tasks, 2): the room that is left between the two children
    sides: Array  # (splits, codes): whether each code goes left


class Dividing(Record):
    tasks: Tasks
    order: Any
    leaf_of: Any
    packs: Packs
    weights: RowWeights
    route: Any  # (job, task, position) -> the row, and whether it goes left


@compiled
def _route_at_root(job: Dividing, task: Any, position: int) -> tuple[int, int]:
    return position, min(copies_of(job.weights, position), 1)


@compiled
def _route_by_split(job: Dividing, task: Any, position: int) -> tuple[int, int]:
    row, goes_left = job.order[task.half, position], 1
    if task.feature != NO_FEATURE:
        code = code_in(job.packs, pack_of(job.packs, row, task.feature), task.feature)
        goes_left = job.tasks.sides[task.sides, code]
    return row, goes_left


@compiled
def _task_number(job: Dividing, at: Place, count: int) -> int:
    return count_up_to(job.tasks.first_blocks[0:count], at.block) - 1


@compiled
def _clear_counts(job: Dividing, at: Place, count: int) -> None:
    clear_shared(at, 1)


@compiled
def _stage_rows(job: Dividing, at: Place, count: int) -> None:
    number, shared = _task_number(job, at, count), simd.reinterpret(at.shared, np.int32)
    task = job.tasks.table[number]
    first, left, lists = (
        task.first + (at.block - job.tasks.first_blocks[number]) * CHUNK,
        task.left,
        task.lists,
    )
    for position in across_block(at, first, min(first + CHUNK, task.end)):
        row, goes_left = job.route(job, task, position)
        if lists:
            rank = intrinsics.atomic_add(shared, select(goes_left, LEFTS, RIGHTS), 1)
            shared[STAGED + select(goes_left, rank, CHUNK - 1 - rank)] = row
        else:
            job.leaf_of[row] = left + 1 - goes_left


@compiled
def _claim_room(job: Dividing, at: Place, count: int) -> None:
    if at.thread == 0:
        cursors, shared = (
            job.tasks.cursors[_task_number(job, at, count)],
            simd.reinterpret(at.shared, np.int32),
        )
        shared[LEFT_PLACE] = intrinsics.atomic_add(cursors, FIRST, shared[LEFTS])
        shared[RIGHT_PLACE] = intrinsics.atomic_add(cursors, END, -shared[RIGHTS]) - shared[RIGHTS]


@compiled
def _write_rows(job: Dividing, at: Place, count: int) -> None:
    out = job.order[1 - job.tasks.table[_task_number(job, at, count)].half]
    shared = simd.reinterpret(at.shared, np.int32)
    for rank in across_block(at, 0, shared[LEFTS]):
        out[shared[LEFT_PLACE] + rank] = shared[STAGED + rank]
    for rank in across_block(at, 0, shared[RIGHTS]):
        out[shared[RIGHT_PLACE] + rank] = shared[STAGED + CHUNK - 1 - rank]


DIVIDE = Program((_clear_counts, _stage_rows, _claim_room, _write_rows), 256, (STAGED + CHUNK) // 2)


class Listing(Record):
    """The host's side."""

    nodes: Nodes
    features: Array
    tasks: Tasks
    next_node: Array  # the first that `_list_leaves` had no room for


@compiled
def _add_task(job: Listing, number: int, node: int, kind: int) -> Any:
    tasks, span = job.tasks, job.nodes.ranges[0, kind, node]
    task = tasks.table[number]
    task.first, task.end, task.half, task.kind = span[FIRST], span[END], job.nodes.table[node].depth & 1, kind
    task.feature, task.sides, task.left, task.lists = NO_FEATURE, 0, node, 0
    tasks.cursors[number, FIRST], tasks.cursors[number, END] = task.first, task.end
    tasks.first_blocks[number + 1] = tasks.first_blocks[number] + (task.end - task.first + CHUNK - 1) // CHUNK
    return task


@compiled
def _list_splits(job: Listing) -> int:
    nodes, count = job.nodes, 0
    for child in range(nodes.batch[FIRST], nodes.batch[END], 2):
        node, split = nodes.table[child].parent, (child - nodes.batch[FIRST]) // 2
        fill_sides(nodes, node, job.features[nodes.table[node].feature], job.tasks.sides[split])
        for kind in range(len(nodes.ranges[0])):
            task = _add_task(job, count, node, kind)
            task.feature, task.sides, task.left = nodes.table[node].feature, split, child
            task.lists = nodes.table[child].may_split + nodes.table[child + 1].may_split
            count += 1
    return count


@compiled
def _note_ranges(job: Listing, count: int) -> None:
    for number in range(count):
        task, middle = job.tasks.table[number], job.tasks.cursors[number, FIRST]
        ranges = job.nodes.ranges[0, task.kind]
        ranges[task.left, FIRST], ranges[task.left, END] = task.first, select(task.lists, middle, task.first)
        ranges[task.left + 1, FIRST] = ranges[task.left, END]
        ranges[task.left + 1, END] = select(task.lists, task.end, task.first)


@compiled
def _list_leaves(job: Listing, node: int) -> int:
    nodes, kinds, count = job.nodes, len(job.nodes.ranges[0]), 0
    while node < nodes.batch[END] and count + kinds <= len(job.tasks.table):
        for kind in range(kinds if nodes.table[node].left == 0 else 0):
            task = _add_task(job, count, node, kind)
            count += task.end > task.first
        node += 1
    job.next_node[0] = node
    return count


class DeviceRows:
    def __init__(self, bins: DeviceBins, nodes: Nodes, weights: RowWeights, batch: int, twins: Twins) -> None:
        self._nodes, self._twins, room = nodes, twins, max(batch, MOST_TASKS)
        self._tasks = tasks = Tasks(
            np.zeros(room, TASK),
            np.zeros(room + 1, np.int64),
            np.zeros((room, 2), np.int64),
            np.zeros((batch // 2, int(code_counts(bins.boundaries).max()) + 1), np.uint8),
        )
        self._listing = listing = Listing(nodes, bins.boundaries.features, tasks, np.zeros(1, np.int64))
        self._list_splits, self._note_ranges, self._list_leaves = (
            Kernel(step, listing) for step in (_list_splits, _note_ranges, _list_leaves)
        )
        twins.reserve(nodes.leaf_of)
        self.order = twins.device.empty((2, len(nodes.leaf_of)), np.int32)
        job = Dividing(tasks, self.order, nodes.leaf_of, bins.packs, weights, _route_by_split)
        self._divide = Launch(DIVIDE, job, twins)
        self._divide_root = Launch(DIVIDE, replace(job, route=_route_at_root), twins)

    def _run(self, launch: Launch, count: int) -> None:
        tasks = self._tasks
        self._twins.send(tasks.table, tasks.first_blocks, tasks.cursors, length=count)
        launch(tasks.first_blocks[count], count)

    def plant(self, shard: int, thread: int) -> None:
        """List all rows, with those that the tree learns from on the left."""
        tasks, rows, ranges = self._tasks, self.order.shape[1], self._nodes.ranges[0]
        tasks.table[0] = 0, rows, 1, 0, NO_FEATURE, 0, 0, 1
        tasks.first_blocks[1], tasks.cursors[0] = -(-rows // CHUNK), (0, rows)
        self._run(self._divide_root, 1)
        ranges[0, 0] = 0, rows
        if len(ranges) > 1:
            self._twins.fetch(tasks.cursors, length=1)
            ranges[:, 0] = (0, tasks.cursors[0, FIRST]), (tasks.cursors[0, FIRST], rows)

    def partition(self, shard: int, thread: int) -> None:
        count = self._list_splits()
        self._twins.send(self._tasks.sides, length=count // self._nodes.ranges.shape[1])
        self._run(self._divide, count)
        self._twins.fetch(self._tasks.cursors, length=count)
        self._note_ranges(count)

    def label_rows(self) -> None:
        """Complete `leaf_of` from the leaves that still list their rows."""
        node = 0
        while node < self._nodes.batch[END]:
            self._run(self._divide, self._list_leaves(node))
            node = int(self._listing.next_node[0])
