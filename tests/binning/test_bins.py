import numpy as np
import pytest
import scipy.sparse

from hornbeam.binning import sketch
from hornbeam.binning.binned_matrix import make_bins
from hornbeam.data import thresholds
from hornbeam.data.readers.containers import read_table
from hornbeam.data.table import Dense
from hornbeam.runtime import Array, Kernel, Record, compiled
from hornbeam.runtime.team import Team


def bins_of(X, weights=None, max_bin=256, threads=1):
    return make_bins(read_table(X)[0], [], weights, max_bin, Team(threads))


def all_cuts(bins):
    return [bins.thresholds(column).tolist() for column in range(bins.columns)]


def awkward_table(rows=6_000):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 8))
    X[:, 1] = np.exp(5 * X[:, 1])
    X[:, 2] = X[:, 2].clip(min=0)
    X[::3, 3] = np.nan
    X[:, 4] = random.integers(0, 256, rows)
    X[::50, 4] = np.nan
    X[:, 5] = np.where(random.random(rows) < 0.02, X[:, 5], 0)
    X[:5, 6] = np.inf, -np.inf, 1e300, -1e-300, -0.0
    X[:, 7] = np.nan
    return X


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_bin", [2, 17, 256, 1000])
@pytest.mark.parametrize("order", ["C", "F"])
def test_codes_are_what_a_search_of_the_cuts_gives(dtype, max_bin, order):
    with np.errstate(over="ignore"):
        X = awkward_table().astype(dtype, order=order)
    bins = bins_of(X, max_bin=max_bin, threads=3)
    decoded = bins.decode().matrix
    assert np.array_equal(np.isnan(decoded), np.isnan(X))
    for column in range(X.shape[1]):
        cuts = bins.thresholds(column)[:-1]
        assert len(cuts) < max_bin
        assert np.array_equal(
            cuts.searchsorted(X[:, column], "right"), cuts.searchsorted(decoded[:, column], "right")
        )


def test_every_value_gets_a_bin_however_rare():
    values = np.concatenate([np.zeros(50_000), np.arange(1, 256), [np.nan]])[:, None]
    assert np.array_equal(bins_of(values).decode().matrix, values, equal_nan=True)


def test_bins_hold_equal_weight():
    random = np.random.default_rng(1)
    X, weights = random.lognormal(0, 3, (40_000, 1)), random.random(40_000)
    cuts = bins_of(X, weights, 64).thresholds(0)
    shares = np.bincount(cuts.searchsorted(X[:, 0], "right"), weights) / weights.sum()
    assert shares == pytest.approx(np.full(64, 1 / 64), rel=1 / 16)  # each edge is within a run


def test_a_frequent_value_is_alone_in_its_bin():
    X = np.random.default_rng(2).normal(size=(20_000, 1))
    X[:5_000] = 0.25
    bins = bins_of(X)
    assert np.count_nonzero(bins.decode().matrix == 0.25) == 5_000
    assert len(bins.thresholds(0)) > 250


def test_weights_count_as_copies_of_rows():
    X = awkward_table()
    copies = np.random.default_rng(3).integers(0, 4, len(X))
    assert all_cuts(bins_of(X, copies.astype(float))) == all_cuts(bins_of(X.repeat(copies, axis=0)))


def test_cuts_depend_on_neither_storage_nor_row_order():
    X = awkward_table()
    assert all_cuts(bins_of(scipy.sparse.csr_array(X))) == all_cuts(bins_of(X)) == all_cuts(bins_of(X[::-1]))


def test_cuts_leave_float32_only_where_it_would_merge_them():
    steps = np.arange(60.0)
    X = np.column_stack([1.7e9 + steps, steps / 7, np.where(steps % 3, 0.3, 0.1 + 0.2) + (steps > 30)])
    bins = make_bins(Dense.of(X), [], None, 256, Team(1))
    assert [len(bins.thresholds(column)) for column in range(3)] == [60, 60, 2]
    assert [thresholds.is_ordinary(bins.thresholds(column)).all() for column in range(3)] == [
        False,
        True,
        True,
    ]


class Triples(Record):
    values: Array


@compiled
def _between_all(triples):
    for index in range(len(triples.values)):
        triple = triples.values[index]
        triple[1] = thresholds.between(triple[0], triple[1], triple[2])


def test_ordinary_thresholds_agree_with_rounding_to_float32():
    cuts = np.concatenate(
        [np.random.default_rng(4).normal(size=500), [0, 1, -1, 2, -0.5, 1e-45, 3e38]], dtype=np.float32
    )
    ordinary = thresholds.from_float32(cuts)
    assert np.array_equal(thresholds.to_float32(ordinary), cuts)
    assert (ordinary.astype(np.float32) == cuts).all()
    assert (np.nextafter(ordinary, -np.inf).astype(np.float32) < cuts).all()
    triples = Triples(np.column_stack([np.full(len(cuts), -np.inf), cuts, np.full(len(cuts), np.inf)]))
    Kernel(_between_all, triples)()
    assert np.array_equal(triples.values[:, 1], ordinary)


def exact_sketch(values, weights, room):
    distinct, positions = np.unique(values, return_inverse=True)
    below = np.concatenate([[0], np.cumsum(np.bincount(positions, weights))]).astype(np.int64)
    return np.resize(distinct, room), np.resize(below, room + 1), len(distinct)


def rank_errors(summary, values, weights):
    kept, below, count = summary
    queries = np.unique(values)
    true_ranks = np.array([weights[values < query].sum() for query in queries])
    return (below[kept[:count].searchsorted(queries)] - true_ranks) / weights.sum()


@pytest.mark.parametrize("seed", range(25))
def test_a_sketch_keeps_its_error_bound_through_merges_and_prunes(seed):
    random = np.random.default_rng(seed)
    rows, pages, page_size, final_size = 1_500, random.integers(1, 9), *random.integers(2, 120, 2)
    values = np.round(random.normal(size=rows) * 10.0 ** random.integers(0, 4))
    weights = np.ceil(random.pareto(random.choice([0.7, 3]), rows) * 10).astype(np.int64)
    values = np.sort(values) if seed % 3 == 0 else values
    kept, below, count = exact_sketch(values[:0], weights[:0], 2 * rows)
    for page in np.array_split(np.arange(rows), pages):
        part = exact_sketch(values[page], weights[page], rows)
        assert not rank_errors(part, values[page], weights[page]).any()
        count = sketch.merge(kept, below, count, *part[:2], sketch.prune(*part, page_size))
    errors = rank_errors((kept, below, count), values, weights)
    assert 0 <= errors.min() <= errors.max() <= 2 / page_size
    count = sketch.prune(kept, below, count, final_size)
    errors = rank_errors((kept, below, count), values, weights)
    assert count <= final_size
    assert below[count] == weights.sum()
    assert 0 <= errors.min() <= errors.max() <= 2 / page_size + 2 / final_size


def test_repeated_values_do_not_waste_bins():
    X = np.round(np.random.default_rng(5).lognormal(3, 1, (50_000, 1)))
    assert len(np.unique(X)) > 300
    assert 230 < len(bins_of(X).thresholds(0)) <= 256
