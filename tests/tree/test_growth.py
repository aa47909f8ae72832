import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import hornbeam
from hornbeam.tree import approx, assembly, builder
from tests.support.tables import mixed_table, trees_of


def fit(X, y, rounds=5, *, info=None, **params):
    return hornbeam.train(params, hornbeam.DMatrix(X, y, **info or {}), rounds)


def margins(booster, X):
    return booster.inplace_predict(X, predict_type="margin")


def same_trees(first, second):
    pairs = zip(trees_of(first), trees_of(second), strict=True)
    return all(np.array_equal(one[name], other[name]) for one, other in pairs for name in one)


def greedy_leaves(X, grad, hess, rows, depth, out):
    """The plain twin of the whole builder: try every value of every column, with blanks on either side."""

    def score(part):
        return grad[part].sum() ** 2 / (hess[part].sum() + 1)

    best_gain, best_left = 1e-6, None
    for column in X[rows].T if depth else ():
        for value in np.unique(column[~np.isnan(column)]):
            for left in (column <= value, ~(column >= value)):
                gain = score(rows[left]) + score(rows[~left]) - score(rows)
                if gain > best_gain and min(hess[rows[left]].sum(), hess[rows[~left]].sum()) >= 1:
                    best_gain, best_left = gain, left
    if best_left is None:
        out[rows] = -grad[rows].sum() / (hess[rows].sum() + 1)
    else:
        for side in (best_left, ~best_left):
            greedy_leaves(X, grad, hess, rows[side], depth - 1, out)
    return out


@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("tail", ["light", "one huge gradient", "one huge hessian"])
def test_a_tree_is_the_greedy_one(method, tail):
    X, y = mixed_table(1_500, steps=3)
    X = X[:, :14]
    X[:40, 13] = np.inf
    grad, hess = np.float32(y), np.random.default_rng(0).uniform(0.1, 2, len(y)).astype(np.float32)
    grad[0] *= 1e5 if tail == "one huge gradient" else 1
    hess[0] *= 1e7 if tail == "one huge hessian" else 1
    params = {"tree_method": method, "max_depth": 4, "learning_rate": 1, "base_score": 0}
    booster = hornbeam.train(params, hornbeam.DMatrix(X), 1, obj=lambda *_: (grad, hess))
    expected = greedy_leaves(
        X, grad.astype(float), hess.astype(float), np.arange(len(y)), 4, np.empty(len(y))
    )
    assert margins(booster, X) == pytest.approx(expected, rel=1e-6, abs=1e-7)


SETTINGS = [
    {},
    {"grow_policy": "lossguide", "max_leaves": 60, "max_depth": 0},
    {"subsample": 0.6, "colsample_bytree": 0.7, "colsample_bynode": 0.7},
    {"subsample": 0.4, "sampling_method": "gradient_based"},
    {"objective": "multi:softprob", "num_class": 5},
    {"tree_method": "exact", "subsample": 0.6},
    {"tree_method": "approx", "objective": "count:poisson", "max_bin": 32},
]


@pytest.mark.parametrize("params", SETTINGS, ids=str)
@pytest.mark.parametrize("rows", [900, 30_000])
def test_any_number_of_threads_gives_the_same_bits(params, rows, monkeypatch):
    monkeypatch.setattr(builder, "useful_threads", lambda *_: 64)
    X, y = mixed_table(rows, steps=100)
    y = np.digitize(y, [-2, 0, 1, 4])
    alone, *teams = (fit(X, y, 3, nthread=threads, **params) for threads in (1, 2, 3, 7))
    assert all(same_trees(alone, team) for team in teams)


@pytest.mark.parametrize("params", SETTINGS, ids=str)
def test_sparse_and_dense_copies_give_one_model(params):
    X, y = mixed_table(4_000, steps=100)
    y = np.digitize(y, [-2, 0, 1, 4])
    X[:, 14:][np.random.default_rng(0).random(X[:, 14:].shape) < np.linspace(0.5, 0.99, 22)] = 0
    assert same_trees(fit(X, y, 3, **params), fit(scipy.sparse.csr_array(X), y, 3, **params))


@pytest.mark.parametrize("method", ["hist", "exact", "approx"])
@pytest.mark.parametrize("rows", [300, 12_000])
def test_whole_weights_are_copies_of_rows(method, rows):
    X, y = mixed_table(rows, steps=100)
    copies = np.random.default_rng(0).integers(0, 5, rows)
    params = {"tree_method": method, "objective": "binary:logistic", "max_bin": 64}
    weighted = fit(X, y > 0, info={"weight": copies}, **params)
    repeated = fit(X.repeat(copies, axis=0), y.repeat(copies) > 0, **params)
    assert np.array_equal(margins(weighted, X), margins(repeated, X))


