"""The few operations whose code differs between targets.

Intrinsics only call them by name, so a function that Numba has lowered once serves every target.
They are defined, and then inlined, when a kernel is linked.
"""

from functools import cache

import llvmlite.binding as llvm

from hornbeam.runtime.target import Target

PERMUTE_8, YIELD, OBJECT_HEADER = "hornbeam.permute8", "hornbeam.yield", "hornbeam.object_header"


@cache
def has_avx2(target: Target) -> bool:
    """Whether the target adds eight integers at once. A processor's name implies features, so ask LLVM."""
    if not target.is_x86:
        return False
    probe = llvm.parse_assembly("""
        define void @probe(ptr %place, ptr %other) {
            %first = load <8 x i32>, ptr %place
            %second = load <8 x i32>, ptr %other
            %sum = add <8 x i32> %first, %second
            store <8 x i32> %sum, ptr %place
            ret void
        }""")
    lines = target.machine().emit_assembly(probe).splitlines()
    return any("vpaddd" in line and "ymm" in line for line in lines)


def _permutation(target: Target) -> str:
    if has_avx2(target):
        # LLVM has no portable form of this, and seldom finds the instruction from the steps below.
        return "%result8 = call <8 x i32> @llvm.x86.avx2.permd(<8 x i32> %vector, <8 x i32> %lanes)"
    steps = ["%result0 = freeze <8 x i32> poison"]
    for lane in range(8):
        steps += [
            f"%lane{lane} = extractelement <8 x i32> %lanes, i32 {lane}",
            f"%item{lane} = extractelement <8 x i32> %vector, i32 %lane{lane}",
            f"%result{lane + 1} = insertelement <8 x i32> %result{lane}, i32 %item{lane}, i32 {lane}",
        ]
    return "\n".join(steps)


def definitions(target: Target) -> str:
    """LLVM's text for each operation."""
    system_yield = "SwitchToThread" if target.is_windows else "sched_yield"
    return f"""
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
