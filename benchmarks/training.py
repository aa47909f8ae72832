"""Time training beside the peers, in turns, and print a Markdown table for each suite."""

import gc
import sys
import time
import warnings
from collections import defaultdict
from statistics import geometric_mean, mean, median

from benchmarks.losses import held_out_loss
from benchmarks.peers import TRAINERS

SETTLE_SECONDS = 0.05  # OpenMP's threads keep spinning after a fit
MOST_SPLITS = 15
WORST_LOSS = 1.1  # times XGBoost's: a peer with more has not done the same job


def _trial(fit):
    gc.collect()
    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()
    predict = fit()
    return time.perf_counter() - start, predict


def measure(make_job, libraries, threads, seconds):
    """Each library's median time and mean test loss, over as many splits as fit in `seconds`."""
    times, losses, started = defaultdict(list), defaultdict(list), None
    for seed in range(MOST_SPLITS):
        job = make_job(seed)
        if seed == 0:
            TRAINERS["hornbeam"](job, threads)()  # compiles what this job needs
            started = time.perf_counter()
        for library in libraries:
            try:
                if fit := TRAINERS[library](job, threads):
                    elapsed, predict = _trial(fit)
                    losses[library].append(held_out_loss(job, predict()))
                    times[library].append(elapsed)
            except Exception as refusal:
                if library == "hornbeam":
                    raise
                print(f"{library} fails on this job: {refusal}", file=sys.stderr)
        if time.perf_counter() - started > seconds:
            break
    return {
        library: (median(times[library]), mean(losses[library]), len(times[library])) for library in times
    }


def report(title, workloads, libraries, threads, seconds):
    warnings.simplefilter("ignore")
    print(f"\n### {title}, {threads} thread{'s' * (threads > 1)}\n")
    print("| Workload | Splits | Seconds | x XGBoost | x fastest peer | Test loss | Against XGBoost's |")
    print("| --- | ---: | ---: | ---: | --- | ---: | ---: |")
    ratios = []
    for name, make_job in workloads.items():
        results = measure(make_job, libraries, threads, seconds)
        print(
            name,
            {library: f"{t:.3f} s, {loss:.5g}" for library, (t, loss, _) in results.items()},
            file=sys.stderr,
        )
        own_time, own_loss, splits = results.pop("hornbeam")
        fair = {
            peer: result
            for peer, result in results.items()
            if result[1] <= WORST_LOSS * results["xgboost"][1]
        }
        fastest = min(fair, key=fair.get)
        ratios.append((results["xgboost"][0] / own_time, results[fastest][0] / own_time))
        speed = f"{own_time:.3f} | {ratios[-1][0]:.1f} | {ratios[-1][1]:.1f} ({fastest})"
        print(
            f"| {name} | {splits} | {speed} | {own_loss:.4g} | {own_loss / results['xgboost'][1] - 1:+.2%} |",
            flush=True,
        )
    means = " | ".join(f"{geometric_mean(column):.1f}" for column in zip(*ratios, strict=True))
    print(f"| Geometric mean | | | {means} | | |")
