"""The kernel cache: what its keys hold, whose files it trusts, and what it prunes."""

import dis
import errno
import os
import pkgutil
import shutil
import sys
import time
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import hornbeam
from hornbeam.runtime import Array, Kernel, Record
from hornbeam.runtime.compiler import disk_cache, fingerprint, loader
from hornbeam.runtime.compiler.target import host

posix_only = pytest.mark.skipif(os.name != "posix", reason="owners and modes are POSIX's")

SOURCE = """
import numpy as np
from hornbeam.runtime import compiled, simd
STEP, TABLE, PAIR, DTYPE, UNUSED = 2, np.arange(3), (1, 2.0), np.int32, 0

def scaler(factor):
    return compiled(lambda value: value * factor)

scaled = scaler(3)

@compiled
def inner(value, unused=5):
    return value + STEP + settings.OFFSET

@compiled
def unrelated():
    return 77

@compiled
def kernel(job):
    return inner(scaled(job.values[0]), 0) + TABLE[1] + PAIR[0] + DTYPE(100) + simd.total(simd.splat(0, 4))
"""
PROGRAM = """
import sys
import numpy as np
from hornbeam.runtime import Array, Kernel, Record, compiled

class Job(Record):
    values: Array

@compiled
def first(job):
    return int(np.sqrt(job.values[0]))

print(Kernel(first, Job(np.full(1, 49.0)))(), "compiled" if "numba" in sys.modules else "loaded")
"""
COMPILED, LOADED = "7 compiled\n", "7 loaded\n"


class Job(Record):
    values: Array
    function: object = 0


JOB = Job(np.array([10]))


def defined(source=SOURCE, offset=0, file="kernels.py"):
    settings = ModuleType("settings")
    settings.OFFSET = offset
    names = {"settings": settings, "__name__": "kernels"}
    exec(compile(source, file, "exec"), names)
    return names


def symbol(names, job=JOB):
    found = loader.symbol_for(names["kernel"], job.record_type)
    assert not found.endswith(loader.UNCACHED)
    return found


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, in use by this process."""
    path = tmp_path / "cache" / ("a" * 20)
    monkeypatch.setattr(loader, "cache_folder", lambda: path)
    return path


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("value + STEP", "value - STEP"),
        ("= 2,", "= 3,"),
        ("= 2,", "= 2.0,"),
        ("arange(3)", "arange(1, 4)"),
        ("(1, 2.0)", "(2, 2.0)"),
        ("np.int32", "np.int8"),
        ("scaler(3)", "scaler(4)"),
        ("unused=5", "unused=6"),
        ("(100)", "(101)"),
        ("simd.total", "simd.largest"),
    ],
)
def test_the_key_follows_all_that_a_kernel_reaches(old, new):
    assert symbol(defined(SOURCE.replace(old, new))) != symbol(defined())


def test_the_key_follows_other_modules_and_the_record():
    names = defined()
    jobs = [Job(np.zeros(1, np.int32)), Job(np.zeros((1, 1), np.int64))]
    jobs += [Job(JOB.values, names["scaler"](factor)) for factor in (1, 2)]
    symbols = [symbol(names), symbol(defined(offset=1)), *(symbol(names, job) for job in jobs)]
    assert len(set(symbols)) == len(symbols)


def test_the_key_ignores_lines_files_and_what_a_kernel_does_not_reach():
    edited = "\n\n" + SOURCE.replace("77", "78").replace("np.int32, 0", "np.int32, 1")
    assert symbol(defined(edited, file="elsewhere.py")) == symbol(defined())


@pytest.mark.parametrize(
    "change", [{"triple": "riscv64-linux"}, {"cpu": "other"}, {"features": "+other"}, {"object_header": 48}]
)
def test_the_key_follows_the_target(change):
    assert fingerprint.compiler_digest(host()._replace(**change)) != fingerprint.compiler_digest(host())


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (sys, "abiflags", "other"),
        (sys.implementation, "cache_tag", "other"),
        (fingerprint.llvmlite, "__version__", "other"),
        (fingerprint, "_numba_version", lambda: "other"),
        (fingerprint, "BOUNDS_CHECKED", not fingerprint.BOUNDS_CHECKED),
    ],
)
def test_the_key_follows_python_and_the_compiler(monkeypatch, owner, name, value):
    before = fingerprint.compiler_digest(host())
    monkeypatch.setattr(owner, name, value, raising=False)
    assert fingerprint.compiler_digest(host()) != before


def test_releases_in_zip_files_have_their_own_keys(run_python, tmp_path):
    package = Path(hornbeam.__file__).parent
    program = (
        "from hornbeam.runtime.compiler import loader; "
        "print('.zip' in loader.__file__, loader.cache_folder().name)"
    )
    copy = shutil.copytree(
        package, tmp_path / "src" / "hornbeam", ignore=shutil.ignore_patterns("__pycache__")
    )
    printed = []
    for release in ("same", "edited"):
        archive = shutil.make_archive(str(tmp_path / release), "zip", copy.parent)
        printed.append(run_python(f"import sys; sys.path.insert(0, {archive!r}); {program}").split())
        with (copy / "runtime" / "jit" / "simd.py").open("a") as file:
            file.write("total = largest\n")
    assert printed[0] == ["True", loader.cache_folder().name]
    assert printed[1] != printed[0]


def test_a_changed_constant_reaches_functions_that_were_lowered_before(folder):
    names = defined(SOURCE + "second = compiled(lambda job: inner(job.values[0], 0))")
    assert Kernel(names["kernel"], JOB)() == 30 + 2 + 1 + 1 + 100
    names["STEP"] = 1000
    assert Kernel(names["second"], JOB)() == 1010


def test_a_kernel_that_calls_what_cannot_be_seen_is_never_stored(folder):
    source = """
