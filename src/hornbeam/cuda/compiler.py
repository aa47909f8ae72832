"""From a program to PTX, or to machine code for the simulator.

Phases are lowered exactly as the CPU's kernels are, so a function that both use has the same types and the
same operations on both. Only the entry and LLVM's back end differ. No operation is marked as contractible,
so PTX spells each with a rounding mode, which forbids the driver to fuse it.
"""

import re
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from hornbeam.cuda.launch import MIN_CAPABILITY, ThreadIndex, intrinsics
from hornbeam.cuda.memory import Program
from hornbeam.runtime.compiler.loader import target_machine
from hornbeam.runtime.jit.compiler import TARGET, link, lowered, optimise, register_functions
from hornbeam.runtime.jit.records import RecordPointer
from hornbeam.runtime.jit.simd import INT32, call_llvm
from hornbeam.runtime.jit.spans import WORD, Span, make_span
from hornbeam.runtime.record import RecordType

TRIPLE, SHARED_SPACE = "nvptx64-nvidia-cuda", 3
THREAD_INDEX = types.NamedTuple([*[types.int64] * 4, Span(types.int64)], ThreadIndex)
REGISTERS = ("ctaid", "nctaid", "tid", "ntid")  # in the order of a `ThreadIndex`
BARRIER = "llvm.nvvm." + ("bar.sync" if llvm.llvm_version_info < (21,) else "barrier.cta.sync.aligned.all")
UNALIGNED = re.compile(r"((?:load|store) (?:<\d+ x )?(double|float|i64|i32)\b.*, align) 1\b")
ITEM_BYTES = {"double": 8, "i64": 8, "float": 4, "i32": 4}


class _Entry:
    """A function being built. It takes some words, then the record's address and the program's integers."""

    def __init__(
        self, program: Program, record_type: RecordType, symbol: str, result: Any, words: int
    ) -> None:
        intrinsics.shifted  # noqa: B018 - the first access to a lazy module registers its intrinsics
        register_functions()
        integers = [types.int64] * (program.phases[0].__code__.co_argcount - 2)
        self.phases = [
            lowered(each, (RecordPointer(record_type), THREAD_INDEX, *integers)) for each in program.phases
        ]
        self._module, self._symbol, self._words = TARGET.create_module(symbol), symbol, words
        arguments = [*[WORD] * words, cgutils.voidptr_t, *[WORD] * len(integers)]
        self.function = ir.Function(self._module, ir.FunctionType(result, arguments), symbol)
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._shared_words = WORD(program.shared_words)

    def call(self, phase: Any, thread_index: Any, shared: Any) -> Any:
        """Whether the phase failed."""
        record, *integers = self.function.args[self._words :]
        span = make_span(self.builder, shared, [self._shared_words])
        arguments = [record, cgutils.make_anonymous_struct(self.builder, [*thread_index, span]), *integers]
        status, _ = TARGET.call_internal_no_propagate(self.builder, phase.fndesc, phase.signature, arguments)
        return status.is_error

    def linked(self) -> Any:
        return link(str(self._module), [phase.library for phase in self.phases], self._symbol)


def _is_aligned(record_type: Any) -> bool:
    """Whether every field of every structured array lies at a multiple of its own size."""
    dtypes = [detail[0] for _, kind, detail in record_type if kind == "array" and detail[0].names]
    fields = [(dtype.itemsize, *dtype.fields[name][:2]) for dtype in dtypes for name in dtype.names]
    if any(stride % kind.itemsize or offset % kind.itemsize for stride, kind, offset in fields):
        return False
    return all(_is_aligned(detail) for _, kind, detail in record_type if kind == "record")


@global_compiler_lock
def ptx(program: Program, record_type: RecordType, symbol: str) -> bytes:
    """A GPU kernel that runs the phases in turn, with a barrier between them."""
    assert _is_aligned(record_type)
    entry = _Entry(program, record_type, symbol, ir.VoidType(), 0)
    entry.function.calling_convention, builder = "ptx_kernel", entry.builder
    kind = ir.ArrayType(WORD, max(1, program.shared_words))
    shared = ir.GlobalVariable(builder.module, kind, "block_memory", SHARED_SPACE)
    shared.initializer, shared.align = ir.Constant(kind, ir.Undefined), 8
    thread_index = [
        builder.zext(call_llvm(builder, f"llvm.nvvm.read.ptx.sreg.{name}.x", INT32), WORD)
        for name in REGISTERS
    ]
    for number, phase in enumerate(entry.phases):
        if number:
            call_llvm(builder, BARRIER, ir.VoidType(), INT32(0))
        entry.call(phase, thread_index, builder.addrspacecast(shared, cgutils.voidptr_t))
    builder.ret_void()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(TRIPLE).create_target_machine(f"sm_{MIN_CAPABILITY}", opt=3)
    # A GPU would read vectors and fields byte by byte, were it not told that their items are aligned.
    text = UNALIGNED.sub(lambda found: f"{found[1]} {ITEM_BYTES[found[2]]}", str(entry.linked()))
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = TRIPLE, str(target.target_data)
    optimise(module, target, vectorise=False)
    return str(target.emit_assembly(module)).encode()


@global_compiler_lock
def object_code(program: Program, record_type: RecordType, symbol: str) -> bytes:
    """A function that runs one phase for one thread. It takes the phase and the `ThreadIndex` first."""
    entry = _Entry(program, record_type, symbol, WORD, 6)
    builder, (wanted, *thread_index, shared) = entry.builder, entry.function.args[:6]
    for number, phase in enumerate(entry.phases):
        with builder.if_then(builder.icmp_signed("==", wanted, WORD(number))):
            failed = entry.call(phase, thread_index, builder.inttoptr(shared, cgutils.voidptr_t))
            builder.ret(builder.zext(failed, WORD))
    builder.ret(WORD(0))
    module, target = entry.linked(), target_machine(1)
    optimise(module, target, vectorise=False)
    return bytes(target.emit_object(module))
