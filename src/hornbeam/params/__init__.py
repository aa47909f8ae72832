"""Training parameters: their declarations, and reading them from what users write."""

from hornbeam.params.declarations import Params

__all__ = ["Params"]
