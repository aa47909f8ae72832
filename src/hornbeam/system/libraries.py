"""Libraries that only files and pages need. Each is imported when first used, so training needs none."""

import sys
from typing import TYPE_CHECKING

from hornbeam.system.lazy import import_on_first_use

__all__ = ["orjson", "xxhash", "zstd"]

if TYPE_CHECKING:
    import orjson
    import xxhash
else:
    orjson, xxhash = import_on_first_use("orjson"), import_on_first_use("xxhash")

zstd = import_on_first_use("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
