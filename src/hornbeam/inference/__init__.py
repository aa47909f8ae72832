"""Margins and leaves of a model. Nothing here trains."""
