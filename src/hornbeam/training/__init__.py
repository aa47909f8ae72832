"""`train` and `cv`."""

from hornbeam.training.cross_validation import CVPack, cv
from hornbeam.training.loop import train

__all__ = ["CVPack", "cv", "train"]
