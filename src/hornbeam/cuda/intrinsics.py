"""What only device code needs: atomics that order nothing else, and arrays interleaved between threads."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hornbeam.runtime.jit.spans import pointer_to

RELAXED = 'syncscope("device") monotonic'


def _atomic(operation: str) -> Any:
    def apply(_: Any, span: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = pointer_to(context, builder, span, arguments[0], [arguments[1]])
            operand = context.cast(builder, arguments[2], types.int64, span.dtype)
            old = builder.atomic_rmw(operation, pointer, operand, RELAXED)
            return context.cast(builder, old, span.dtype, types.int64)

        return types.int64(span, types.int64, types.int64), emit

    return intrinsic(apply)


# Each takes a span of integers, an index and a value, and gives the item as it was. Sums wrap around.
atomic_add = _atomic("add")
atomic_max = _atomic("max")


@intrinsic
def shifted(_: Any, span: Any, offset: Any) -> Any:
    """A span of the same shape that starts `offset` items later: its last index 0 is the old `offset`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.gep(pointer_to(context, builder, span, arguments[0], [], 0), [arguments[1]])
        return builder.insert_value(arguments[0], builder.bitcast(start, cgutils.voidptr_t), 0)

    return span(span, types.int64), emit