def test_codes_that_only_weightless_rows_have_are_not_levels():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 200, (300, 1)).astype(np.float32), random.normal(size=300)
    kept, info = np.arange(300) % 3 > 0, {"feature_types": ["c"]}
    assert same_trees(fit(X, y, info=info | {"weight": kept}), fit(X[kept], y[kept], info=info))


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_weightless_training_rows_are_predicted_like_any_others(method):
    X = np.array([[0], [0], [1], [1], [np.nan], [np.nan], [0.75], [9]], np.float32)
    data = hornbeam.DMatrix(X, [0, 0, 3, 3, 9, 9, 0, 0], weight=[1] * 6 + [0] * 2)
    booster = hornbeam.Booster({"tree_method": method}, [data])
    booster.update(data, 0)
    assert np.array_equal(booster.predict(data), margins(booster, X))


@pytest.mark.parametrize("params", [*SETTINGS, {"tree_method": "exact", "gamma": 30}], ids=str)
def test_training_margins_are_the_predictions(params):
    X, y = mixed_table(3_000, steps=100)
    X[:30, 0], X[30:60, 11] = np.inf, -np.inf
    y = np.digitize(y, [-2, 0, 1, 4])
    history, data = {}, hornbeam.DMatrix(X, y)
    watched = [(data, "kept"), (hornbeam.DMatrix(X, y), "predicted")]
    hornbeam.train(params, data, 5, evals=watched, evals_result=history, verbose_eval=False)
    assert history["kept"] == history["predicted"]


@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("present", [1.0, np.inf, -np.inf])
def test_a_split_can_part_blanks_from_all_values(method, present):
    X = np.tile([np.nan, present, 0.0], 20)[:, None]
    booster = fit(X, np.isnan(X[:, 0]), 1, tree_method=method, max_depth=1, learning_rate=1, reg_lambda=0)
    assert margins(booster, X[:3]) == pytest.approx([1, 0, 0], abs=1e-6)


def test_without_blanks_in_training_they_go_where_zero_goes():
    X, y = mixed_table(2_000, blanks=False)
    booster = fit(X, y)
    assert np.array_equal(
        margins(booster, np.full_like(X[:1], np.nan)), margins(booster, np.zeros_like(X[:1]))
    )


def test_a_full_histogram_pool_changes_nothing(monkeypatch):
    X, y = mixed_table(20_000)
    roomy = fit(X, y, 2, max_depth=11)
    monkeypatch.setattr(assembly, "POOL_BYTES", 400_000)
    assert same_trees(roomy, fit(X, y, 2, max_depth=11))


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_min_child_samples_counts_rows_whatever_they_weigh(method):
    X, y = mixed_table(3_000)
    weights = np.random.default_rng(0).integers(1, 9, len(y))
    booster = fit(X, y, 3, info={"weight": weights}, min_child_samples=40, tree_method=method)
    sizes = [
        np.unique(tree, return_counts=True)[1]
        for tree in booster.predict(hornbeam.DMatrix(X), pred_leaf=True).T
    ]
    assert 40 <= min(map(min, sizes)) < 45


@pytest.mark.parametrize(
    "params", [{}, {"tree_method": "exact"}, {"multi_strategy": "multi_output_tree"}], ids=str
)
def test_monotone_constraints_hold_against_the_data(params):
    X, y = mixed_table(3_000, blanks=False)
    booster = fit(X, np.column_stack([y, -y]), 10, monotone_constraints={2: 1, 9: -1}, **params)
    for column, sign in ((2, 1), (9, -1)):
        sweeps = X[:30].repeat(121, axis=0)
        sweeps[:, column] = np.tile(np.arange(-60, 61), 30)
        steps = sign * np.diff(margins(booster, sweeps).reshape(30, 121, 2), axis=1)
        assert steps.min() >= 0 < steps.max()


def test_each_tree_learns_from_its_share_of_rows():
    X, y = mixed_table(10_000)
    covers = [tree["sum_hessian"][0] for tree in trees_of(fit(X, y, 8, subsample=0.3))]
    assert covers == pytest.approx([3_000] * 8, rel=0.06)
    assert len(set(covers)) > 5
    assert not same_trees(fit(X, y, 1, subsample=0.3), fit(X, y, 1, subsample=0.3, seed=1))


def test_gradient_based_sampling_is_unbiased_and_keeps_large_gradients():
    X, y = mixed_table(10_000)
    y[0], X[0, 20] = 500, 999
    trees = trees_of(
        fit(X, y, 20, subsample=0.2, sampling_method="gradient_based", learning_rate=1e-6, max_depth=1)
    )
    assert np.mean([tree["sum_hessian"][0] for tree in trees]) == pytest.approx(10_000, rel=0.02)
    assert all(tree["sum_hessian"].min() == 1 for tree in trees)


