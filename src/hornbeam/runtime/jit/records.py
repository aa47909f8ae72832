"""How compiled code sees a `Record`: one pointer, through which its fields are loaded."""

import hashlib
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from hornbeam.runtime.jit.spans import Span, make_span
from hornbeam.runtime.record import FieldType, RecordType


class RecordPointer(types.Type):
    """Numba's type for a record. Records with other `FieldType`s have other types."""

    def __init__(self, record_type: RecordType) -> None:
        self.fields: dict[str, tuple[Any, int]] = {}  # name -> description, first slot
        slot = 0
        for field in record_type:
            self.fields[field.name] = field, slot
            slot += _slot_count(field)
        super().__init__(f"Record{hashlib.sha256(repr(record_type).encode()).hexdigest()[:12]}")


def _slot_count(field: Any) -> int:
    if field.kind == "array":
        return int(1 + field.detail[1])
    return 0 if field.kind in ("const", "function") else 1


register_model(RecordPointer)(models.OpaqueModel)


@infer_getattr
class FieldTypes(AttributeTemplate):
    """The type of `record.field`."""

    key = RecordPointer

    def generic_resolve(self, record: RecordPointer, name: str) -> Any:
        if name not in record.fields:
            return None
        _, kind, detail = record.fields[name][0]
        match kind:
            case "array":
                return Span(from_dtype(detail[0]), detail[1])
            case "record":
                return RecordPointer(detail)
            case "const":
                return types.IntegerLiteral(detail)
            case "function":
                return self.context.resolve_value_type(detail)
        return types.float64 if kind == "float" else types.int64


@lower_getattr_generic(RecordPointer)
def load_field(context: Any, builder: Any, record: RecordPointer, pointer: Any, name: str) -> Any:
    """The code for `record.field`."""
    field: FieldType
    field, first_slot = record.fields[name]
    word = ir.IntType(64)

    def load(slot: int, value_type: Any) -> Any:
        address = builder.gep(pointer, [word(8 * (first_slot + slot))], inbounds=True)
        value = builder.load(builder.bitcast(address, value_type.as_pointer()), align=8)
        # Records are frozen, so no store in a loop forces a field to be loaded again.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    match field.kind:
        case "array":
            shape = [load(slot, word) for slot in range(1, _slot_count(field))]
            return make_span(builder, load(0, cgutils.voidptr_t), shape)
        case "record":
            return load(0, cgutils.voidptr_t)
        case "const":
            return word(field.detail)
        case "function":
            return context.get_dummy_value()
    return load(0, ir.DoubleType() if field.kind == "float" else word)