from numba.extending import intrinsic
from hornbeam.runtime import compiled
import numba

@intrinsic
def answer(_):
    return numba.int64(), lambda context, *_: context.get_constant(numba.int64, {})

kernel = compiled(lambda job: answer())
"""
    assert [Kernel(defined(source.format(value))["kernel"], JOB)() for value in (1, 2)] == [1, 2]
    assert not folder.exists()


def package_functions():
    for module in pkgutil.walk_packages(hornbeam.__path__, "hornbeam."):
        if "@compiled" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8"):
            import_module(module.name)
    return [each for each in fingerprint.COMPILED_FUNCTIONS if str(each.__module__).startswith("hornbeam.")]


def test_every_function_of_the_package_can_be_cached():
    functions = package_functions()
    assert len(functions) > 100
    assert [each for each in functions if loader.symbol_for(each).endswith(loader.UNCACHED)] == []


def test_globals_are_read_from_bytecode_as_dis_reads_them():
    crowded = defined("def kernel():\n" + "".join(f"    g{n}.a{n}.b{n}()\n" for n in range(200)))["kernel"]
    for function in (crowded, *package_functions()):
        expected, following = [], False
        for step in dis.get_instructions(function):
            if step.opname == "LOAD_GLOBAL":
                expected.append((step.argval,))
                following = True
            elif following and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                expected[-1] += (step.argval,)
            elif step.opname != "EXTENDED_ARG":
                following = False
        assert list(fingerprint.global_names(function.__code__)) == expected


def test_kernels_compile_with_numbas_jit_disabled(run_python, tmp_path):
    own = "import numba; print(type(numba.njit(lambda: 0)).__name__)"
    printed = run_python(PROGRAM + own, HORNBEAM_CACHE_DIR=str(tmp_path), NUMBA_DISABLE_JIT="1")
    assert printed == COMPILED + "function\n"
    assert run_python(PROGRAM, HORNBEAM_CACHE_DIR=str(tmp_path)) == LOADED


@posix_only
def test_a_user_needs_no_home(run_python, tmp_path):
    homeless = f"""
import os, pwd
os.chdir({str(tmp_path)!r})
for name in ("HOME", "XDG_CACHE_HOME", "HORNBEAM_CACHE_DIR"):
    os.environ.pop(name, None)
