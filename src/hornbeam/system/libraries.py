"""Libraries that only files and pages need. Each is imported when first used, so training needs none."""

from typing import TYPE_CHECKING

from hornbeam.system.lazy import import_on_first_use

__all__ = ["orjson", "xxhash", "zstandard"]

if TYPE_CHECKING:
    import orjson
    import xxhash
    import zstandard
else:
    orjson, xxhash, zstandard = map(import_on_first_use, __all__)
