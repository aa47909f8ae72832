"""The `hornbeam` command. docs/command-line.md describes it."""

import sys
from collections.abc import Sequence

from hornbeam.system.extras import MissingLibrary, needing


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. A mistake is one line on standard error."""
    try:
        with needing("hornbeam[cli]", "The command line"):
            from hornbeam.cli.application import run
    except MissingLibrary as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return run(sys.argv[1:] if arguments is None else arguments)
