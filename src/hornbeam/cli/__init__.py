"""The `hornbeam` command. docs/command-line.md describes it."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import duckdb
import typer

from hornbeam.cli.commands import app
from hornbeam.cli.database import summary
from hornbeam.errors import HornbeamError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. A mistake is one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _show_warning
        try:
            return app(arguments, prog_name="hornbeam", standalone_mode=False) or 0
        except typer.TyperException as error:
            return _fail(f"{error.format_message()} See --help.", 2)
        except KeyboardInterrupt:
            return 130
        except (HornbeamError, OSError) as error:
            return _fail(str(error), 1)
        except duckdb.Error as error:
            return _fail(summary(error), 1)
        except MemoryError:
            return _fail("There is not enough memory.", 1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _fail(message: str, status: int) -> int:
    print("Error:", *message.splitlines(), file=sys.stderr)
    return status
