"""The few operations whose code differs between targets.

Intrinsics only call them by name, so a function that Numba has lowered once serves every target.
They are defined, and then inlined, when a kernel is linked.
"""

import re
from functools import cache

import llvmlite.binding as llvm

from hornbeam.runtime.compiler.target import Target

PERMUTE_8, YIELD, OBJECT_HEADER = "hornbeam.permute8", "hornbeam.yield", "hornbeam.object_header"
COMPRESS = re.compile(r"hornbeam\.compress\.v(\d+)i(\d+)")


def compress_name(lanes: int, bits: int) -> str:
    return f"hornbeam.compress.v{lanes}i{bits}"


@cache
def _adds_integers_in(target: Target, register: str) -> bool:
    """Whether an x86 target has such instructions. A processor's name implies features, so ask LLVM."""
    if not target.is_x86:
        return False
    probe = llvm.parse_assembly("""
        define void @probe(ptr %pointer, ptr %other) {
            %first = load <16 x i32>, ptr %pointer
            %second = load <16 x i32>, ptr %other
            %sum = add <16 x i32> %first, %second
            store <16 x i32> %sum, ptr %pointer
            ret void
        }""")
    lines = target.machine().emit_assembly(probe).splitlines()
    return any("vpaddd" in line and register in line for line in lines)


def has_avx512(target: Target) -> bool:
    return _adds_integers_in(target, "zmm")


def has_avx2(target: Target) -> bool:
    return has_avx512(target) or _adds_integers_in(target, "ymm")


def _compression(target: Target, lanes: int, bits: int) -> str:
    """The definition of `simd.compress` for one shape of integer vector.

    LLVM's own serves only where it is one instruction. Elsewhere it aborts on floats and on bytes, and a
    vector that it splits between registers, as under AVX-512 or Arm's SVE, comes out wrong.
    """
    item = f"i{bits}"
    vector, mask = f"<{lanes} x {item}>", f"<{lanes} x i1>"
    if has_avx512(target) and bits >= 32 and lanes * bits in (256, 512):
        native = f"@llvm.experimental.vector.compress.v{lanes}{item}"
        lines = [
            f"%result = call {vector} {native}({vector} %vector, {mask} %mask, {vector} zeroinitializer)"
        ]
    else:
        # Each lane is written after those kept so far: itself if it is kept, and otherwise a zero.
        lines = [
            f"%buffer = alloca {vector}",
            f"store {vector} zeroinitializer, ptr %buffer",
            f"%items = select {mask} %mask, {vector} %vector, {vector} zeroinitializer",
            "%kept0 = add i64 0, 0",
        ]
        for lane in range(lanes):
            lines += [
                f"%item{lane} = extractelement {vector} %items, i32 {lane}",
                f"%pointer{lane} = getelementptr {item}, ptr %buffer, i64 %kept{lane}",
                f"store {item} %item{lane}, ptr %pointer{lane}",
                f"%keep{lane} = extractelement {mask} %mask, i32 {lane}",
                f"%increment{lane} = zext i1 %keep{lane} to i64",
                f"%kept{lane + 1} = add i64 %kept{lane}, %increment{lane}",
            ]
        lines.append(f"%result = load {vector}, ptr %buffer")
    body = "\n".join(lines)
    return f"""
        define {vector} @{compress_name(lanes, bits)}({vector} %vector, {mask} %mask) alwaysinline {{
            {body}
            ret {vector} %result
        }}"""


def _permutation(target: Target) -> str:
    """The body of `simd.permute` for eight lanes of 32 bits."""
    if has_avx2(target):
        # LLVM has no portable form of this, and seldom finds the instruction from the lines below.
        return "%result8 = call <8 x i32> @llvm.x86.avx2.permd(<8 x i32> %vector, <8 x i32> %lanes)"
    lines = ["%result0 = freeze <8 x i32> poison"]
    for lane in range(8):
        lines += [
            f"%lane{lane} = extractelement <8 x i32> %lanes, i32 {lane}",
            f"%item{lane} = extractelement <8 x i32> %vector, i32 %lane{lane}",
            f"%result{lane + 1} = insertelement <8 x i32> %result{lane}, i32 %item{lane}, i32 {lane}",
        ]
    return "\n".join(lines)


def definitions(target: Target, declared: list[str]) -> str:
    """LLVM's text for each operation, in the shapes that the names `declared` by a module ask for."""
    shapes = [found for name in declared if (found := COMPRESS.fullmatch(name))]
    compressions = "".join(_compression(target, int(shape[1]), int(shape[2])) for shape in shapes)
    system_yield = "SwitchToThread" if target.is_windows else "sched_yield"
    return f"""{compressions}
        define <8 x i32> @{PERMUTE_8}(<8 x i32> %vector, <8 x i32> %lanes) alwaysinline {{
            {_permutation(target)}
            ret <8 x i32> %result8
        }}
        declare i32 @{system_yield}()
        define void @{YIELD}() alwaysinline {{
            call i32 @{system_yield}()
            ret void
        }}
        define i64 @{OBJECT_HEADER}() alwaysinline {{
            ret i64 {target.object_header}
        }}"""
