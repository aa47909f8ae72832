"""Short vectors for compiled code. They are plain LLVM vectors, so they compile for any processor.

Arithmetic, comparisons, `min`, `max`, `abs` and `select` work lane by lane; a scalar beside a vector is
converted and repeated. Lane counts are constants.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from hornbeam.runtime.jit.spans import Span, pointer_to
from hornbeam.runtime.jit.targeted import PERMUTE_8, compress_name
from hornbeam.runtime.kernel import select

INT32 = ir.IntType(32)


class Vector(types.Type):
    """Numba's type for a vector."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def call_llvm(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    """Emit a call to a function that LLVM or `targeted.py` defines."""
    kind = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _suffix(value_type: Any) -> str:
    if isinstance(value_type, ir.VectorType):
        return f"v{value_type.count}{value_type.element.intrinsic_name}"
    return str(value_type.intrinsic_name)


def _dtype(value_type: Any) -> Any:
    return value_type.dtype if isinstance(value_type, Vector) else types.unliteral(value_type)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def _as(context: Any, builder: Any, value: Any, value_type: Any, wanted: Any) -> Any:
    """`value` converted to the type `wanted`, and repeated if that is a vector and it is not."""
    if isinstance(value_type, Vector):
        assert value_type == wanted, f"{value_type} cannot be combined with {wanted}"
        return value
    scalar = context.cast(builder, value, value_type, _dtype(wanted))
    if not isinstance(wanted, Vector):
        return scalar
    one = builder.insert_element(ir.Constant(context.get_value_type(wanted), ir.Undefined), scalar, INT32(0))
    return _shuffle(builder, one, one, [0] * wanted.lanes)


def _compare(builder: Any, dtype: Any, relation: str, left: Any, right: Any) -> Any:
    if isinstance(dtype, types.Float):
        return (builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered)(relation, left, right)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(relation, left, right)


# operator -> the builder's method for floats, signed integers and unsigned ones
_ARITHMETIC = {
    (operator.add, operator.iadd): ("fadd", "add", "add"),
    (operator.sub, operator.isub): ("fsub", "sub", "sub"),
    (operator.mul, operator.imul): ("fmul", "mul", "mul"),
    (operator.truediv,): ("fdiv", "", ""),
    (operator.and_, operator.iand): ("", "and_", "and_"),
    (operator.or_, operator.ior): ("", "or_", "or_"),
    (operator.xor,): ("", "xor", "xor"),
    (operator.lshift,): ("", "shl", "shl"),
    (operator.rshift,): ("", "ashr", "lshr"),
}
_RELATIONS: dict[Any, str] = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


def minimum(first: Any, second: Any) -> Any:
    """What `min` means in compiled code: one comparison. Numba's own compiles a function per call."""


def maximum(first: Any, second: Any) -> Any:
    """What `max` means in compiled code. Like Python's, it keeps `first` if either is NaN."""


_EXTREMES: dict[Any, str] = {minimum: "<", maximum: ">"}


def _first_vector(argument_types: Any) -> Any:
    return next((each for each in argument_types if isinstance(each, Vector)), None)


def _define_binary(function: Any, methods: tuple[str, ...] = ()) -> None:
    """Give an operator, `minimum` or `maximum` its meaning for vectors."""

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, _: Any) -> Any:
            if (vector := _first_vector(arguments)) is None:
                return (
                    self.context.unify_types(*map(_dtype, arguments))(*arguments)
                    if function in _EXTREMES
                    else None
                )
            return (Vector(types.boolean, vector.lanes) if function in _RELATIONS else vector)(*arguments)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _first_vector(signature.args) or signature.return_type
        dtype = _dtype(vector)
        left, right = (
            _as(context, builder, *pair, vector) for pair in zip(arguments, signature.args, strict=True)
        )
        if function in _RELATIONS:
            return _compare(builder, dtype, _RELATIONS[function], left, right)
        if function in _EXTREMES:
            return builder.select(_compare(builder, dtype, _EXTREMES[function], right, left), right, left)
        kind = 0 if isinstance(dtype, types.Float) else 1 if getattr(dtype, "signed", False) else 2
        return getattr(builder, methods[kind])(left, right)

    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector), (Vector, types.Boolean)):
        lower_builtin(function, *pair)(emit)
    if function in _EXTREMES:
        lower_builtin(function, types.Number, types.Number)(emit)


