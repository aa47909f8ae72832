"""Bundles: several features whose combinations of codes fit one byte, so that they share one addition.

A bundle's joint codes form a trie. Code 0 means that every member has its common code. Each other code is
its parent's combination with one member changed, so a histogram over joint codes gives every member's
histogram exactly.
"""

from typing import NamedTuple

import numpy as np

from hornbeam.binning.bin_codes import BinCodes, uncommon_cells
from hornbeam.binning.cuts import BYTE_CODES
from hornbeam.runtime import Array, Kernel, Record, compiled, invoke

ROWS_PER_JOINT_CODE = 64  # with fewer, unfolding the histogram costs more than the bundle saves
MAX_MEMBER_CODES = 128
JOINT_CODE = np.dtype([("parent", np.int64), ("feature", np.int64), ("code", np.int64)])


class Bundles(NamedTuple):
    bundle_of: Array  # for each feature, or -1
    joint_codes: Array  # (bundles, rows) uint8
    tries: Array  # (bundles, BYTE_CODES) JOINT_CODE
    sizes: Array  # joint codes in each


class Bundling(Record):
    features: Array
    candidates: Array
    list_uncommon: Kernel
    rows: Array
    codes: Array
    most_codes: int
    least_cells: int  # a bundle with fewer uncommon cells is better kept sparse
    children: Array  # scratch (BYTE_CODES, MAX_MEMBER_CODES): joint code and member's code -> new joint code
    bundle_of: Array
    joint_codes: Array
    tries: Array
    sizes: Array


@compiled
def _add_member(job: Bundling, bundle: int, feature: int, cells: int) -> bool:
    """Add the feature whose uncommon cells are listed, unless the bundle would outgrow its byte."""
    joint, trie, size = job.joint_codes[bundle], job.tries[bundle], job.sizes[bundle]
    fits = True
    for cell in range(cells):
        parent, code = joint[job.rows[cell]], job.codes[cell]
        if job.children[parent, code] == 0:
            if size == job.most_codes:
                fits = False
                break
            job.children[parent, code] = size
            trie[size].parent, trie[size].feature, trie[size].code = parent, feature, code
            size += 1
    for cell in range(cells if fits else 0):
        joint[job.rows[cell]] = job.children[joint[job.rows[cell]], job.codes[cell]]
    for added in range(job.sizes[bundle], size):
        job.children[trie[added].parent, trie[added].code] = 0
    if fits:
        job.sizes[bundle] = size
    return fits


@compiled
def _list(job: Bundling, feature: int) -> int:
    return invoke(job.list_uncommon, feature, job.features[feature].common_code)


@compiled
def _find_bundles(job: Bundling) -> int:
    """Greedily, in column order, since the columns of a one-hot variable are neighbours."""
    bundle, first = 0, 0
    while first < len(job.candidates) and bundle < len(job.sizes):
        job.sizes[bundle], end, total = 1, first, 0
        while end < len(job.candidates):
            cells = _list(job, job.candidates[end])
            if not _add_member(job, bundle, job.candidates[end], cells):
                break
            end, total = end + 1, total + cells
        worthwhile = end - first > 1 and total >= job.least_cells
        for feature in job.candidates[first:end]:
            if worthwhile:
                job.bundle_of[feature] = bundle
            else:
                for row in job.rows[0 : _list(job, feature)]:
                    job.joint_codes[bundle, row] = 0
        bundle, first = bundle + worthwhile, max(end, first + 1)
    return bundle


def no_bundles(features: int, room: int, rows: int) -> Bundles:
    tries = np.zeros((room, BYTE_CODES), JOINT_CODE)
    return Bundles(np.full(features, -1), np.zeros((room, rows), np.uint8), tries, np.zeros(room, np.int64))


def find_bundles(codes: BinCodes, least_share: float) -> Bundles:
    """Bundles in which the members' shares of uncommon cells add up to `least_share` or more."""
    features, most_codes = codes.features, min(BYTE_CODES, codes.rows // ROWS_PER_JOINT_CODE)
    counts = features["bins"] + features["has_missing"]
    few = (counts > 1) & (counts <= min(MAX_MEMBER_CODES, most_codes // 2)) & (features["merges_values"] == 0)
    candidates = np.flatnonzero(few)
    room = len(candidates) // 2
    if least_share:
        room = min(room, int(features["other_share"][candidates].sum() / least_share) + 1)
    found = no_bundles(len(features), room, codes.rows)
    if room == 0:
        return found
    children = np.zeros((BYTE_CODES, MAX_MEMBER_CODES), np.uint8)
    least_cells = int(least_share * codes.rows)
    job = Bundling(features, candidates, *uncommon_cells(codes), most_codes, least_cells, children, *found)
    count = Kernel(_find_bundles, job)()
    return Bundles(found.bundle_of, found.joint_codes[:count], found.tries[:count], found.sizes[:count])
