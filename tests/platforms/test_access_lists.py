"""Who may read what Hornbeam writes on Windows, where access lists take the place of modes.

Wine keeps no list, only the mode that it implies. So it shows whether everybody may read a folder, but not
what a file inherits from one. The checks of that wait for Windows itself.
"""

import ctypes
import os
import re
import sys

import pytest

import hornbeam as xgb
from hornbeam.model.files import open_atomically
from hornbeam.system import folders
from tests.support.batching import Batches

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="access lists are Windows's")

IS_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")
DACL_SECURITY_INFORMATION = 4
SDDL_REVISION_1 = 1
# Everyone, users, signed-in users, interactive users and guests, as the language of descriptors names them.
OTHER_USERS = {"WD", "BU", "AU", "IU", "BG"}


def trustees(path):
    """Those to whom a path's access list grants anything."""
    advapi32 = ctypes.windll.advapi32
    descriptor = ctypes.create_string_buffer(4096)
    size = ctypes.c_uint32()
    assert advapi32.GetFileSecurityW(
        str(path), DACL_SECURITY_INFORMATION, descriptor, len(descriptor), ctypes.byref(size)
    )
    text = ctypes.c_wchar_p()
    assert advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW(
        descriptor, SDDL_REVISION_1, DACL_SECURITY_INFORMATION, ctypes.byref(text), None
    )
    granted = set(re.findall(r"\(A;[^)]*;([^;)]+)\)", text.value))
    assert granted, text.value  # with no list at all, everybody has every right
    return granted


def set_access_list(path, text):
    advapi32 = ctypes.windll.advapi32
    descriptor = ctypes.c_void_p()
    assert advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW(
        text, SDDL_REVISION_1, ctypes.byref(descriptor), None
    )
    assert advapi32.SetFileSecurityW(str(path), DACL_SECURITY_INFORMATION, descriptor)


@pytest.fixture
def public(tmp_path, monkeypatch):
    """A folder that everybody may read, under a Python whose `mkdir` ignores the mode, as 3.11.9 does."""
    mkdir = os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777: mkdir(path))
    set_access_list(tmp_path, "D:P(A;OICI;FA;;;WD)")
    (tmp_path / "ordinary").mkdir(mode=0o700)
    assert "WD" in trustees(tmp_path / "ordinary")
    return tmp_path


@pytest.fixture
def page(public, X, y):
    matrix = xgb.ExtMemQuantileDMatrix(Batches([0, len(y)], {"data": X, "label": y}, public))
    [path] = public.glob("*/*.page")
    yield path
    del matrix


def test_other_users_cannot_open_the_folder_of_the_pages(page):
    assert not trustees(page.parent) & OTHER_USERS


@pytest.mark.skipif(IS_WINE, reason="Wine does not pass a folder's list on to its files")
def test_other_users_cannot_open_a_page_by_its_name(page):
    assert not trustees(page) & OTHER_USERS


def test_other_users_cannot_open_the_scratch_folder_of_a_command(public, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(public))
    with folders.temporary_private("hornbeam-") as scratch:
        assert os.path.dirname(scratch) == str(public)
        assert not trustees(scratch) & OTHER_USERS
    assert not os.path.exists(scratch)


def test_a_private_file_stays_private_while_it_is_saved_and_afterwards(public):
    path = public / "model.json"
    path.write_bytes(b"earlier")
    set_access_list(path, "D:P(A;;FA;;;OW)(A;;FA;;;BA)")
    with open_atomically(path) as file:
        [draft] = public.glob(".hornbeam-*")
        assert not trustees(draft) & OTHER_USERS
        file.write(b"new")
    assert path.read_bytes() == b"new"
    assert not trustees(path) & OTHER_USERS
