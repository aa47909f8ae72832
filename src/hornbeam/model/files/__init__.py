"""Model files: XGBoost's JSON and UBJSON. docs/model-files.md describes them."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import numpy as np

from hornbeam.errors import HornbeamError
from hornbeam.model.features import PathLike
from hornbeam.model.files import json_text, reading, ubjson_in, ubjson_out, writing
from hornbeam.model.files.limits import MOST_BYTES
from hornbeam.model.model import Model
from hornbeam.runtime.libraries import orjson

__all__ = ["load", "open_atomically", "save", "to_bytes", "write_atomically", "xgboost_obstacle"]

ENCODERS = {"json": json_text.encode, "ubj": ubjson_out.encode}
JSON_START = re.compile(rb'\s*\{\s*("|\}|$)')
UBJSON_START = re.compile(rb"\{[iUIlL]")


def to_bytes(model: Model, format: str = "ubj") -> bytes:
    if format not in ENCODERS:
        raise HornbeamError(f"The format of a model must be 'json' or 'ubj', not {format!r}.")
    try:
        data = ENCODERS[format](writing.document(model))
    except (UnicodeEncodeError, orjson.JSONEncodeError) as error:
        raise HornbeamError(
            f"The model cannot be saved: a name, label or attribute is unfit ({error})."
        ) from None
    _check_size(len(data))
    return data


def save(model: Model, path: PathLike) -> None:
    """Write JSON if the name ends in .json, and otherwise UBJSON."""
    write_atomically(path, to_bytes(model, "json" if os.fspath(path).lower().endswith(".json") else "ubj"))


def xgboost_obstacle(model: Model) -> str | None:
    """Why XGBoost would misread the model, as a clause, or None. It refuses the files of such a model."""
    return writing.contents(model).obstacle


def load(source: PathLike | bytes | bytearray | memoryview) -> Model:
    """Read and check a file, or its bytes. The content tells the format."""
    if isinstance(source, bytes | bytearray | memoryview):
        _check_size(len(source))
        data = bytes(source)
    else:
        data = _read(os.path.expanduser(source))
    if not data:
        raise HornbeamError("The model file is empty.")
    if not (is_json := JSON_START.match(data)) and not UBJSON_START.match(data):
        raise HornbeamError(
            "The model file is neither JSON nor UBJSON. If it is a pickle, or in XGBoost's old binary "
            "format, load it with the release that wrote it and call save_model('model.json')."
        )
    with np.errstate(all="ignore"):  # what overflows is refused by name
        return reading.read_model(json_text.decode(data) if is_json else ubjson_in.decode(data))


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise HornbeamError(f"The model file has {size:,} bytes, more than the limit of {MOST_BYTES:,}.")


def _read(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise HornbeamError(f"The model cannot be loaded: {path} is not a regular file.")
        _check_size(status.st_size)
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        raise HornbeamError(f"The model cannot be loaded from {path}: {error.strerror}.") from error


def write_atomically(path: PathLike, data: bytes) -> None:
    with open_atomically(path) as file:
        file.write(data)


@contextmanager
def open_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Whatever stops this process, `path` holds either what it held or all that the block writes."""
    target, mode = os.path.expanduser(path), None
    try:
        with suppress(FileNotFoundError):
            mode = os.stat(target).st_mode
        if mode is None or stat.S_ISREG(mode):
            with _replacing(os.path.realpath(target) if os.path.islink(target) else target, mode) as file:
                yield file
        else:  # a pipe or a device must not be replaced
            with open(target, "wb") as file:
                yield file
    except OSError as error:
        raise HornbeamError(f"{target} cannot be written: {error.strerror}.") from error


@contextmanager
def _replacing(target: str, mode: int | None) -> Iterator[BinaryIO]:
    if mode is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = os.path.join(os.path.dirname(target), f".hornbeam-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                os.chmod(draft, stat.S_IMODE(mode))
            yield file
        os.replace(draft, target)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft)
        raise