for _functions, _methods in _ARITHMETIC.items():
    for _function in _functions:
        _define_binary(_function, _methods)
for _relation in (*_RELATIONS, *_EXTREMES):
    _define_binary(_relation)


@infer_global(abs)
@infer_global(operator.neg)
@infer_global(operator.invert)
class Unary(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        return arguments[0](*arguments) if isinstance(arguments[0], Vector) else None


@lower_builtin(abs, Vector)
def _absolute(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return call_llvm(builder, f"llvm.fabs.{_suffix(arguments[0].type)}", arguments[0].type, *arguments)


@lower_builtin(operator.neg, Vector)
def _negate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fneg(*arguments)


@lower_builtin(operator.invert, Vector)
def _invert(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.not_(*arguments)


@infer_global(operator.getitem)
class Lane(AbstractTemplate):
    """The type of `vector[lane]`."""

    def generic(self, arguments: Any, _: Any) -> Any:
        vector = arguments[0]
        return Span(vector.dtype).item_type(vector, types.int64) if isinstance(vector, Vector) else None


@lower_builtin(operator.getitem, Vector, types.Integer)
def _lane(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.cast(
        builder, builder.extract_element(*arguments), signature.args[0].dtype, signature.return_type
    )


@infer_global(select)
class Select(AbstractTemplate):
    """The type of `select(condition, if_true, if_false)`."""

    def generic(self, arguments: Any, _: Any) -> Any:
        condition, *choices = arguments
        result = _first_vector(choices) or self.context.unify_types(*map(types.unliteral, choices))
        if isinstance(condition, Vector) and not isinstance(result, Vector):
            result = Vector(result, condition.lanes)
        return result(condition if isinstance(condition, Vector) else types.boolean, *choices)


@lower_builtin(select, types.Any, types.Any, types.Any)
def _select(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    choices = zip(arguments[1:], signature.args[1:], strict=True)
    chosen = builder.select(
        arguments[0], *(_as(context, builder, *pair, signature.return_type) for pair in choices)
    )
    # Without this, LLVM turns a select back into a branch when a loop waits for its result.
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


def _vector_pointer(context: Any, builder: Any, span: Span, value: Any, index: Any, lanes: int) -> Any:
    pointer = pointer_to(context, builder, span, value, [index], lanes)
    return builder.bitcast(pointer, context.get_value_type(Vector(span.dtype, lanes)).as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, span: Any, index: Any, lanes: Any) -> Any:
    """`span[index : index + lanes]` as a vector."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            _vector_pointer(context, builder, span, arguments[0], arguments[1], lanes.literal_value), align=1
        )

    return Vector(span.dtype, lanes.literal_value)(span, types.int64, lanes), emit


@intrinsic(prefer_literal=True)
def gather(_: Any, span: Any, indices: Any, first: Any, stride: Any, lanes: Any) -> Any:
    """`span[indices[first::stride][:lanes]]`, by plain loads, which often beat a gather instruction."""
    vector = Vector(span.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), ir.Undefined)
        for lane in range(vector.lanes):
            offset = builder.add(arguments[2], arguments[2].type(lane * stride.literal_value), flags=["nsw"])
            index = builder.load(pointer_to(context, builder, indices, arguments[1], [offset]))
            index = context.cast(builder, index, indices.dtype, types.int64)
            item = builder.load(pointer_to(context, builder, span, arguments[0], [index]))
            result = builder.insert_element(result, item, INT32(lane))
        return result

    return vector(span, indices, types.int64, stride, lanes), emit


@intrinsic
def permute(_: Any, vector: Any, lanes: Any) -> Any:
    """`vector[lanes]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if vector == lanes == Vector(types.int32, 8):
            return call_llvm(builder, PERMUTE_8, arguments[0].type, *arguments)
        result = ir.Constant(arguments[0].type, ir.Undefined)
        for lane in map(INT32, range(vector.lanes)):
            item = builder.extract_element(arguments[0], builder.extract_element(arguments[1], lane))
            result = builder.insert_element(result, item, lane)
        return result

    return vector(vector, lanes), emit


@intrinsic
def compress(_: Any, vector: Any, mask: Any) -> Any:
    """The lanes of a comparison, moved to the front, and then zeros."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, wanted = arguments
        integers = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes)
        name = compress_name(vector.lanes, vector.dtype.bitwidth)
        moved = call_llvm(builder, name, integers, builder.bitcast(value, integers), wanted)
        return builder.bitcast(moved, value.type)

    return vector(vector, mask), emit


@intrinsic
def running_sums(_: Any, vector: Any) -> Any:
    """Each lane plus those before it. Floats are added in an order that suits only exact sums."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,), stride, add = arguments, 1, context.get_function(operator.add, vector(vector, vector))
        while stride < vector.lanes:
            sources = [max(lane - stride + vector.lanes, 0) for lane in range(vector.lanes)]
            value = add(builder, [value, _shuffle(builder, value.type(None), value, sources)])
            stride *= 2
        return value

    return vector(vector), emit


@intrinsic
def store(_: Any, span: Any, index: Any, vector: Any) -> Any:
    """`span[index : index + lanes] = vector`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            arguments[2],
            _vector_pointer(context, builder, span, arguments[0], arguments[1], vector.lanes),
            align=1,
        )

    return types.void(span, types.int64, Vector(span.dtype, vector.lanes)), emit


def _at_edge(builder: Any, span: Any, index: Any, lanes: int) -> tuple[Any, Any]:
    """Whether `span[index : index + lanes]` runs past the span's end, and a mask of the lanes that do not."""
    left = builder.sub(builder.extract_value(span, 1), index)
    numbers = ir.Constant(ir.VectorType(index.type, lanes), list(range(lanes)))
    one = builder.insert_element(numbers, left, INT32(0))
    inside = builder.icmp_signed("<", numbers, _shuffle(builder, one, one, [0] * lanes))
    return builder.icmp_signed("<", left, left.type(lanes)), inside


@intrinsic(prefer_literal=True)
def load_inside(_: Any, span: Any, index: Any, lanes: Any) -> Any:
    """Like `load`, but lanes past the end of the span are not read, and hold 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        pointer = pointer_to(context, builder, span, arguments[0], [arguments[1]], 0)
        pointer, result = builder.bitcast(pointer, kind.as_pointer()), cgutils.alloca_once(builder, kind)
        crosses, inside = _at_edge(builder, arguments[0], arguments[1], kind.count)
        with builder.if_else(crosses, likely=False) as (partly, wholly):
            with partly:
                name = f"llvm.masked.load.{_suffix(kind)}.p0"
                builder.store(call_llvm(builder, name, kind, pointer, INT32(1), inside, kind(None)), result)
            with wholly:
                builder.store(builder.load(pointer, align=1), result)
        return builder.load(result)

    return Vector(span.dtype, lanes.literal_value)(span, types.int64, lanes), emit


@intrinsic
def store_inside(_: Any, span: Any, index: Any, vector: Any) -> Any:
    """Like `store`, but lanes past the end of the span are not written."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = arguments[2]
        pointer = pointer_to(context, builder, span, arguments[0], [arguments[1]], 0)
        pointer = builder.bitcast(pointer, value.type.as_pointer())
        crosses, inside = _at_edge(builder, arguments[0], arguments[1], vector.lanes)
        with builder.if_else(crosses, likely=False) as (partly, wholly):
            with partly:
                name = f"llvm.masked.store.{_suffix(value.type)}.p0"
                call_llvm(builder, name, ir.VoidType(), value, pointer, INT32(1), inside)
            with wholly:
                builder.store(value, pointer, align=1)

    return types.void(span, types.int64, Vector(span.dtype, vector.lanes)), emit


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane."""
    vector = Vector(_dtype(value), lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as(context, builder, arguments[0], value, vector)

    return vector(value, lanes), emit


@intrinsic(prefer_literal=True)
def lane_numbers(_: Any, lanes: Any) -> Any:
    """0, 1, 2, ..."""
    vector = Vector(types.int64, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), list(range(vector.lanes)))

    return vector(lanes), emit


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as `dtype`, such as `np.float64`, or as a span's. Floats become integers by truncation."""
    old, new = vector.dtype, dtype.dtype if isinstance(dtype, Span) else dtype.instance_type
    widens = old == types.boolean or new.bitwidth > old.bitwidth
    if isinstance(old, types.Float):
        method = ("fpext" if widens else "fptrunc") if isinstance(new, types.Float) else "fptosi"
    elif isinstance(new, types.Float):
        method = "sitofp" if getattr(old, "signed", False) else "uitofp"
    else:
        method = ("sext" if getattr(old, "signed", False) else "zext") if widens else "trunc"

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, method)(arguments[0], context.get_value_type(signature.return_type))

    return Vector(new, vector.lanes)(vector, dtype), emit


@intrinsic
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    """The same bits, of a scalar, a vector or a span of one axis, read as `dtype`."""
    new = dtype.instance_type
    if isinstance(value, Span):
        result = Span(new)
    else:
        result = (
            Vector(new, value.lanes * value.dtype.bitwidth // new.bitwidth)
            if isinstance(value, Vector)
            else new
        )

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(value, Span):
            return builder.bitcast(arguments[0], context.get_value_type(result))
        size = builder.extract_value(arguments[0], 1)
        size = builder.udiv(builder.mul(size, size.type(value.dtype.bitwidth)), size.type(new.bitwidth))
        return builder.insert_value(arguments[0], size, 1)

    return result(value, dtype), emit


@intrinsic
def deinterleave(_: Any, vector: Any) -> Any:
    """The even lanes and the odd lanes."""
    halves = types.UniTuple(Vector(vector.dtype, vector.lanes // 2), 2)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = [
            _shuffle(builder, arguments[0], arguments[0], list(range(first, vector.lanes, 2)))
            for first in (0, 1)
        ]
        return context.make_tuple(builder, halves, parts)

    return halves(vector), emit


@intrinsic
def interleave(_: Any, even: Any, odd: Any) -> Any:
    """A vector twice as long that takes its lanes from each in turn."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = [lane // 2 + lane % 2 * even.lanes for lane in range(2 * even.lanes)]
        return _shuffle(builder, arguments[0], arguments[1], lanes)

    return Vector(even.dtype, 2 * even.lanes)(even, even), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i of a comparison."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


def _reduction(combine: Any) -> Any:
    """An intrinsic that combines all the lanes of a vector, by halves."""

    def reduce(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (value,), lanes = arguments, vector.lanes
            while lanes := lanes // 2:
                half = Vector(vector.dtype, lanes)
                parts = [
                    _shuffle(builder, value, value, list(range(start, start + lanes))) for start in (0, lanes)
                ]
                value = context.get_function(combine, half(half, half))(builder, parts)
            return context.cast(
                builder, builder.extract_element(value, INT32(0)), vector.dtype, signature.return_type
            )

        return Span(vector.dtype).item_type(vector), emit

    return intrinsic(reduce)


total = _reduction(operator.add)
largest = _reduction(maximum)
smallest = _reduction(minimum)
