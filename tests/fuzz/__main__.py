"""Run cases, going on after a failure. `make fuzz` starts this, as do the tests that need another process."""

import argparse
import faulthandler
import json
import sys
import traceback
from pathlib import Path

from tests.fuzz import cases, cross_compiling
from tests.fuzz.tracing import Tracer

SECONDS_OF_A_HANG = 900


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("cases", nargs="+", help="such as job:17, job:0-50, job:exact or bad-input:5")
    parser.add_argument("--digests", type=Path, help="write a digest of each case's results to this file")
    parser.add_argument("--trace", action="store_true", help="fail unless every compiled function runs")
    parser.add_argument("--cross-compile", action="store_true", help="then compile for other systems too")
    parser.add_argument("--shipped", action="store_true", help="fail on any kernel that a wheel lacks")
    options = parser.parse_args()

    faulthandler.enable()
    if options.shipped:
        cases.forbid_compiling()
    tracer = Tracer() if options.trace else None
    digests, problems = run_all(cases.expanded(*options.cases))
    if options.digests:
        options.digests.write_text(json.dumps(digests))
    if tracer:
        problems += tracer.problems()
    if options.cross_compile:
        problems += cross_compiling.problems()
    print()
    print("\n".join(problems) or f"All {len(digests)} cases passed.")
    return 1 if problems else 0


def run_all(names):
    digests = {}
    problems = []
    for case in names:
        # After a crash or a hang, this is the last line before the traceback.
        print(f"make fuzz CASES={case}".ljust(50), end="\r" if sys.stdout.isatty() else "\n", flush=True)
        faulthandler.dump_traceback_later(SECONDS_OF_A_HANG, exit=True)
        try:
            digests[case] = cases.run(case)
        except Exception as error:
            traceback.print_exc()
            problems.append(f"{case} failed: {error!r:.200}")
    faulthandler.cancel_dump_traceback_later()
    return digests, problems


sys.exit(main())
