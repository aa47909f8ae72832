"""Which compiled functions there are, and which of them have run as machine code.

The inventory comes from the source. Numba is made to begin each function by setting a flag of its own, so
one that is compiled into a kernel, but lies on a branch that no job takes, does not count as having run.
"""

import ast
import ctypes
import hashlib
import os
from pathlib import Path

import llvmlite.binding as llvm
from llvmlite import ir

import hornbeam

PACKAGE = Path(hornbeam.__file__).parent
DECORATOR = "compiled"
ENTRY_MAKERS = ("Kernel", "Program")  # their first argument is a function, or a tuple of functions
ADVICE = (
    "Nothing checks such a function's bounds, or its bits on other processors. Add a job that runs it to "
    "tests/fuzz/chosen.py, or a call to tests/fuzz/promises.py. If only Python calls it, drop its @compiled."
)


def compiled_functions():
    """Every `@compiled` function and every entry point of a kernel, as "tree/grow.py:Class.function"."""
    names = []
    for path in sorted(PACKAGE.rglob("*.py")):
        module = ast.parse(path.read_bytes())
        entry_points = _entry_points(module)
        for qualified_name, function in _functions(module):
            if DECORATOR in map(_last_name, function.decorator_list) or qualified_name in entry_points:
                names.append(_name(path, qualified_name))
    return names


def _name(path, qualified_name):
    return f"{path.relative_to(PACKAGE).as_posix()}:{qualified_name}"


def _last_name(expression):
    """The `compiled` in `compiled`, `runtime.compiled` or `compiled(...)`."""
    if isinstance(expression, ast.Call):
        expression = expression.func
    return ast.unparse(expression).rpartition(".")[2]


def _entry_points(module):
    names = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and node.args and _last_name(node) in ENTRY_MAKERS:
            names |= {part.id for part in ast.walk(node.args[0]) if isinstance(part, ast.Name)}
    return names


def _functions(scope, prefix=""):
    """Each function's `__qualname__` and definition."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
            yield from _functions(node, f"{prefix}{node.name}.<locals>.")
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}.")
        else:
            yield from _functions(node, prefix)


class Tracer:
    """Notes the compiled functions that run in this process. Make it before the first kernel is loaded."""

    def __init__(self):
        from numba.core.lowering import Lower

        # Traced code must never be taken for ordinary code, nor for that of another version of this file.
        version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
        os.environ["HORNBEAM_CACHE_DIR"] = os.path.join(os.environ["HORNBEAM_CACHE_DIR"], f"traced-{version}")

        self._flags = {name: ctypes.c_int8() for name in compiled_functions()}
        for name, flag in self._flags.items():
            llvm.add_symbol(_symbol(name), ctypes.addressof(flag))
        begin_function = Lower.pre_lower

        def begin_traced_function(lowering):
            begin_function(lowering)
            self._set_flag(lowering.func_ir.func_id.code, lowering.builder)

        Lower.pre_lower = begin_traced_function

    def _set_flag(self, code, builder):
        path = Path(code.co_filename)
        if path.is_relative_to(PACKAGE) and (name := _name(path, code.co_qualname)) in self._flags:
            byte = ir.IntType(8)
            builder.store(byte(1), ir.GlobalVariable(builder.module, byte, _symbol(name)))

    def problems(self):
        assert self._flags, f"no function under {PACKAGE} is marked @{DECORATOR}"
        never_run = [name for name, flag in self._flags.items() if not flag.value]
        return [*(f"{name} never ran as machine code." for name in never_run), ADVICE] if never_run else []


def _symbol(name):
    return "has_run_" + hashlib.sha256(name.encode()).hexdigest()[:16]
