"""Why a model predicted what it did. Nothing here trains."""