pwd.getpwuid = {{}}.__getitem__
"""
    assert run_python(homeless + PROGRAM) == COMPILED
    assert list(tmp_path.iterdir()) == []


def is_loaded(name="kernel_" + "0" * 24):
    """Whether the cache has code under a name. If it has none, it is given some."""
    compilations = []
    loader.cached_code(name, lambda: compilations.append(name) or name.encode())
    return not compilations


@posix_only
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_needs_no_locks(folder, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", refuse)
    assert [is_loaded(), is_loaded()] == [False, True]


def test_a_file_under_another_kernels_name_is_not_loaded(folder):
    is_loaded("one")
    (folder / "one").rename(folder / "two")
    assert [is_loaded("two"), is_loaded("two")] == [False, True]


@posix_only
@pytest.mark.parametrize("part", ["root", "folder"])
@pytest.mark.parametrize("opening", ["others", "group", "owner"])
def test_a_folder_that_others_control_is_not_loaded(folder, monkeypatch, part, opening):
    is_loaded()
    path = folder if part == "folder" else folder.parent
    if opening != "owner":
        path.chmod(0o757 if opening == "others" else 0o775)
        monkeypatch.setattr(disk_cache, "_is_own_group", lambda _: False)
    elif os.geteuid() == 0:
        os.chown(path, 12345, -1)
    else:
        other = os.geteuid() + 1
        monkeypatch.setattr(os, "geteuid", lambda: other)
    with pytest.warns(UserWarning, match="Another user owns or can write") as caught:
        assert [is_loaded(), is_loaded()] == [False, False]
    assert len(caught) == 1


@posix_only
def test_a_file_that_others_can_write_is_replaced(folder):
    is_loaded("kernel")
    (folder / "kernel").chmod(0o666)
    assert [is_loaded("kernel"), is_loaded("kernel")] == [False, True]


@posix_only
def test_the_cache_is_private_under_any_umask_and_in_a_sticky_root(folder):
    before = os.umask(0)
    try:
        assert [is_loaded(), is_loaded()] == [False, True]
    finally:
        os.umask(before)
    folder.parent.chmod(0o1777)
    assert is_loaded()


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can make root's files")
def test_any_user_loads_a_cache_that_root_warmed(folder, monkeypatch):
    is_loaded()
    for path in (folder.parent, folder):
        path.chmod(0o555)
    monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert is_loaded()


def stocked(folder, *names):
    disk_cache.make(folder)
    for name in names:
        disk_cache.write(folder / name, name.encode())
    return folder


def aged(folder, days=40):
    for path in (*folder.iterdir(), folder):
        os.utime(path, (time.time() - days * disk_cache.DAY,) * 2)
        if path.is_file() and time.time() - path.stat().st_atime < disk_cache.DAY:
            pytest.skip("the time of a file's last use cannot be set here, as under Wine")
    return folder


def test_only_unused_folders_of_our_own_are_pruned(folder):
    root, name = folder.parent, "kernel_" + "1" * 16
    aged(stocked(folder, name))
    aged(stocked(root / ("b" * 20), name))
    recent = aged(stocked(root / ("c" * 20), name), days=10)
    in_use = aged(stocked(root / ("d" * 20), name, "other_" + "2" * 16))
    assert disk_cache.read(in_use / name)
    misnamed = aged(stocked(root / "results", name))
    foreign = stocked(root / ("e" * 20))
    for each in (name, "notes.txt"):
        (foreign / each).write_text("not machine code")
    aged(foreign)
    kept = {path for each in (folder, recent, in_use, misnamed, foreign) for path in (each, *each.iterdir())}
    is_loaded()
    assert {path for path in root.rglob("*") if "0" * 24 not in path.name} == kept


def test_a_crowded_folder_loses_its_unused_kernels(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "ROOMY_FILES", 2)
    names = [f"kernel_{number:024}" for number in range(3)]
    aged(stocked(folder, *names))
    assert disk_cache.read(folder / names[1])
    disk_cache.prune(folder)
    assert [path.name for path in folder.iterdir()] == [names[1]]
