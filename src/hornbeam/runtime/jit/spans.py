"""How compiled code sees an array: a pointer and a shape.

Unlike Numba's arrays, spans have no strides, reference counts or negative indices, so indexing is one
address calculation. Integers of every width load as int64. `NUMBA_BOUNDSCHECK=1` checks every access.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from hornbeam.runtime.compiler.target import BOUNDS_CHECKED

WORD = ir.IntType(64)


class Span(types.IterableType):
    """Numba's type for a contiguous array."""

    def __init__(self, dtype: Any, ndim: int = 1) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"Span({dtype}, {ndim})")

    @property
    def item_type(self) -> Any:
        return types.int64 if isinstance(self.dtype, types.Integer) else self.dtype

    @property
    def iterator_type(self) -> Any:
        return SpanIterator(self)


class SpanIterator(types.SimpleIteratorType):
    def __init__(self, span: Span) -> None:
        self.span = span
        super().__init__(f"iter({span})", span.item_type)


@register_model(Span)
class SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: Span) -> None:
        shape = [(f"size{axis}", types.int64) for axis in range(span.ndim)]
        super().__init__(manager, span, [("data", types.voidptr), *shape])


@register_model(SpanIterator)
class SpanIteratorModel(models.StructModel):
    def __init__(self, manager: Any, iterator: SpanIterator) -> None:
        members = [("span", iterator.span), ("position", types.EphemeralPointer(types.int64))]
        super().__init__(manager, iterator, members)


def make_span(builder: Any, data: Any, shape: list[Any]) -> Any:
    """Emit a span from an address and a shape."""
    return cgutils.make_anonymous_struct(builder, [builder.bitcast(data, cgutils.voidptr_t), *shape])


def _shape(builder: Any, span: Span, value: Any) -> list[Any]:
    return [builder.extract_value(value, 1 + axis) for axis in range(span.ndim)]


def _check_range(context: Any, builder: Any, start: Any, stop: Any, size: Any) -> None:
    if BOUNDS_CHECKED:
        outside = builder.or_(builder.icmp_unsigned(">", start, stop), builder.icmp_unsigned(">", stop, size))
        with builder.if_then(outside, likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ())


def pointer_to(context: Any, builder: Any, span: Span, value: Any, indices: list[Any], count: int = 1) -> Any:
    """The address of `value[indices]`, from which `count` items along the last index will be used."""
    offset = WORD(0)
    for axis, size in enumerate(_shape(builder, span, value)):
        offset = builder.mul(offset, size, flags=["nsw"])
        if axis < len(indices):
            if count:
                used = WORD(count if axis == len(indices) - 1 else 1)
                _check_range(context, builder, indices[axis], builder.add(indices[axis], used), size)
            offset = builder.add(offset, indices[axis], flags=["nsw"])
    data = builder.bitcast(builder.extract_value(value, 0), context.get_data_type(span.dtype).as_pointer())
    return builder.gep(data, [offset], inbounds=count > 0)


def _load_item(context: Any, builder: Any, span: Span, pointer: Any) -> Any:
    return context.cast(
        builder, context.unpack_value(builder, span.dtype, pointer), span.dtype, span.item_type
    )


def _indices(context: Any, builder: Any, index_type: Any, index: Any) -> list[Any]:
    if isinstance(index_type, types.Integer):
        return [context.cast(builder, index, index_type, types.int64)]
    parts = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
    return [context.cast(builder, part, part_type, types.int64) for part, part_type in parts]


@infer_global(operator.getitem)
class GetItem(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        span, index = arguments
        if not isinstance(span, Span):
            return None
        if isinstance(index, types.SliceType):
            return span(span, index)
        axes_left = span.ndim - (len(index) if isinstance(index, types.BaseTuple) else 1)
        return (Span(span.dtype, axes_left) if axes_left else span.item_type)(span, index)


@infer_global(operator.setitem)
class SetItem(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        span, index, _value = arguments
        return types.none(span, index, span.dtype) if isinstance(span, Span) else None


@infer_global(len)
class Length(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        return types.int64(*arguments) if isinstance(arguments[0], Span) else None


@lower_builtin(len, Span)
def length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], 1)


@lower_builtin(operator.getitem, Span, types.Integer)
@lower_builtin(operator.getitem, Span, types.BaseTuple)
def get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    span, indices = signature.args[0], _indices(context, builder, signature.args[1], arguments[1])
    pointer = pointer_to(context, builder, span, arguments[0], indices)
    if len(indices) == span.ndim:
        return _load_item(context, builder, span, pointer)
    return make_span(builder, pointer, _shape(builder, span, arguments[0])[len(indices) :])


def _slice_of(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, list[Any]]:
    span, bounds = signature.args[0], context.make_helper(builder, signature.args[1], arguments[1])
    size, *inner = _shape(builder, span, arguments[0])
    stop = builder.select(builder.icmp_signed("<", bounds.stop, size), bounds.stop, size)
    _check_range(context, builder, bounds.start, stop, size)
    pointer = pointer_to(context, builder, span, arguments[0], [bounds.start], count=0)
    return pointer, [builder.sub(stop, bounds.start), *inner]


@lower_builtin(operator.getitem, Span, types.SliceType)
def get_slice(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return make_span(builder, *_slice_of(context, builder, signature, arguments))


@lower_builtin(operator.setitem, Span, types.SliceType, types.Any)
def fill_slice(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    assert signature.args[0].ndim == 1
    pointer, (count,) = _slice_of(context, builder, signature, arguments)
    with cgutils.for_range(builder, count) as loop:
        context.pack_value(builder, signature.args[2], arguments[2], builder.gep(pointer, [loop.index]))
    return context.get_dummy_value()


@lower_builtin(operator.setitem, Span, types.Integer, types.Any)
@lower_builtin(operator.setitem, Span, types.BaseTuple, types.Any)
def set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    span, indices = signature.args[0], _indices(context, builder, signature.args[1], arguments[1])
    assert len(indices) == span.ndim
    context.pack_value(
        builder, span.dtype, arguments[2], pointer_to(context, builder, span, arguments[0], indices)
    )
    return context.get_dummy_value()


@lower_builtin("getiter", Span)
def start_iteration(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [arguments[0], cgutils.alloca_once_value(builder, WORD(0))])


@lower_builtin("iternext", SpanIterator)
@iternext_impl(RefType.UNTRACKED)
def next_item(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    span, iterator = signature.args[0].span, context.make_helper(builder, signature.args[0], arguments[0])
    position = builder.load(iterator.position)
    remains = builder.icmp_signed("<", position, builder.extract_value(iterator.span, 1))
    result.set_valid(remains)
    with builder.if_then(remains):
        pointer = pointer_to(context, builder, span, iterator.span, [position])
        result.yield_(_load_item(context, builder, span, pointer))
        builder.store(builder.add(position, WORD(1), flags=["nsw"]), iterator.position)
