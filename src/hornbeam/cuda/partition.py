"""Sending rows to children on a device, with one launch for a batch of nodes.

`order` and `leaf_of` are on the device, and nodes' ranges on the host. A block sorts a chunk of a node's
rows in shared memory and then claims room for them, so their order varies. No sum depends on it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.cuda.bins import DeviceBins, Packs, code_counts, code_in, pack_of
from hornbeam.cuda.launch import Launch, ThreadIndex, across_block, clear_shared, intrinsics
from hornbeam.cuda.memory import DeviceMirrors, Program
from hornbeam.runtime import Array, Kernel, Record, compiled, select, simd
from hornbeam.runtime.bisection import count_up_to
from hornbeam.tree.backends.base import TreeState
from hornbeam.tree.nodes import RANGE, Nodes
from hornbeam.tree.partition import LEFT_OUT, SAMPLED, fill_sides, leaf_type, subset_count
from hornbeam.tree.weights import RowWeights, int_weight

CHUNK, MAX_TASKS = 4096, 1024
LEFTS, RIGHTS, LEFT_START, RIGHT_START, STAGED = 0, 1, 2, 3, 4  # in shared memory, as int32
NO_FEATURE = -1
FIRST, END = 0, 1  # of a cursor, which atomics need as plain integers

TASK = np.dtype(
    [
        *((name, np.int64) for name in ("first", "end", "half", "subset")),
        ("feature", np.int64),  # with none, every row goes left
        ("sides", np.int64),  # its row of `sides`
        ("left", np.int64),  # the node that rows go left to
        ("lists", np.int64),  # whether they go to the other half of `order`, or are labelled in `leaf_of`
    ]
)


class Tasks(Record):
    """The tasks of one launch. A task divides the rows of one subset in one node."""

    table: Array  # TASK
    first_blocks: Array  # and after the last task's, the number of blocks
    cursors: Array  # (tasks, 2): the room that is left between the two children
    sides: Array  # (splits, codes): whether each code goes left


class DeviceDivideArgs(Record):
    """What the program `DIVIDE` reads and writes."""

    tasks: Tasks
    order: Any
    leaf_of: Any
    packs: Packs
    weights: RowWeights
    route: Any  # (args, task, position) -> the row, and whether it goes left


@compiled
def _route_at_root(args: DeviceDivideArgs, task: Any, position: int) -> tuple[int, int]:
    return position, min(int_weight(args.weights, position), 1)


@compiled
def _route_by_split(args: DeviceDivideArgs, task: Any, position: int) -> tuple[int, int]:
    row, goes_left = args.order[task.half, position], 1
    if task.feature != NO_FEATURE:
        code = code_in(args.packs, pack_of(args.packs, row, task.feature), task.feature)
        goes_left = args.tasks.sides[task.sides, code]
    return row, goes_left


@compiled
def _task_number(args: DeviceDivideArgs, at: ThreadIndex, count: int) -> int:
    return count_up_to(args.tasks.first_blocks[0:count], at.block) - 1


@compiled
def _clear_counts(args: DeviceDivideArgs, at: ThreadIndex, count: int) -> None:
    clear_shared(at, 1)


@compiled
def _stage_rows(args: DeviceDivideArgs, at: ThreadIndex, count: int) -> None:
    """Sort a chunk's rows by side in shared memory, or label them if their children are leaves."""
    number, shared = _task_number(args, at, count), simd.reinterpret(at.shared, np.int32)
    task = args.tasks.table[number]
    first = task.first + (at.block - args.tasks.first_blocks[number]) * CHUNK
    left, lists = task.left, task.lists
    for position in across_block(at, first, min(first + CHUNK, task.end)):
        row, goes_left = args.route(args, task, position)
        if lists:
            index = intrinsics.atomic_add(shared, select(goes_left, LEFTS, RIGHTS), 1)
            shared[STAGED + select(goes_left, index, CHUNK - 1 - index)] = row
        else:
            args.leaf_of[row] = left + 1 - goes_left


@compiled
def _claim_room(args: DeviceDivideArgs, at: ThreadIndex, count: int) -> None:
    if at.thread == 0:
        cursors = args.tasks.cursors[_task_number(args, at, count)]
        shared = simd.reinterpret(at.shared, np.int32)
        shared[LEFT_START] = intrinsics.atomic_add(cursors, FIRST, shared[LEFTS])
        shared[RIGHT_START] = intrinsics.atomic_add(cursors, END, -shared[RIGHTS]) - shared[RIGHTS]


@compiled
def _write_rows(args: DeviceDivideArgs, at: ThreadIndex, count: int) -> None:
    out = args.order[1 - args.tasks.table[_task_number(args, at, count)].half]
    shared = simd.reinterpret(at.shared, np.int32)
    for index in across_block(at, 0, shared[LEFTS]):
        out[shared[LEFT_START] + index] = shared[STAGED + index]
    for index in across_block(at, 0, shared[RIGHTS]):
        out[shared[RIGHT_START] + index] = shared[STAGED + CHUNK - 1 - index]


