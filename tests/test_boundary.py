"""Kernels trust their input, so nothing that a user can give may take one out of bounds."""

from fuzz.cases import QUICK
from fuzz.subprocesses import run_cases


def test_every_compiled_function_runs_and_stays_in_bounds():
    run_cases("--trace", *QUICK, NUMBA_BOUNDSCHECK="1")
