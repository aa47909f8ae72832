"""Partial sorting of integer keys inside kernels."""

from hornbeam.runtime import Array, compiled


@compiled
def move_least_first(keys: Array, count: int) -> None:
    """Rearrange distinct keys so that the `count` least come first, in no particular order."""
    first, end = 0, len(keys)
    while first < count < end:
        low, middle, high = keys[first], keys[(first + end) >> 1], keys[end - 1]
        pivot, below = max(min(low, middle), min(max(low, middle), high)), first
        pivot += pivot == min(low, min(middle, high))  # so that two keys still part
        for index in range(first, end):
            key = keys[index]
            keys[index], keys[below] = keys[below], key
            below += key < pivot
        first, end = (below, end) if below <= count else (first, below)


@compiled
def sort_into(keys: Array, out: Array) -> None:
    """Sort a few distinct keys by counting each one's inferiors, which takes no branches."""
    for key in keys:
        rank = 0
        for index in range(len(keys)):
            rank += keys[index] < key
        out[rank] = key
