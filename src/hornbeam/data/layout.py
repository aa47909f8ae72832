"""Where each bin lies in a histogram, and which features are summed together.

A *block* holds eight features side by side, one in each lane, with a row of eight *cells* for each code, so
that one vector operation serves eight features. A *group* is some blocks whose cells fit the cache and whose
codes are stored together, row by row: either as one byte for each feature or bundle, or as a list of the
cells that a row adds to, which leaves common codes out.
"""

from typing import NamedTuple

import numpy as np

from hornbeam.data.bundles import Bundles, find_bundles
from hornbeam.data.codes import BYTES, ENTRIES, Codes
from hornbeam.data.cuts import BYTE_CODES
from hornbeam.runtime import Array, Record

LANES = 8
MOST_GROUP_COLUMNS = 32  # half a cache line of each row
CACHED_ROWS = 2**14  # with fewer rows, narrow groups are better: their histograms stay in the nearest cache

# Costs, in units of adding one byte column.
LISTED_CELL_COST, LISTED_ROW_COST = 2.0, 12.0
LISTED_GROUP_CELLS, LISTED_GROUP_SHARE = 2**13, 24

GROUP = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("first_cell", "cells", "first_block", "end_block"),
            *("first_column", "columns", "row_bytes"),  # no columns: the group is stored as lists
            "offset",  # of its bytes, or the number of its lists
            *("first_link", "end_link"),
        )
    ]
)
BLOCK = np.dtype(
    [(name, np.int64) for name in ("first", "end", "leaves_out_common", "has_missing", "ordered")]
)


class Layout(Record):
    """Cells are numbered within their group. A group's joint codes are summed in cells after its own."""

    groups: Array  # GROUP
    blocks: Array  # BLOCK
    lane_features: Array  # for each lane of each block; -1 if unused
    lane_has_missing: Array
    lane_common_rows: Array  # the first cell of the row that has the lane's common code
    group_of: Array  # for each feature; -1 if it cannot split
    column_of: Array  # its byte column, or -1
    first_cells: Array  # the cell of its code 0
    cell_steps: Array  # the distance between its codes' cells
    column_cells: Array  # for each byte column, the cell of code 0
    column_sources: Array  # its feature, or ~bundle
    links: Array  # (links, 3): a joint code's cell, its parent's cell and its member's cell; children first
    cells: int
    scratch_cells: int
    cost_per_row: float


class _Storage(NamedTuple):
    group_of: Array
    column_of: Array
    column_sources: Array
    column_groups: Array
    cost_per_row: float


