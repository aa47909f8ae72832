"""Kernels trust their input, so nothing that a user can give may take one out of bounds."""

import pytest

from tests.fuzz.cases import QUICK
from tests.fuzz.subprocesses import run_cases


def test_every_compiled_function_runs_and_stays_in_bounds():
    run_cases("--trace", *QUICK, NUMBA_BOUNDSCHECK="1")


def test_a_function_that_no_job_runs_is_named_with_the_remedy():
    with pytest.raises(pytest.fail.Exception, match=r"\.py:\S+ never ran as machine code.\n.*Add a job"):
        run_cases("--trace", "job:one-row", NUMBA_BOUNDSCHECK="1")
