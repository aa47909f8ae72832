"""Each cell's code on a device: row by row, in 64-bit *packs* of eight, four or two codes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.binning.bin_codes import BYTES, WIDE, BinCodes
from hornbeam.binning.binned_matrix import Binned, BinnedMatrix
from hornbeam.binning.cuts import Cuts
from hornbeam.cuda.cuts import find_cuts
from hornbeam.cuda.launch import Launch, ThreadIndex, across_grid
from hornbeam.cuda.memory import Device, DeviceMirrors, Program
from hornbeam.cuda.tables import Cells, Matrix, cell_at, cells_of
from hornbeam.runtime import Array, Const, Record, compiled, select
from hornbeam.runtime.bisection import count_up_to


class Packs(Record):
    words: Any  # (rows, packs) int64
    bits: Const  # of a code
    per_pack: Const


@dataclass(frozen=True)
class DeviceBins(Binned):
    packs: Packs


@compiled
def code_in(packs: Packs, pack: int, feature: int) -> int:
    return pack >> (feature & (packs.per_pack - 1)) * packs.bits & (1 << packs.bits) - 1


@compiled
def pack_of(packs: Packs, row: int, feature: int) -> int:
    pack: int = packs.words[row, feature // packs.per_pack]
    return pack


def code_counts(cuts: Cuts) -> Array:
    counts: Array = cuts.features["bins"] + cuts.features["has_missing"]
    return counts


def _empty_packs(cuts: Cuts, rows: int, device: Device) -> Packs:
    bits = next(bits for bits in (8, 16, 32) if int(code_counts(cuts).max()) <= 2**bits)
    return Packs(device.empty((rows, -(-len(cuts.features) * bits // 64)), np.int64), bits, 64 // bits)


class Encoding(Record):
    cells: Cells
    features: Array
    edges: Array
    packs: Packs


@compiled
def _encode(job: Encoding, at: ThreadIndex) -> None:
    packs, width = job.packs, len(job.packs.words[0])
    for item in across_grid(at, len(packs.words) * width):
        row, number = divmod(item, width)
        first, pack = number * packs.per_pack, 0
        for column in range(first, min(first + packs.per_pack, len(job.features))):
            feature, value = job.features[column], cell_at(job.cells, row, column)
            below = count_up_to(job.edges[feature.first_edge + 1 : feature.first_edge + feature.bins], value)
            pack |= select(value == value, below + feature.has_missing, 0) << (column - first) * packs.bits
        packs.words[row, number] = pack


class Packing(Record):
    column: Any  # (rows,) int32
    packs: Packs


@compiled
def _pack_column(job: Packing, at: ThreadIndex, feature: int) -> None:
    number, place = divmod(feature, job.packs.per_pack)
    for row in across_grid(at, len(job.column)):
        job.packs.words[row, number] |= job.column[row] << place * job.packs.bits


ENCODE, PACK_COLUMN = Program((_encode,)), Program((_pack_column,))


def make_bins(matrix: Matrix, categorical: list[int], weights: Array | None, max_bin: int) -> DeviceBins:
    cuts, device = find_cuts(matrix, categorical, weights, max_bin), matrix.values.device
    packs = _empty_packs(cuts, matrix.rows, device)
    job = Encoding(cells_of(matrix), cuts.features, cuts.edges, packs)
    Launch(ENCODE, job, DeviceMirrors(device)).over(matrix.rows * packs.words.shape[1])
    return DeviceBins(cuts, max_bin, None, packs)


def _spell_out(codes: BinCodes, feature: int, out: Array) -> None:
    if codes.forms[feature] in (BYTES, WIDE):
        out[:] = (codes.bytes_ if codes.forms[feature] == BYTES else codes.wide)[codes.positions[feature]]
    else:
        entries = slice(*codes.entry_starts[feature : feature + 2])
        out[:] = codes.features["common_code"][feature]
        out[codes.entry_rows[entries]] = codes.entry_codes[entries]


def copy_bins(bins: BinnedMatrix, device: Device) -> DeviceBins:
    """Bins that the host made. Every cell of a sparse table gets a code."""
    packs, column = _empty_packs(bins.cuts, bins.rows, device), np.empty(bins.rows, np.int32)
    job = Packing(device.empty(bins.rows, np.int32), packs)
    pack_column = Launch(PACK_COLUMN, job, DeviceMirrors(device))
    packs.words.clear()
    for feature in range(bins.columns):
        _spell_out(bins.by_column, feature, column)
        job.column.send(column)
        pack_column.over(bins.rows, feature)
    return DeviceBins(bins.cuts, bins.max_bin, bins.absent, packs)
