"""Binary search without branches."""

from typing import Any

from hornbeam.runtime import Array, compiled, select


@compiled
def count_up_to(ascending: Array, value: Any) -> int:
    """How many items are at most `value`. Any NaN comes last."""
    first, length = 0, len(ascending)
    while length > 1:
        half = length >> 1
        first += select(ascending[first + half - 1] <= value, half, 0)
        length -= half
    return first + (length > 0 and ascending[first] <= value)
