"""Pooling rows into groups, so that a summary gives no row away, and naming those groups."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

import numpy as np

from hornbeam.data.schema import TIMES, Schema
from hornbeam.runtime import Array

LONGEST_TIME = 2.5e11  # seconds, which reach the year 9892


def pool_starts(counts: Array, min_rows: int) -> Array:
    """Where runs of neighbours start, each run having `min_rows` rows unless all together have fewer."""
    starts = []
    held = min_rows
    for position, count in enumerate(counts.tolist()):
        if count and held >= min_rows:
            starts.append(position)
            held = 0
        held += count
    return np.array(starts[:-1] if held < min_rows and len(starts) > 1 else starts, np.intp)


def value_texts(schema: Schema, feature: int, values: Array) -> list[str]:
    """A feature's values as the briefest texts that tell them apart."""
    distinct = len(np.unique(values))
    for texts in _spellings(schema.meaning(feature), values):
        if len(set(texts)) == distinct:
            break
    return texts


def _spellings(meaning: str, values: Array) -> Iterator[list[str]]:
    """Ways to write the values, from coarse to exact."""
    if meaning in TIMES and (np.abs(values) < LONGEST_TIME).all():
        if meaning == "datetime":
            moments = (values * 1000).round().astype("datetime64[ms]")
            for unit in ("D", "m", "s", "ms"):
                yield [str(moment).replace("T", " ") for moment in moments.astype(f"datetime64[{unit}]")]
        else:
            for decimals in (0, 6):
                yield [str(timedelta(seconds=round(value, decimals))) for value in values.tolist()]
    for digits in range(3, 18):
        # Digits before the point are kept, so that a whole number is never shown as another.
        kept = [max(digits, len(f"{abs(value):.0f}") if abs(value) < 1e15 else 0) for value in values]
        yield [f"{value:.{each}g}" for value, each in zip(values.tolist(), kept, strict=True)]


def levels_text(schema: Schema, feature: int, codes: Sequence[float], counts: Array, min_rows: int) -> str:
    """The name of a group of levels, after its commonest. One too rare to be shown alone is not named."""
    commonest = int(counts.argmax())
    if counts[commonest] < min_rows:
        return "rare levels"
    code = codes[commonest]
    levels = schema.levels.get(feature, ())
    name = str(levels[int(code)]) if 0 <= code < len(levels) else f"{code:.0f}"
    return name if len(codes) == 1 else f"{name} +{len(codes) - 1}"
