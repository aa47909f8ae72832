"""The most that a model file may hold, which training cannot pass. docs/model-files.md says the same."""

MAX_NESTING = 64  # of UBJSON; the JSON parser stops at 1,024
MAX_FEATURES = (1 << 31) - 1
