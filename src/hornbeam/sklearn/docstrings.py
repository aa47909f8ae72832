"""The estimators' docstrings, completed from their parents' and from the parameters' declarations."""

import inspect
import re
import textwrap

from hornbeam.params import DECLARATIONS, FIELD_OF
from hornbeam.params.declarations import Declaration

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\w+) : (.*?)(?:, default=.*)?((?:\n .*)+)", re.MULTILINE)  # name, type and text
_LINK = re.compile(r"\[(.*?)\]\(.*?\)")
_KWARGS = "**kwargs\n    Any of the other parameters below, or an alias such as `eta`."


def full_docstring(estimator: type, parameters: dict[str, inspect.Parameter]) -> str:
    """The class's own docstring, with an entry for every parameter and fitted attribute."""
    entries = _DECLARED | _inherited_entries(estimator, "Parameters")
    named = [_entry(name, *entries[name], each.default) for name, each in parameters.items()]
    others = [
        _entry(name, *entries[name], declaration.default)
        for name, declaration in DECLARATIONS.items()
        if name not in parameters and declaration.alias not in parameters
    ]
    fitted = _inherited_entries(estimator, "Attributes")
    attributes = [f"{name} : {kind}{text}" for name, (kind, text) in fitted.items()]
    summary, own = _split(estimator)
    sections = {"Parameters": [*named, _KWARGS], "Other Parameters": others, "Attributes": attributes}
    sections |= {title: [body.rstrip()] for title, body in own.items() if title not in sections}
    return summary.rstrip() + "".join(
        "\n".join([f"\n\n{title}", "-" * len(title), *body]) for title, body in sections.items()
    )


def _split(cls: type) -> tuple[str, dict[str, str]]:
    """The text that opens a class's NumPy-style docstring, and its sections by title."""
    summary, *rest = _HEADING.split(inspect.cleandoc(cls.__doc__ or ""))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def _inherited_entries(estimator: type, title: str) -> dict[str, tuple[str, str]]:
    """The type and text of each name in one section, from the nearest class that describes it."""
    bodies = [_split(parent)[1].get(title, "") for parent in reversed(estimator.__mro__)]
    return {name: (kind, text) for body in bodies for name, kind, text in _ENTRY.findall(body)}


def _entry(name: str, kind: str, text: str, default: object) -> str:
    """A parameter's entry. Where its default is None, that stands for the default of `train`."""
    native = DECLARATIONS[FIELD_OF[name]].default if name in FIELD_OF else None
    meaning = f" (means {native!r})" if default is None and native not in (None, ()) else ""
    return f"{name} : {kind}, default={default!r}{meaning}{text}"


def _declared(declaration: Declaration) -> tuple[str, str]:
    """The type and indented text of a training parameter."""
    lines = textwrap.wrap(_LINK.sub(r"\1 in the manual", declaration.doc), 100, break_on_hyphens=False)
    return str(declaration.kind), "".join(f"\n    {line}" for line in lines)


_DECLARED = {name: _declared(DECLARATIONS[field]) for name, field in FIELD_OF.items()}
