"""Modules that are imported when first used."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from hornbeam.runtime.interrupts import uninterrupted


def import_whole(name: str) -> ModuleType:
    """Import a module, and only then act on Ctrl-C: a half-imported library stays broken for good."""
    if name in sys.modules:
        return import_module(name)
    with uninterrupted():
        return import_module(name)


class LazyModule(ModuleType):
    """A stand-in that imports the module of its name when one of its attributes is read."""

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # tools that inspect every object should not set off the import
            raise AttributeError(attribute)
        return getattr(import_whole(self.__name__), attribute)


def import_on_first_use(name: str) -> ModuleType:
    return LazyModule(name)
