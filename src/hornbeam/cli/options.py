"""Options that several commands share, those of the training parameters, and their TOML file."""

import codecs
import inspect
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, make_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from hornbeam.errors import HornbeamError, suggestion
from hornbeam.params import DECLARATIONS, FIELD_OF
from hornbeam.runtime.memory import available_memory

MOST_BATCH_CELLS = 2**21
BYTES_A_BATCH_CELL = 64  # its text, its number, and their copies
OTHER_NAMES = FIELD_OF | {"rounds": "n_estimators", "num_boost_round": "n_estimators"}


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?([KMGT])I?B?", str(text).upper())):
        raise typer.BadParameter(f"{text!r} is not a size such as 500MB or 4GB.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2]))


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise typer.BadParameter(f"{name!r} is not an encoding, such as cp1252 or utf-16.") from None
    return codecs.lookup(name).name


def _rounds(text: Any) -> int | None:
    if text != "auto" and not str(text).isdecimal():
        raise typer.BadParameter(f"{text!r} is neither auto nor a whole number.")
    return None if text == "auto" else int(text)


def _read_config(context: typer.Context, path: Path | None) -> None:
    """Make the file's values the defaults of the options that its keys name."""
    if path is None:
        return
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise HornbeamError(f"{path} cannot be read as TOML: {error}") from error
    options = {each.name: each for each in context.command.params if each.name and each.name != "config"}
    context.default_map = {}
    for key, value in document.items():
        name = OTHER_NAMES.get(spelt := key.replace("-", "_"), spelt)
        if name not in options:
            raise HornbeamError(f"{path} has the unknown key {key!r}.{suggestion(name, options)}")
        if name in context.default_map:
            raise HornbeamError(f"{path} sets {name} twice.")
        if options[name].multiple:
            context.default_map[name] = list(map(str, value if isinstance(value, list) else [value]))
        else:
            context.default_map[name] = ",".join(map(str, value)) if name == "updater" else str(value)


def column(text: str, *flags: str) -> Any:
    return Option(*flags, metavar="COLUMN", help=text)


Config = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        is_eager=True,
        callback=_read_config,
        help="A TOML file whose keys are options. Those on the command line overrule it.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object in place of the text.")]


@dataclass(frozen=True)
class Roles:
    """The columns that are not features."""

    target: Annotated[str | None, column("What to predict. A LIBSVM file needs none.")] = None
    weight: Annotated[str | None, column("Each row's weight.")] = None
    query: Annotated[str | None, column("The query within which each row is ranked.")] = None

    def by_field(self) -> dict[str, str]:
        """Those that are given, under the names of DMatrix's arguments."""
        columns = {"label": self.target, "weight": self.weight, "qid": self.query}
        return {name: column for name, column in columns.items() if column is not None}


@dataclass(frozen=True)
class Features:
    ignore: Annotated[list[str] | None, column("Leave this column out. May repeat.")] = None
    categorical: Annotated[list[str] | None, column("Read this column as categories. May repeat.")] = None


@dataclass(frozen=True)
class Reading:
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")] = None
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, Option(help="The order within dates.")] = None
    separator: Annotated[str | None, Option(metavar="TEXT", help="What separates the fields.")] = None
    skip: Annotated[int | None, Option(min=0, metavar="LINES", help="The lines above the header.")] = None
    encoding: Annotated[str, Option(parser=_encoding, metavar="NAME", help="That of a text file.")] = "utf-8"
    memory: Annotated[
        int | None,
        Option(
            parser=_size, metavar="SIZE", help="Keep data on disk if it needs more; by default, what is free."
        ),
    ] = None
    nthread: Annotated[
        int | None, Option("--nthread", "--n-jobs", metavar="N", help=DECLARATIONS["nthread"].doc)
    ] = None

    @property
    def memory_bytes(self) -> int:
        return available_memory() if self.memory is None else self.memory

    @property
    def batch_cells(self) -> int:
        return min(self.memory_bytes // BYTES_A_BATCH_CELL, MOST_BATCH_CELLS)


@dataclass(frozen=True)
class Training:
    task: Annotated[
        Literal["classification", "regression", "ranking"] | None, Option(help="Inferred by default.")
    ] = None
    n_estimators: Annotated[
        int | None,
        Option(
            "--n-estimators",
            "--rounds",
            parser=_rounds,
            metavar="N",
            help="Train N rounds with XGBoost's defaults. By default, auto: the settings are chosen.",
        ),
    ] = None
    early_stopping_rounds: Annotated[
        int | None, Option(min=1, metavar="N", help="Stop after N rounds without a better held-out score.")
    ] = None


def _parameter(name: str) -> tuple[str, Any, Any]:
    declaration = DECLARATIONS[name]
    flags = [f"--{each.replace('_', '-')}" for each in (name, declaration.alias) if each]
    option = Option(*flags, metavar="VALUE", help=declaration.doc.replace("`", ""))
    text: Any = list[str] if name == "eval_metric" else str
    return name, Annotated[text | None, option], field(default=None)


# Values stay text, which the declarations read and check.
Parameters: Any = make_dataclass(
    "Parameters", [_parameter(name) for name in DECLARATIONS if name != "nthread"]
)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of an argument that is a dataclass as an option of its own."""
    arguments = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in arguments.items() if is_dataclass(each.annotation)
    }
    spread = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, argument in arguments.items()
        for each in (inspect.signature(groups[name]).parameters.values() if name in groups else [argument])
    ]

    @wraps(command)
    def run(**given: Any) -> None:
        gathered = {
            name: group(**{each.name: given.pop(each.name) for each in fields(group)})
            for name, group in groups.items()
        }
        command(**given, **gathered)

    run.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in spread}
    return run
