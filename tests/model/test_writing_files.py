"""Every file reaches whoever waits for it, keeps its owner and attributes, and is named for what it holds."""

import errno
import os
import subprocess
import sys
import tempfile
import warnings

import pytest

import hornbeam
from hornbeam.errors import HornbeamError
from hornbeam.model.files import destinations, open_atomically, write_atomically

posix = pytest.mark.skipif(os.name != "posix", reason="modes, descriptors' paths, and renaming an open file")
EARLIER = b"the earlier, longer content"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(EARLIER)
    return tmp_path / "file"


@pytest.fixture
def writers(X, y):
    data = hornbeam.DMatrix(X, y)
    booster = hornbeam.train({}, data, 1)
    return {
        "model": booster.save_model,
        "dump": booster.dump_model,
        "matrix": data.save_binary,
        "report": lambda name: hornbeam.report(booster, data).save(name),
    }


def temporary_file(folder):
    """An open, empty file. Windows lets nobody else open one that is to be deleted when it is closed."""
    return tempfile.NamedTemporaryFile(dir=folder, delete=False)


def refusing(number):
    def refuse(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return refuse


@pytest.mark.parametrize("kind", ["model", "dump", "matrix", "report"])
def test_an_open_temporary_file_gets_the_content(kind, writers, path):
    writers[kind](path)
    with temporary_file(path.parent) as file:
        for _ in range(2):  # empty, and then not
            file.truncate(file.tell() // 2)
            writers[kind](file.name)
            file.seek(0)
            assert len(file.read()) == path.stat().st_size


def test_an_empty_file_that_another_process_holds_gets_the_content(tmp_path):
    with temporary_file(tmp_path) as file:
        program = f"from hornbeam.model import files; files.write_atomically({file.name!r}, b'new')"
        subprocess.run([sys.executable, "-c", program], check=True)
        assert file.read() == b"new"


@posix
def test_descriptors_are_written_through(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as nameless:
        write_atomically(f"/dev/fd/{nameless.fileno()}", b"new")
        nameless.seek(0)
        assert nameless.read() == b"new"
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        write_atomically(f"/dev/fd/{writing}", b"new")
        os.close(writing)
        assert pipe.read() == b"new"
    assert not list(tmp_path.iterdir())


def test_hard_links_stay_one_file(path):
    os.link(path, path.with_name("link"))
    write_atomically(path, b"new")
    assert path.with_name("link").read_bytes() == b"new"


@posix
def test_a_reader_keeps_the_earlier_file_whole_and_the_disk_is_flushed(path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_ino))
    with open(path, "rb") as reader:
        write_atomically(path, b"new")
        assert (reader.read(), path.read_bytes()) == (EARLIER, b"new")
    assert flushed == [path.stat().st_ino, path.parent.stat().st_ino]


def test_a_file_that_is_being_read_can_be_saved(path):
    with open(path, "rb"):
        write_atomically(path, b"new")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"new")


def test_the_null_device_takes_the_content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_atomically(os.devnull, b"new")
    assert not list(tmp_path.iterdir())


@posix
def test_the_owner_and_the_mode_stay(path):
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    path.chmod(0o640)
    before = path.stat()
    write_atomically(path, b"new")
    after = path.stat()
    assert (after.st_uid, after.st_gid, after.st_mode) == (before.st_uid, before.st_gid, before.st_mode)


def test_extended_attributes_stay(path):
    try:
        os.setxattr(path, "user.origin", b"kept")
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")
    write_atomically(path, b"new")
    assert os.getxattr(path, "user.origin") == b"kept"


@pytest.mark.parametrize(
    ("step", "number"),
    [("_copy_metadata", errno.EPERM), ("_replace", errno.EBUSY), ("_replace", errno.EACCES)],
    ids=["another's file", "a mount point", "a handle on Windows"],
)
def test_where_a_rename_cannot_be_had_the_file_is_overwritten(step, number, path, monkeypatch):
    monkeypatch.setattr(destinations, step, refusing(number))
    write_atomically(path, b"new")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"new")


@posix
def test_a_writable_file_in_a_read_only_folder(path, monkeypatch):
    real_open = os.open

    def open_existing(name, *arguments):  # the superuser ignores the folder's mode
        return real_open(name, *arguments) if os.path.exists(name) else refusing(errno.EACCES)()

    monkeypatch.setattr(os, "open", open_existing)
    path.parent.chmod(0o555)
    try:
        write_atomically(path, b"new")
    finally:
        path.parent.chmod(0o755)
    assert path.read_bytes() == b"new"


def test_overwriting_starts_only_when_it_can_finish(path, monkeypatch):
    os.link(path, path.with_name("link"))
    with pytest.raises(KeyboardInterrupt), open_atomically(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    monkeypatch.setattr(os, "posix_fallocate", refusing(errno.ENOSPC), raising=False)
    with pytest.raises(HornbeamError, match="No space"):
        write_atomically(path, 2 * EARLIER)
    assert path.read_bytes() == EARLIER


@pytest.mark.parametrize(
    ("kind", "misleading", "fitting"),
    [
        (
            "model",
            ["m.onnx", "m.ubj.gz", "m.json.zst", "m.PKL", "m.txt"],
            ["m.JSON", "m.model", "m", "m.0.3"],
        ),
        ("dump", ["d.json", "d.txt.gz"], ["d.txt", "d.dump"]),
        ("matrix", ["d.csv", "d.parquet"], ["d.buffer", "d.npz"]),
        ("report", ["r.pdf"], ["r.html"]),
    ],
)
def test_a_name_that_promises_another_format_warns(kind, misleading, fitting, writers, tmp_path):
    for name in misleading:
        with pytest.warns(UserWarning, match="although its name ends in"):
            writers[kind](tmp_path / name)
    with warnings.catch_warnings(action="error"):
        for name in fitting:
            writers[kind](tmp_path / name)
