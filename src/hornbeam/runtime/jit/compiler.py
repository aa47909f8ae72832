"""From a `@compiled` function to a self-contained object file.

Numba types and lowers each function. Left to itself it would also optimise and assemble every one, and
again inside each caller; here the modules are only collected, then linked and optimised once.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import codegen, compiler, config, registry
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import Registry as LoweringRegistry
from numba.core.typing import templates

from hornbeam.runtime.compiler.fingerprint import COMPILED_FUNCTIONS, Opaque, own_description
from hornbeam.runtime.compiler.target import FAULT, Target, host
from hornbeam.runtime.jit import floats, machine, simd, targeted  # noqa: F401 - importing registers intrinsics
from hornbeam.runtime.jit.records import RecordPointer
from hornbeam.runtime.record import RecordType

TYPING, TARGET = registry.cpu_target.typing_context, registry.cpu_target.target_context
_typings, _lowerings = templates.Registry(), LoweringRegistry("hornbeam")
_as_lowered: dict[Callable[..., Any], Any] = {}  # what each function named when Numba read it


class CollectedModules(codegen.CodeLibrary):
    """A function's LLVM text, and the libraries of the functions it calls."""

    def __init__(self, name: str) -> None:
        super().__init__(TARGET.codegen(), name)
        self.module_text = ""
        self.callees: list[Any] = []

    def add_ir_module(self, ir_module: Any) -> None:
        self.module_text = str(ir_module)

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)

    def get_llvm_str(self) -> str:
        return self.module_text

    def finalize(self) -> None:
        raise NotImplementedError("collected modules are linked by object_code()")

    get_function = get_asm_str = finalize


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Set `NUMBA_DISABLE_JIT` aside. It is meant for the user's functions: kernels cannot run as Python."""
    disabled = config.DISABLE_JIT
    config.DISABLE_JIT = False
    try:
        yield
    finally:
        config.DISABLE_JIT = disabled


def _description(function: Callable[..., Any]) -> Any:
    try:
        return own_description(function)
    except Opaque:
        return None


@cache
def lowered(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Numba's result for `function`: its signature, and LLVM text that suits every target."""
    _as_lowered[function] = _description(function)
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.forceinline = True
    flags.error_model = "numpy"
    library = CollectedModules(function.__name__)
    names = function.__globals__ | {"min": simd.minimum, "max": simd.maximum}
    source = FunctionType(function.__code__, names, closure=function.__closure__)
    with _jit_enabled():
        return compiler.compile_extra(TYPING, TARGET, source, argument_types, None, flags, {}, library)


@cache
def _make_callable(function: Callable[..., Any]) -> None:
    """Teach Numba that a call to `function` compiles it for the types of the arguments."""

    class Call(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            assert not keywords, "compiled functions take their arguments by position"
            return lowered(function, tuple(map(types.unliteral, arguments))).signature

    _typings.register_global(function, types.Function(Call))

    @_lowerings.lower(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = lowered(function, signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)


def _entry_module(body: Any, symbol: str) -> str:
    """`int64 symbol(record, int64...)` in the C calling convention, around the lowered `body`."""
    module, word = TARGET.create_module(symbol), ir.IntType(64)
    argument_types = [TARGET.get_value_type(argument) for argument in body.signature.args]
    entry = ir.Function(module, ir.FunctionType(word, argument_types), symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    status, result = TARGET.call_internal_no_propagate(builder, body.fndesc, body.signature, entry.args)
    returned = body.signature.return_type
    result = word(0) if returned == types.none else TARGET.cast(builder, result, returned, types.int64)
    builder.ret(builder.select(status.is_error, word(FAULT), result))
    return str(module)


def link(entry_text: str, called: list[Any], symbol: str, target: Target | None = None) -> Any:
    """One module of an entry and all that it calls, in which only `symbol` is visible."""
    module, libraries = llvm.parse_assembly(entry_text), list(dict.fromkeys(called))
    for each in libraries:
        part = llvm.parse_assembly(each.get_llvm_str())
        for function in part.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "weak_odr"  # Numba's own libraries repeat their helpers
        module.link_in(part)
        libraries += [
            callee for callee in dict.fromkeys(getattr(each, "callees", ())) if callee not in libraries
        ]
    declared = [function.name for function in module.functions if function.is_declaration]
    definitions = llvm.parse_assembly(targeted.definitions(target or host(), declared))
    definitions.triple, definitions.data_layout = module.triple, module.data_layout
    module.link_in(definitions)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    return module


def register_functions() -> None:
    """Make every intrinsic and `@compiled` function known to Numba."""
    if any(_description(function) != before for function, before in _as_lowered.items()):
        # A constant was changed. Code with its old value must not be kept under the digest of the new one.
        lowered.cache_clear()
        _as_lowered.clear()
    for each in list(COMPILED_FUNCTIONS):
        _make_callable(each)
    # Intrinsics go to the first registry installed, which must be one that Numba refreshes.
    with _jit_enabled():
        TARGET.refresh()
    TYPING.install_registry(_typings)
    TARGET.install_registry(_lowerings)


def optimise(module: Any, target: Any, *, vectorise: bool = True) -> None:
    """Run LLVM's passes on a module. Loops are unrolled only by hand, with `machine.unrolled`."""
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization, tuning.loop_unrolling = vectorise, False
    passes = llvm.create_pass_builder(target, tuning)
    passes.getModulePassManager().run(module, passes)


@global_compiler_lock
def object_code(
    function: Callable[..., Any], record_type: RecordType, symbol: str, target: Target | None = None
) -> bytes:
    """An object file that defines `symbol` as `function`, specialised to the record's type."""
    register_functions()
    integers = [types.int64] * (function.__code__.co_argcount - 1)
    body = lowered(function, (RecordPointer(record_type), *integers))
    target = target or host()
    module = link(_entry_module(body, symbol), [body.library], symbol, target)
    generator = target.machine()
    module.triple, module.data_layout = generator.triple, str(generator.target_data)
    optimise(module, generator)
    return bytes(generator.emit_object(module))
