"""The `hornbeam` command. docs/command-line.md describes it."""

import sys
from collections.abc import Sequence

from hornbeam.errors import HornbeamError
from hornbeam.system.extras import MissingLibrary, needing


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. A mistake is one line on standard error."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with needing("hornbeam[cli]", "The command line"):
            from hornbeam.cli.application import run
    except MissingLibrary as missing:
        return _run_without_the_extra(arguments, missing)
    return run(arguments)


def _run_without_the_extra(arguments: Sequence[str], missing: MissingLibrary) -> int:
    """Run `warmup`, which reads no table. Anything else fails, and says what to install."""
    try:
        if not arguments or arguments[0] != "warmup" or any(each.startswith("-") for each in arguments):
            raise missing
        from hornbeam.warmup.running import warm_up

        warm_up(arguments[1:])
    except (HornbeamError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0
