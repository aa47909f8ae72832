"""Libraries that only files and pages need. Each is imported when first used, so training needs none."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["orjson", "xxhash", "zstandard"]


class _Deferred:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import orjson
    import xxhash
    import zstandard
else:
    orjson, xxhash, zstandard = map(_Deferred, __all__)
