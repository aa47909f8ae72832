"""The calls to Windows for which Python has no function. On other systems this module is empty."""

import sys

if sys.platform == "win32":
    import ctypes
    import os
    from contextlib import suppress
    from ctypes import wintypes

    # Nothing is inherited from the parent. The system, administrators and the owner have all rights to the
    # folder and to what is made in it.
    PRIVATE_ACCESS_LIST = "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;OW)"
    MAX_DESCRIPTOR_BYTES = 2**17  # an access list has at most 2**16
    SDDL_REVISION_1 = 1
    DACL_SECURITY_INFORMATION = 4
    ERROR_INVALID_FUNCTION = 1
    ERROR_NOT_SUPPORTED = 50

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)

    class _SecurityAttributes(ctypes.Structure):
        _fields_ = (("size", wintypes.DWORD), ("descriptor", wintypes.LPVOID), ("inherit", wintypes.BOOL))

    def _check(succeeded: int) -> None:
        if not succeeded:
            raise ctypes.WinError(ctypes.get_last_error())

    def make_private_folder(path: str) -> None:
        """Make a folder that only its owner and administrators can read."""
        descriptor = wintypes.LPVOID()
        parse = _advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
        _check(parse(PRIVATE_ACCESS_LIST, SDDL_REVISION_1, ctypes.byref(descriptor), None))
        try:
            attributes = _SecurityAttributes(size=ctypes.sizeof(_SecurityAttributes), descriptor=descriptor)
            _check(_kernel32.CreateDirectoryW(path, ctypes.byref(attributes)))
        finally:
            _kernel32.LocalFree(descriptor)

    def copy_access_list(source: str, target: str) -> None:
        """Give `target` the access control list of `source`, if their file system has such lists."""
        descriptor = ctypes.create_string_buffer(MAX_DESCRIPTOR_BYTES)
        size = ctypes.byref(wintypes.DWORD())
        read = _advapi32.GetFileSecurityW
        try:
            _check(read(source, DACL_SECURITY_INFORMATION, descriptor, len(descriptor), size))
            _check(_advapi32.SetFileSecurityW(target, DACL_SECURITY_INFORMATION, descriptor))
        except OSError as error:
            if error.winerror not in (ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED):
                raise

    def replace_file(draft: str, target: str) -> None:
        """Like `os.replace`, but the target keeps its access control list, attributes and named streams."""
        backup = f"{draft}.old"  # without one, a failure may leave no target at all
        try:
            _check(_kernel32.ReplaceFileW(target, draft, backup, 0, None, None))
        finally:
            with suppress(OSError):
                if os.path.exists(target):
                    os.unlink(backup)
                else:
                    os.rename(backup, target)
