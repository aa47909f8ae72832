"""Modules that are imported when first used."""

from types import ModuleType
from typing import Any

from hornbeam.system.interrupts import import_whole


class LazyModule(ModuleType):
    """A stand-in that imports the module of its name when one of its attributes is read."""

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # tools that inspect every object should not set off the import
            raise AttributeError(attribute)
        return getattr(import_whole(self.__name__), attribute)


def import_on_first_use(name: str) -> ModuleType:
    """The module of this name, imported when one of its attributes is first read."""
    return LazyModule(name)
