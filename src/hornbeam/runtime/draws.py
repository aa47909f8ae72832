"""Random numbers as a hash of where they are used, so that no draw depends on threads or on earlier draws."""

import hashlib
from typing import Any

from hornbeam.runtime import compiled

GOLDEN = 0x9E3779B97F4A7C15 - 2**64
MIX_FIRST, MIX_SECOND = 0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64


def stream(seed: int, purpose: str) -> int:
    """The key of one kind of draw."""
    return int.from_bytes(hashlib.sha256(f"{purpose} {seed}".encode()).digest()[:8], "little", signed=True)


@compiled
def substream(key: Any, index: Any) -> Any:
    """A new key from a key and an index, by SplitMix64. Outside kernels, pass int64 arrays."""
    bits = key + (index + 1) * GOLDEN
    bits = (bits ^ ((bits >> 30) & (2**34 - 1))) * MIX_FIRST
    bits = (bits ^ ((bits >> 27) & (2**37 - 1))) * MIX_SECOND
    return bits ^ ((bits >> 31) & (2**33 - 1))


@compiled
def uniform(key: Any, index: Any) -> Any:
    """A draw from [0, 1)."""
    return ((substream(key, index) >> 11) & (2**53 - 1)) * 2.0**-53