DIVIDE = Program((_clear_counts, _stage_rows, _claim_room, _write_rows), 256, (STAGED + CHUNK) // 2)


class TaskList(Record):
    """What the host needs to list tasks, and to note their results."""

    nodes: Nodes
    ranges: Array  # (subsets, nodes) RANGE in `order`
    features: Array
    tasks: Tasks
    next_node: Array  # the first that `_list_leaves` had no room for


@compiled
def _add_task(args: TaskList, number: int, node: int, subset: int) -> Any:
    """List a task that labels a node's rows, for the caller to amend."""
    tasks, span = args.tasks, args.ranges[subset, node]
    task = tasks.table[number]
    task.first, task.end = span.first, span.end
    task.half, task.subset = args.nodes.table[node].depth & 1, subset
    task.feature, task.sides, task.left, task.lists = NO_FEATURE, 0, node, 0
    tasks.cursors[number, FIRST], tasks.cursors[number, END] = task.first, task.end
    tasks.first_blocks[number + 1] = tasks.first_blocks[number] + (task.end - task.first + CHUNK - 1) // CHUNK
    return task


@compiled
def _list_splits(args: TaskList) -> int:
    """List the tasks of the batch's parents, and return how many there are."""
    nodes, count = args.nodes, 0
    for child in range(nodes.batch[0].first, nodes.batch[0].end, 2):
        node, split = nodes.table[child].parent, (child - nodes.batch[0].first) // 2
        fill_sides(nodes, node, args.features[nodes.table[node].feature], args.tasks.sides[split])
        for subset in range(len(args.ranges)):
            task = _add_task(args, count, node, subset)
            task.feature, task.sides, task.left = nodes.table[node].feature, split, child
            task.lists = nodes.table[child].may_split + nodes.table[child + 1].may_split
            count += 1
    return count


@compiled
def _note_ranges(args: TaskList, count: int) -> None:
    for number in range(count):
        task, middle = args.tasks.table[number], args.tasks.cursors[number, FIRST]
        left, right = args.ranges[task.subset, task.left], args.ranges[task.subset, task.left + 1]
        left.first, right.end = task.first, task.end if task.lists else task.first
        left.end = right.first = middle if task.lists else task.first
        if task.subset == SAMPLED:
            args.nodes.table[task.left].rows = left.end - left.first
            args.nodes.table[task.left + 1].rows = right.end - right.first


@compiled
def _list_leaves(args: TaskList, node: int) -> int:
    nodes, subsets, count = args.nodes, len(args.ranges), 0
    while node < nodes.batch[0].end and count + subsets <= len(args.tasks.table):
        if nodes.table[node].left == 0:
            for subset in range(subsets):
                task = _add_task(args, count, node, subset)
                count += task.end > task.first
        node += 1
    args.next_node[0] = node
    return count


class DevicePartitioner:
    """The rows of each node of one tree, and the steps that divide them."""

    def __init__(self, bins: DeviceBins, state: TreeState, mirrors: DeviceMirrors) -> None:
        config, weights = state.config, state.quantized.weights
        self._nodes, self._mirrors = state.nodes, mirrors
        room = max(config.batch_size, MAX_TASKS)
        self._tasks = Tasks(
            table=np.zeros(room, TASK),
            first_blocks=np.zeros(room + 1, np.int64),
            cursors=np.zeros((room, 2), np.int64),
            sides=np.zeros((config.batch_size // 2, int(code_counts(bins.cuts).max()) + 1), np.uint8),
        )
        self._list = TaskList(
            nodes=state.nodes,
            ranges=np.empty((subset_count(weights), config.capacity), RANGE),
            features=bins.cuts.features,
            tasks=self._tasks,
            next_node=np.zeros(1, np.int64),
        )
        self._list_splits = Kernel(_list_splits, self._list)
        self._note_ranges = Kernel(_note_ranges, self._list)
        self._list_leaves = Kernel(_list_leaves, self._list)
        self.sampled_ranges: Array = self._list.ranges[SAMPLED]
        self.order = mirrors.device.empty((2, config.rows), np.int32)
        self.leaf_of: Any = mirrors.device.empty(config.rows, leaf_type(state.nodes))
        args = DeviceDivideArgs(
            tasks=self._tasks,
            order=self.order,
            leaf_of=self.leaf_of,
            packs=bins.packs,
            weights=weights,
            route=_route_by_split,
        )
        self._divide = Launch(DIVIDE, args, mirrors)
        self._divide_root = Launch(DIVIDE, replace(args, route=_route_at_root), mirrors)

    def _run(self, launch: Launch, count: int) -> None:
        tasks = self._tasks
        self._mirrors.send(tasks.table, tasks.first_blocks, tasks.cursors, length=count)
        launch(tasks.first_blocks[count], count)

    def init_root(self) -> None:
        """List all rows, with those that the tree learns from on the left."""
        tasks, rows, ranges = self._tasks, len(self.leaf_of), self._list.ranges
        tasks.table[0] = 0, rows, 1, SAMPLED, NO_FEATURE, 0, 0, 1
        tasks.first_blocks[1], tasks.cursors[0] = -(-rows // CHUNK), (0, rows)
        self._run(self._divide_root, 1)
        sampled = rows
        if len(ranges) > LEFT_OUT:
            self._mirrors.fetch(tasks.cursors, length=1)
            sampled = tasks.cursors[0, FIRST]
            ranges[LEFT_OUT, 0] = sampled, rows
        ranges[SAMPLED, 0] = 0, sampled
        self._nodes.table["rows"][0] = sampled

    def partition(self) -> None:
        count = self._list_splits()
        self._mirrors.send(self._tasks.sides, length=count // len(self._list.ranges))
        self._run(self._divide, count)
        self._mirrors.fetch(self._tasks.cursors, length=count)
        self._note_ranges(count)

    def label_rows(self) -> None:
        """Complete `leaf_of` from the leaves that still list their rows."""
        node = 0
        while node < self._nodes.batch_slice.stop:
            self._run(self._divide, self._list_leaves(node))
            node = int(self._list.next_node[0])
