"""Train the same jobs on two systems, each from its installed wheel, and compare the bytes.

`record` stores each job's data and the digests of its results. `compare` trains on that stored data, since
the `exp` and `sin` that make it round differently on each system. Both fail if any kernel was not shipped.
"""

import argparse
import hashlib
import json
import platform
import sys
import warnings
from pathlib import Path

import numpy as np

import hornbeam as xgb
from hornbeam.runtime.compiler import loader, shipped
from tests.fuzz import promises
from tests.fuzz.cases import forbid_compiling
from tests.fuzz.chosen import CHOSEN
from tests.fuzz.jobs import Job
from tests.fuzz.recipes import random_recipe

RECIPES = CHOSEN | {str(seed): random_recipe(seed) for seed in range(20)}
# These are slow under emulation, and add no result.
LEFT_OUT = (promises.xgboost_agrees_or_refuses, promises.a_compatible_model_is_never_refused)


def digest(*parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()


def arrays_of(job):
    return {"cells": job.cells, "fresh_cells": job.fresh_cells} | job.fields


def stored_job(name, folder):
    job = Job(RECIPES[name])
    with np.load(folder / f"{name}.npz") as stored:
        job.fields = dict(stored)
    job.cells = job.fields.pop("cells")
    job.fresh_cells = job.fields.pop("fresh_cells")
    return job


def results_of(job):
    """A digest of the data and of each thing that is made from it. The job must also keep its promises."""
    model, history = job.train()
    results = {
        "data": digest(*(array.tobytes() for array in arrays_of(job).values())),
        "model": digest(model.save_raw("ubj"), model.save_raw("json")),
        "scores": digest(json.dumps(history).encode()),
    }
    predictions = []
    for promise in promises.PROMISES:
        if promise not in LEFT_OUT:
            predictions += promise(job, model, history) or ()
    results["predictions"] = digest(*(array.tobytes() for array in predictions))
    if job.recipe is CHOSEN["defaults"]:
        automatic = xgb.XGBRegressor(n_estimators="auto").fit(job.cells, job.fields["label"])
        results["automatic model"] = digest(automatic.get_booster().save_raw())
    return results


def record(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        print(f"job:{name}", flush=True)
        np.savez(folder / f"{name}.npz", **arrays_of(Job(RECIPES[name])))
        results = results_of(stored_job(name, folder))
        (folder / f"{name}.json").write_text(json.dumps(results), encoding="utf-8")


def differences(folder, names):
    """A line for each job whose results are not the recorded ones."""
    lines = []
    for name in names:
        print(f"job:{name}", flush=True)
        recorded = json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
        results = results_of(stored_job(name, folder))
        differing = [part for part in recorded if results[part] != recorded[part]]
        if differing:
            lines.append(f"job:{name} differs in its {', '.join(differing)}.")
    return lines


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.platforms.same_bytes", description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=RECIPES, default=list(RECIPES), metavar="NAME")
    options = parser.parse_args()

    kernels = shipped.archive()
    if kernels is None:
        sys.exit(f"{Path(xgb.__file__).parent} has no kernels for this system. Install a built wheel.")
    forbid_compiling()
    problems = []
    with warnings.catch_warnings(action="ignore"):
        if options.action == "record":
            record(options.folder, options.jobs)
        else:
            problems += differences(options.folder, options.jobs)
    if "numba" in sys.modules:
        problems.append("Numba was imported.")
    if problems:
        sys.exit("\n".join(problems))
    outcome = "are recorded" if options.action == "record" else "give the recorded bytes"
    print(
        f"{len(options.jobs)} jobs {outcome} on {platform.system()} {platform.machine()}, "
        f"with {len(loader.loaded_kernels())} kernels shipped for {kernels.comment.decode()}."
    )


if __name__ == "__main__":
    main()
