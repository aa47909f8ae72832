"""Each cell's code on a device: row by row, in 64-bit *packs* of eight, four or two codes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.binning.bin_codes import ENTRIES
from hornbeam.binning.binned_matrix import Binned, BinnedMatrix
from hornbeam.binning.cuts import Cuts
from hornbeam.cuda.cuts import find_cuts
from hornbeam.cuda.launch import Launch, ThreadIndex, across_grid
from hornbeam.cuda.memory import Device, DeviceMirrors, Program
from hornbeam.cuda.tables import DeviceTable, Matrix, cell_at, device_table
from hornbeam.runtime import Array, Const, Record, compiled, select
from hornbeam.runtime.bisection import count_up_to


class Packs(Record):
    """The codes of each row, several to a machine word."""

    words: Any  # (rows, packs) int64
    bits: Const  # of a code
    per_pack: Const


@dataclass(frozen=True)
class DeviceBins(Binned):
    """Bins whose codes are on a device."""

    packs: Packs


@compiled
def code_in(packs: Packs, pack: int, feature: int) -> int:
    """A feature's code, from the pack that `pack_of` gave."""
    return pack >> (feature & (packs.per_pack - 1)) * packs.bits & (1 << packs.bits) - 1


@compiled
def pack_of(packs: Packs, row: int, feature: int) -> int:
    pack: int = packs.words[row, feature // packs.per_pack]
    return pack


def code_counts(cuts: Cuts) -> Array:
    """How many codes each feature has."""
    counts: Array = cuts.features["bins"] + cuts.features["has_missing"]
    return counts


def _empty_packs(cuts: Cuts, rows: int, device: Device) -> Packs:
    bits = next(bits for bits in (8, 16, 32) if int(code_counts(cuts).max()) <= 2**bits)
    return Packs(device.empty((rows, -(-len(cuts.features) * bits // 64)), np.int64), bits, 64 // bits)


class _DeviceEncodeArgs(Record):
    """A table, its cuts, and the packs that receive its codes."""

    table: DeviceTable
    features: Array
    edges: Array
    packs: Packs


@compiled
def _encode(args: _DeviceEncodeArgs, at: ThreadIndex) -> None:
    packs, width = args.packs, len(args.packs.words[0])
    for item in across_grid(at, len(packs.words) * width):
        row, number = divmod(item, width)
        first, pack = number * packs.per_pack, 0
        for column in range(first, min(first + packs.per_pack, len(args.features))):
            feature, value = args.features[column], cell_at(args.table, row, column)
            below = count_up_to(args.edges[feature.first_edge + 1 : feature.first_edge + feature.bins], value)
            pack |= select(value == value, below + feature.has_missing, 0) << (column - first) * packs.bits
        packs.words[row, number] = pack


class _PackArgs(Record):
    """One column's codes, and the packs that receive them."""

    column: Any  # (rows,) int32
    packs: Packs


@compiled
def _pack_column(args: _PackArgs, at: ThreadIndex, feature: int) -> None:
    number, position = divmod(feature, args.packs.per_pack)
    for row in across_grid(at, len(args.column)):
        args.packs.words[row, number] |= args.column[row] << position * args.packs.bits


ENCODE, PACK_COLUMN = Program((_encode,)), Program((_pack_column,))


def make_bins(matrix: Matrix, categorical: list[int], weights: Array | None, max_bin: int) -> DeviceBins:
    """Cut and quantize a matrix without copying it to the host."""
    device = matrix.values.device
    cuts = find_cuts(matrix, categorical, weights, max_bin)
    packs = _empty_packs(cuts, matrix.rows, device)
    args = _DeviceEncodeArgs(device_table(matrix), cuts.features, cuts.edges, packs)
    Launch(ENCODE, args, DeviceMirrors(device)).over(matrix.rows * packs.words.shape[1])
    return DeviceBins(cuts, max_bin, None, packs)


def copy_bins(bins: BinnedMatrix, device: Device) -> DeviceBins:
    """Bins that the host made. Every cell of a sparse table gets a code."""
    codes, packs = bins.by_column, _empty_packs(bins.cuts, bins.rows, device)
    column = np.empty(bins.rows, np.int32)
    args = _PackArgs(device.empty(bins.rows, np.int32), packs)
    pack_column = Launch(PACK_COLUMN, args, DeviceMirrors(device))
    packs.words.clear()
    for feature in range(bins.columns):
        if codes.forms[feature] == ENTRIES:
            entries = slice(*codes.entry_starts[feature : feature + 2])
            column[:] = codes.features["common_code"][feature]
            column[codes.entry_rows[entries]] = codes.entry_codes[entries]
        else:
            column[:] = codes.column(feature)
        args.column.send(column)
        pack_column.over(bins.rows, feature)
    return DeviceBins(bins.cuts, bins.max_bin, bins.absent, packs)
