"""The most that a model file may hold. docs/model-files.md states the same numbers."""

MOST_BYTES = 1 << 32
MOST_NESTING = 64  # of UBJSON; the JSON parser stops at 1,024
MOST_TAGGED_VALUES = 1 << 23  # UBJSON values outside typed arrays, which are read one at a time
MOST_FEATURES = (1 << 31) - 2
MOST_DEPTH = 10_000