def _choose_storage(codes: Codes, counts: Array, bundles: Bundles) -> _Storage:
    """Put each feature in a byte column or in a list, whichever costs less, and those into groups."""
    shares, single = codes.features["other_share"], (counts > 1) & (bundles.bundle_of < 0)
    listed = single & (codes.forms != BYTES)
    savings = np.where(single & ~listed, 1 - LISTED_CELL_COST * shares, 0).clip(min=0)
    if listed.any() or savings.sum() > LISTED_ROW_COST:
        listed |= savings > 0
    by_height = np.argsort(-counts, kind="stable")
    in_bytes, in_lists = by_height[(single & ~listed)[by_height]], by_height[listed[by_height]]
    sources = np.concatenate([in_bytes, ~np.arange(len(bundles.sizes))])
    column_groups = np.arange(len(sources)) // (LANES if codes.rows < CACHED_ROWS else MOST_GROUP_COLUMNS)

    column_of = np.where(bundles.bundle_of < 0, -1, bundles.bundle_of + len(in_bytes))
    column_of[in_bytes] = np.arange(len(in_bytes))
    group_of = np.append(column_groups, -1)[column_of]
    cost = float(len(sources))
    if len(in_lists):
        cells, share = np.cumsum(counts[in_lists]), shares[in_lists].sum()
        lists = max(1, min(cells[-1] // LISTED_GROUP_CELLS, int(share) // LISTED_GROUP_SHARE))
        pieces = np.unique((cells - 1) * lists // cells[-1], return_inverse=True)[1]
        group_of[in_lists] = group_of.max() + 1 + pieces
        cost += LISTED_CELL_COST * share + LISTED_ROW_COST * lists
    return _Storage(group_of, column_of, sources, column_groups, cost)


def _place_in_blocks(counts: Array, folded: Array, group_of: Array) -> tuple[Array, Array, Array]:
    """The features that can split, in lane order, with each one's block and lane."""
    order = np.lexsort((-counts, folded, group_of))
    order = order[group_of[order] >= 0]
    groups = group_of[order]
    lanes = np.where(folded[order], 0, (np.arange(len(order)) - np.searchsorted(groups, groups)) % LANES)
    return order, np.cumsum(lanes == 0) - 1, lanes


def _link_bundles(
    groups: Array, storage: _Storage, bundles: Bundles, first_cells: Array
) -> tuple[Array, Array, int]:
    """Give bundles their cells. Returns each byte column's first cell, the links, and the scratch size."""
    sources = storage.column_sources
    column_cells, links = first_cells[sources.clip(min=0)], [np.empty((0, 3), np.int64)]
    used, link_counts = groups["cells"].copy(), np.zeros(len(groups), np.int64)
    for column in np.flatnonzero(sources < 0).tolist():
        group, size = storage.column_groups[column], bundles.sizes[~sources[column]]
        lane = (column - groups["first_column"][group]) % LANES
        first = (
            groups["cells"][group]
            + (column - groups["first_column"][group]) // LANES * LANES * BYTE_CODES
            + lane
        )
        trie = bundles.tries[~sources[column], :size]
        members = first_cells[trie["feature"]] + LANES * trie["code"]
        members[0] = first  # the root has no member, and is linked to itself so that it is cleared too
        links.append(
            np.column_stack([first + LANES * np.arange(size), first + LANES * trie["parent"], members])[::-1]
        )
        column_cells[column], used[group] = first, first + LANES * BYTE_CODES
        link_counts[group] += size
    groups["end_link"] = np.cumsum(link_counts)
    groups["first_link"] = groups["end_link"] - link_counts
    return column_cells.astype(np.int32), np.concatenate(links).astype(np.int32), int(used.max(initial=0))


def _describe_groups(storage: _Storage, block_groups: Array, block_cells: Array, rows: int) -> Array:
    groups = np.zeros(storage.group_of.max() + 1, GROUP)
    numbers, cell_starts = np.arange(len(groups)), np.concatenate([[0], np.cumsum(block_cells)])
    groups["first_block"] = np.searchsorted(block_groups, numbers)
    groups["end_block"] = np.searchsorted(block_groups, numbers, "right")
    groups["first_cell"] = cell_starts[groups["first_block"]]
    groups["cells"] = cell_starts[groups["end_block"]] - groups["first_cell"]
    groups["first_column"] = np.searchsorted(storage.column_groups, numbers)
    groups["columns"] = columns = np.bincount(storage.column_groups, minlength=len(groups))
    groups["row_bytes"] = np.where(
        columns, 1 << np.frexp(columns - 1)[1], 0
    )  # so that no row straddles lines
    sizes = -(-groups["row_bytes"] * rows // 64) * 64
    groups["offset"] = np.where(columns, np.cumsum(sizes) - sizes, np.cumsum(columns == 0) - 1)
    return groups


def plan_layout(codes: Codes) -> tuple[Layout, Bundles]:
    features = codes.features
    counts = features["bins"] + features["has_missing"]
    mostly_sparse = np.count_nonzero(features["other_share"] < 1 / LISTED_CELL_COST) > 2 * MOST_GROUP_COLUMNS
    bundles = find_bundles(codes, 1 / LISTED_CELL_COST if mostly_sparse or ENTRIES in codes.forms else 0)
    storage = _choose_storage(codes, counts, bundles)
    # Levels have no order to scan in, so a feature with many of them spreads over all lanes of a block.
    folded = (features["categorical"] == 1) & (counts > BYTE_CODES) & (codes.forms != ENTRIES)
    order, block_of, lanes = _place_in_blocks(counts, folded, storage.group_of)
    tallest = order[lanes == 0]
    block_cells = LANES * np.where(folded[tallest], -(-counts[tallest] // LANES), counts[tallest])
    groups = _describe_groups(storage, storage.group_of[tallest], block_cells, codes.rows)

    blocks = np.zeros(len(tallest), BLOCK)
    blocks["end"] = np.cumsum(block_cells) - groups["first_cell"][storage.group_of[tallest]]
    blocks["first"] = blocks["end"] - block_cells
    spelt_out = folded | ((storage.column_of >= 0) & (bundles.bundle_of < 0))
    blocks["leaves_out_common"][block_of[~spelt_out[order]]] = 1
    blocks["has_missing"][block_of[features["learns_missing"][order] == 1]] = 1
    blocks["ordered"][block_of[features["categorical"][order] == 0]] = 1

    by_lane = np.zeros((3, len(blocks) * LANES), np.int64)
    by_lane[0], by_lane[2] = -1, np.repeat(blocks["first"], LANES)
    slots = block_of * LANES + lanes
    by_lane[0, slots], by_lane[1, slots] = order, features["has_missing"][order]
    by_lane[2, slots] += LANES * features["common_code"][order]
    first_cells = np.zeros(len(features), np.int64)
    first_cells[order] = blocks["first"][block_of] + lanes
    column_cells, links, scratch_cells = _link_bundles(groups, storage, bundles, first_cells)
    layout = Layout(
        groups,
        blocks,
        by_lane[0],
        by_lane[1],
        by_lane[2],
        storage.group_of,
        storage.column_of,
        first_cells,
        np.where(folded, 1, LANES),
        column_cells,
        storage.column_sources,
        links,
        int(block_cells.sum()),
        scratch_cells,
        storage.cost_per_row,
    )
    return layout, bundles