def features_by_depth(tree):
    depths, found = np.zeros(len(tree["parents"]), int), {}
    for node in np.flatnonzero(tree["left_children"] > 0):
        depths[tree["left_children"][node] + np.arange(2)] = depths[node] + 1
        found.setdefault(depths[node], set()).add(tree["split_indices"][node])
    return list(found.values())


def test_columns_are_drawn_for_each_tree_level_and_node():
    random = np.random.default_rng(0)
    X = random.normal(size=(3_000, 10))
    y = X.sum(axis=1)

    def used(**params):
        return [features_by_depth(tree) for tree in trees_of(fit(X, y, 12, **params))]

    by_tree = [frozenset().union(*levels) for levels in used(colsample_bytree=0.3)]
    assert {len(features) for features in by_tree} == {3}
    assert len(set(by_tree)) > 6
    by_level = used(colsample_bytree=0.6, colsample_bylevel=0.34)
    assert max(len(level) for levels in by_level for level in levels) == 2
    assert 2 < max(len(set().union(*levels)) for levels in by_level) <= 6
    assert min(len(levels[-1]) for levels in used(colsample_bynode=0.1)) > 5


def test_feature_weights_set_the_chances():
    X = np.random.default_rng(0).normal(size=(200, 4))
    info = {"feature_weights": [0, 1, 2, 5]}
    trees = trees_of(
        fit(X, X.sum(axis=1), 4000, info=info, colsample_bytree=0.25, max_depth=1, learning_rate=1e-4)
    )
    shares = np.bincount([tree["split_indices"][0] for tree in trees]) / 4000
    assert shares == pytest.approx([0, 1 / 8, 2 / 8, 5 / 8], abs=0.025)


@pytest.mark.parametrize("block_rows", [500, approx.BLOCK_ROWS])
def test_approx_proposes_thresholds_where_the_hessians_are(block_rows, monkeypatch):
    monkeypatch.setattr(approx, "BLOCK_ROWS", block_rows)
    X = np.random.default_rng(0).random((8_000, 1))
    hess = np.where(X[:, 0] > 0.9, 1, 1e-6)
    params = {"tree_method": "approx", "max_bin": 8, "reg_lambda": 0, "min_child_weight": 0}
    booster = hornbeam.train(params, hornbeam.DMatrix(X), 1, obj=lambda *_: (hess * X[:, 0], hess))
    (tree,) = trees_of(booster)
    found = np.sort(tree["split_conditions"][tree["left_children"] > 0])
    assert found == pytest.approx(0.9 + np.arange(1, 8) / 80, abs=0.004)


@pytest.mark.parametrize("method", ["hist", "exact", "approx"])
@pytest.mark.parametrize(
    "X", [np.ones((1, 1)), np.ones((50, 3)), np.full((50, 2), np.nan)], ids=["one row", "constant", "blank"]
)
def test_a_table_with_nothing_to_split_gives_the_mean(method, X):
    y = np.arange(len(X)) + 1.0
    assert margins(fit(X, y, tree_method=method), X) == pytest.approx(np.full(len(X), y.mean()))


def test_exact_needs_memory_only_for_the_stored_cells_of_a_wide_table():
    random, rows, columns = np.random.default_rng(0), 3000, 300_000
    cells = np.arange(rows).repeat(5), np.minimum(random.zipf(1.3, 5 * rows), columns - 1)
    X = scipy.sparse.csr_matrix((random.random(5 * rows), cells), (rows, columns))
    y, params = X @ random.normal(size=columns), {"tree_method": "exact", "max_depth": 14}
    wide = fit(X, y, 2, **params).inplace_predict(X)
    narrow = X[:, np.unique(X.indices)]
    assert np.array_equal(wide, fit(narrow, y, 2, **params).inplace_predict(narrow))


def test_random_thresholds_are_even_over_a_nodes_values_and_always_divide_it():
    X = np.arange(40.0)[:, None]
    params = {"random_thresholds": True, "lambda": 0, "max_depth": 40, "num_parallel_tree": 390, "eta": 1}
    model = fit(X, np.cumsum(X[:, 0] ** 1.5), 1, **params)
    roots = np.bincount([int(tree["split_conditions"][0]) for tree in trees_of(model)])
    assert (len(roots), roots[0]) == (40, 0)
    assert scipy.stats.chisquare(roots[1:]).pvalue > 0.001
    assert {len(tree["left_children"]) for tree in trees_of(model)} == {79}


def test_random_thresholds_still_find_that_missing_values_matter(rng):
    X = np.where(rng.random((500, 1)) < 0.3, np.nan, rng.normal(size=(500, 1)))
    model = fit(X, np.isnan(X[:, 0]), 1, random_thresholds=True, max_depth=1, eta=1, reg_lambda=0)
    assert model.inplace_predict(X) == pytest.approx(1.0 * np.isnan(X[:, 0]), abs=1e-6)
