"""What the primitives of `runtime.elementary` mean in compiled code, for scalars and vectors alike."""

from typing import Any

from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from hornbeam.runtime.elementary import from_bits, sqrt, to_bits
from hornbeam.runtime.jit.simd import Vector, _suffix, call_llvm


def _define(function: Any, dtype: Any, operation: Any) -> None:
    """`function` gives items of `dtype`, or of its argument's type if that is None."""

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, _: Any) -> Any:
            value = types.unliteral(arguments[0])
            result = Vector(dtype, value.lanes) if dtype and isinstance(value, Vector) else dtype or value
            return result(value)

    @lower_builtin(function, types.Any)
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return operation(builder, arguments[0], context.get_value_type(signature.return_type))


_define(to_bits, types.int64, lambda builder, value, kind: builder.bitcast(value, kind))
_define(from_bits, types.float64, lambda builder, value, kind: builder.bitcast(value, kind))
_define(
    sqrt, None, lambda builder, value, kind: call_llvm(builder, f"llvm.sqrt.{_suffix(kind)}", kind, value)
)
