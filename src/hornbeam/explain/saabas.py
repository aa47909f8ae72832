"""Saabas's approximation: each split on a row's path credits its feature with the change in the mean leaf."""

from typing import Any

from hornbeam.explain.split_stats import Survey, split_above
from hornbeam.inference.flat_forest import in_set
from hornbeam.runtime import Array, compiled


@compiled
def follow_paths(
    survey: Survey, tree: int, start: int, tile: Array, stack: Any, totals: Array, count: int
) -> None:
    flat = survey.flat
    for row in range(count):
        node = flat.extents[tree].root
        while flat.steps[node].left != node:
            step = flat.steps[node]
            split = survey.splits[split_above(step.left, tree)]
            rank = tile[split.offset + row]
            child = step.left + (
                in_set(flat.sets, step.first_bit, step.limit, rank) if step.limit else rank > split.cut
            )
            totals[split.feature, row] += survey.means[start + child] - survey.means[start + node]
            node = child
