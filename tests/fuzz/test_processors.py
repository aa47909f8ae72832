"""The kernels on other processors than this one. `make test-processors` runs these."""

import json
from functools import cache

import llvmlite.binding as llvm
import pytest

from hornbeam.runtime.compiler.shipped import NEEDED_FEATURES
from tests.fuzz.cases import QUICK, run
from tests.fuzz.subprocesses import run_cases


def test_every_kernel_compiles_for_arm_linux_apple_silicon_and_windows():
    run_cases("--cross-compile", *QUICK)


@cache
def native_digests():
    return {case: run(case) for case in QUICK}


@pytest.mark.parametrize("processor", ["x86-64-v2", "x86-64-v3"])
def test_an_older_processor_gives_the_native_bits(processor, tmp_path):
    host = {feature for feature, present in llvm.get_host_cpu_features().items() if present}
    if lacking := NEEDED_FEATURES[processor] - host:
        pytest.skip(f"this processor cannot run {processor} code, for it lacks {', '.join(sorted(lacking))}")
    path = tmp_path / "digests.json"
    run_cases("--digests", path, *QUICK, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES="")
    digests = json.loads(path.read_text())
    differing = [case for case in QUICK if digests[case] != native_digests()[case]]
    assert not differing, f"these cases have other bits under NUMBA_CPU_NAME={processor}"
