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
def _sort_into(keys: Array, out: Array) -> None:
    """Sort a few distinct keys by counting the smaller ones for each, which takes no branches."""
    for key in keys:
        smaller = 0
        for index in range(len(keys)):
            smaller += keys[index] < key
        out[smaller] = key


@compiled
def _likely_least(keys: Array, count: int, out: Array) -> int:
    """Copy a few keys that include the `count` least, and return how many.

    Take the minimum of each of `2 * count` buckets. The `count` least of those bound all that are wanted.
    """
    buckets, found = 2 * count, 0
    for index in range(buckets):
        out[index] = keys[index]
    for first in range(buckets, len(keys), buckets):
        for index in range(min(buckets, len(keys) - first)):
            out[index] = min(out[index], keys[first + index])
    move_least_first(out[0:buckets], count)
    bound = out[0]
    for index in range(count):
        bound = max(bound, out[index])
    for key in keys:
        if key <= bound:
            out[found] = key
            found += 1
    return found


@compiled
def least_in_order(keys: Array, count: int, spare: Array, out: Array) -> None:
    """The `count` least of some distinct keys, ascending. The keys may be rearranged."""
    if len(keys) > 8 * count > 0:
        keys = spare[0 : _likely_least(keys, count, spare)]
    move_least_first(keys, count)
    _sort_into(keys[0:count], out)
