from pathlib import Path

import fuzzing


def test_random_input_is_refused_or_trains_a_sound_model():
    assert fuzzing.search(range(600), fuzzing.COMMON_TASKS + fuzzing.RARER) > 0.25


def test_random_input_never_takes_a_kernel_out_of_bounds(run_python):
    program = (
        f"import runpy; print(runpy.run_path({str(Path(fuzzing.__file__))!r})['search'](range(600, 800)))"
    )
    assert float(run_python(program, NUMBA_BOUNDSCHECK="1")) > 0.25
