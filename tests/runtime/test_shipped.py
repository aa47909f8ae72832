"""Which shipped code a machine is given. tests/wheel runs that code."""

import pytest

from hornbeam.runtime import compiled, team
from hornbeam.runtime.compiler import fingerprint, shipped
from hornbeam.runtime.compiler.target import Target

LINUX = "x86_64-conda-linux-gnu"


def machine(triple, level=None, without=()):
    features = [f"{'-' if name in without else '+'}{name}" for name in shipped.NEEDED_FEATURES.get(level, ())]
    return Target(triple, "some-processor", ",".join(features))


@pytest.mark.parametrize(
    ("target", "best"),
    [
        (machine(LINUX, "x86-64-v4"), "linux-x86-64-v4"),
        (machine(LINUX, "x86-64-v4", without=["avx512vl"]), "linux-x86-64-v3"),
        (machine(LINUX, "x86-64-v4", without=["bmi2"]), "linux-x86-64-v2"),
        (machine(LINUX), None),
        (machine("x86_64-pc-windows-msvc", "x86-64-v3"), "windows-x86-64-v3"),
        (machine("aarch64-unknown-linux-gnu"), "linux-aarch64"),
        (machine("arm64-apple-darwin24.1.0"), "macos-arm64"),
        (machine("x86_64-apple-darwin23.0.0", "x86-64-v3"), None),
        (machine("powerpc64le-unknown-linux-gnu"), None),
        (machine(LINUX, "x86-64-v3")._replace(object_header=32), None),
    ],
)
def test_a_machine_gets_the_best_code_that_it_can_run(target, best):
    assert next(shipped.targets_for(target), None) == best


@pytest.mark.parametrize(
    ("cpu", "features", "expected"),
    [
        ("x86-64-v3", "", ["linux-x86-64-v3"]),
        ("x86-64-v3", "-avx2", []),
        ("haswell", "", []),
        ("generic", "", []),
    ],
)
def test_a_chosen_processor_gets_only_its_own_code(cpu, features, expected):
    assert list(shipped.targets_for(Target(LINUX, cpu, features), is_chosen=True)) == expected


def test_a_shipped_name_follows_the_constants(monkeypatch):
    record_type = team.Team(1).dispatch.record.record_type
    before = shipped.name_of(team._serve, record_type)
    monkeypatch.setattr(team, "SPINS_BEFORE_LEAVING", 1)
    assert shipped.name_of(team._serve, record_type) != before


def test_a_function_from_elsewhere_has_no_shipped_name():
    @compiled
    def own(record):
        return 0

    with pytest.raises(fingerprint.Opaque):
        shipped.name_of(own, ())
