"""Compiling kernels for other machines than this one."""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hornbeam.runtime.compiler import loader
from hornbeam.runtime.compiler.target import Target
from hornbeam.runtime.record import RecordType
from hornbeam.system.interrupts import import_whole


class ObjectFile(NamedTuple):
    """One kernel's machine code for one target."""

    symbol: str  # the function that it defines
    code: bytes
    needs: frozenset[str]  # the symbols that the process which loads it must provide, by their names in C


def cross_compile(function: Callable[..., Any], record_type: RecordType, target: Target) -> ObjectFile:
    """Compile a kernel, without the disk cache. Numba's part of the work is done once for all targets."""
    symbol = loader.symbol_for(function, record_type, target=target)
    compiler = import_whole("hornbeam.runtime.jit.compiler")
    code = compiler.object_code(function, record_type, symbol, target)
    return ObjectFile(symbol=symbol, code=code, needs=external_symbols(code))


def external_symbols(code: bytes) -> frozenset[str]:
    """The symbols that a 64-bit object file uses and does not define. llvmlite cannot list them."""
    return frozenset(_undefined_in_elf(code) if code.startswith(b"\x7fELF") else _undefined_in_mach_o(code))


def _name_at(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode()


def _undefined_in_elf(code: bytes) -> Iterator[str]:
    symbol_table = 2  # SHT_SYMTAB
    first, header_size, count = struct.unpack_from("<Q10xHH", code, 0x28)
    sections = [struct.unpack_from("<4xI16xQQI", code, first + header_size * each) for each in range(count)]
    for kind, start, size, names_section in sections:
        if kind == symbol_table:
            names = sections[names_section][1]
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + size]):
                if name and section == 0:
                    yield _name_at(code, names + name)


def _undefined_in_mach_o(code: bytes) -> Iterator[str]:
    symbol_table, undefined_external = 2, 1  # LC_SYMTAB, and N_UNDF | N_EXT
    (commands,) = struct.unpack_from("<I", code, 16)
    offset = 32
    for _ in range(commands):
        command, size = struct.unpack_from("<II", code, offset)
        if command == symbol_table:
            start, count, names = struct.unpack_from("<III", code, offset + 8)
            for name, kind in struct.iter_unpack("<IB11x", code[start : start + 16 * count]):
                if kind == undefined_external:
                    yield _name_at(code, names + name).removeprefix("_")
        offset += size
