"""What is known about each row besides its features."""

from dataclasses import dataclass

from hornbeam.runtime import Array


@dataclass(frozen=True, kw_only=True)
class Targets:
    """All arrays are contiguous, checked, and float64 unless a comment says otherwise."""

    rows: int
    labels: Array | None = None  # (targets, rows), finite
    weights: Array | None = None  # (rows,), or (queries,) when there are queries
    base_margin: Array | None = None  # (outputs, rows)
    query_starts: Array | None = None  # (queries + 1,) int64 positions in `query_rows`
    query_rows: Array | None = None  # (rows,) int32: the rows of each query in turn, in the caller's order
    lower_bound: Array | None = None  # (rows,) survival times
    upper_bound: Array | None = None
