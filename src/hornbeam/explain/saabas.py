"""Saabas's approximation: each split on a row's path credits its feature with the change in the mean leaf."""

from hornbeam.explain.split_stats import SplitStats, split_above
from hornbeam.inference.flat_forest import in_set
from hornbeam.runtime import Array, compiled


@compiled
def follow_paths(
    stats: SplitStats, tree: int, start: int, tile: Array, stack: Array, totals: Array, count: int
) -> None:
    """Add one output of one tree to `totals`, with the arguments of `quadrature.explain_tree`."""
    flat = stats.flat
    for row in range(count):
        at = flat.extents[tree].root
        while flat.nodes[at].left != at:
            node = flat.nodes[at]
            split = stats.splits[split_above(node.left, tree)]
            bin_ = tile[split.offset + row]
            right = in_set(flat.sets, node.first_bit, node.limit, bin_) if node.limit else bin_ > split.cut
            totals[split.feature, row] += stats.means[start + node.left + right] - stats.means[start + at]
            at = node.left + right
