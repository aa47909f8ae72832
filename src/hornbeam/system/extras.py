"""Importing the libraries that the base install leaves out, or saying how to get them."""

from collections.abc import Iterator
from contextlib import contextmanager

from hornbeam.errors import HornbeamError
from hornbeam.system.interrupts import importing


class MissingLibrary(ModuleNotFoundError, HornbeamError):
    """A feature needs a library that is not installed. The message is one line, which ends in the command."""


@contextmanager
def needing(requirement: str, feature: str) -> Iterator[None]:
    """Surrounds the imports of a feature. `requirement` is what pip must install, such as hornbeam[plot]."""
    try:
        with importing():
            yield
    except ModuleNotFoundError as error:
        library = (error.name or "hornbeam").partition(".")[0]
        if library == "hornbeam":  # installing would not help
            raise
        raise MissingLibrary(
            f'{feature} needs {library}. Install it with: pip install "{requirement}"', name=library
        ) from None
