import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hornbeam
from hornbeam.formulas import leaf_weight, split_gain, structure_score

example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples" / "mathematics.py"))
GAINS = [
    ([-8, -6], [7, 9], 0, 112.5),
    ([-8, -6], [7, 9], 1, 74.9333),
    ([-8, -6], [7, 9], 10, 18.6905),
    ([3, 5], [4, 8], 0, 2.0),
]


def one_tree(left, right, **params):
    X = np.repeat([0.0, 1.0], [len(left), len(right)])[:, None]
    params |= {"base_score": 0, "learning_rate": 1, "min_child_weight": 0}
    return hornbeam.train(params, hornbeam.DMatrix(X, left + right), 1).inplace_predict(X)


@pytest.mark.parametrize(("reg_lambda", "weight"), [(0, 5), (1, 4), (4, 2.5), (12, 1.25), (40, 0.4545)])
def test_lambda_shrinks_a_leaf(reg_lambda, weight):
    assert leaf_weight(*example.leaf([3, 5, 4, 8]), reg_lambda) == pytest.approx(weight, abs=5e-5)
    assert one_tree([3, 5, 4, 8], [], reg_lambda=reg_lambda)[0] == pytest.approx(weight, abs=5e-5)


@pytest.mark.parametrize(("left", "right", "reg_lambda", "gain"), [*GAINS, ([3, 5], [4, 8], 1, -5.3333)])
def test_a_split_gains_the_fall_in_structure_score(left, right, reg_lambda, gain):
    parts = example.leaf(left), example.leaf(right)
    assert split_gain(*parts, reg_lambda, 1.5) == pytest.approx(gain - 1.5, abs=5e-5)
    fall = structure_score([example.leaf(left + right)], reg_lambda) - structure_score(parts, reg_lambda)
    assert fall == pytest.approx(gain, abs=5e-5)
    assert len(set(one_tree(left, right, reg_lambda=reg_lambda))) == 1 + (gain > 0)


@pytest.mark.parametrize("method", ["hist", "exact", "approx"])
@pytest.mark.parametrize(("left", "right", "reg_lambda", "gain"), GAINS)
def test_training_splits_only_if_the_gain_exceeds_the_leaf_penalty(method, left, right, reg_lambda, gain):
    def leaves(**penalty):
        return len(set(one_tree(left, right, tree_method=method, reg_lambda=reg_lambda, **penalty)))

    assert (leaves(leaf_penalty=gain - 0.001), leaves(leaf_penalty=gain + 0.001)) == (2, 1)
    if reg_lambda == 0:  # the gain is exact
        assert (leaves(leaf_penalty=gain), leaves(gamma=2 * gain)) == (1, 2)


def test_alpha_and_the_step_limit_act_as_in_training():
    for limits in ({"reg_alpha": 5}, {"reg_alpha": 30}, {"max_delta_step": 0.5}):
        assert leaf_weight(*example.leaf([3, 5, 4, 8]), **limits) == one_tree([3, 5, 4, 8], [], **limits)[0]


def test_exact_search_reaches_the_reference_score():
    assert example.exact_regression() == pytest.approx(0.9316, abs=5e-5)


def test_second_order_steps_beat_four_times_as_many_first_order_ones():
    assert example.second_and_first_order() == pytest.approx([0.332, 0.344], abs=0.005)


def test_a_learned_direction_keeps_the_signal_in_blanks():
    losses = example.ways_with_blanks()
    assert losses["learned direction"] == pytest.approx(0.19, abs=0.03)
    assert losses["random values"] > 1.3 * losses["learned direction"]
