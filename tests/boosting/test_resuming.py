"""Training that is saved and resumed, and whole weights, give the bits that the manual promises."""

import numpy as np
import pytest
import scipy.sparse

import hornbeam as xgb
from tests.support.batching import Batches

ROWS = 3000


@pytest.mark.parametrize("kind", ["dense", "sparse", "weighted", "pages"])
def test_approx_forgets_the_bins_of_earlier_trees(kind, rng, tmp_path):
    X = rng.normal(size=(ROWS, 3))
    y = X[:, 0] + np.sin(3 * X[:, 1])
    fields = {"data": scipy.sparse.csr_matrix(X * (X > 0.5)) if kind == "sparse" else X, "label": y}
    if kind == "weighted":
        fields["weight"] = rng.integers(3, size=ROWS)
    data = (
        xgb.DMatrix(Batches([0, 1000, ROWS], fields, tmp_path)) if kind == "pages" else xgb.DMatrix(**fields)
    )
    even, uneven = np.ones(ROWS), np.exp(X[:, 0])
    unbroken = xgb.Booster({"tree_method": "approx", "max_bin": 16}, [data])
    for hessians in (even, uneven, even, even, uneven, 0 * even, uneven):
        resumed = xgb.Booster(model_file=unbroken.save_raw())
        for booster in (unbroken, resumed):
            booster.boost(data, 0, grad=-y, hess=hessians)
        assert resumed.save_raw() == unbroken.save_raw()


def test_hinge_under_approx(rng):
    X = rng.normal(size=(20_000, 3))
    data = xgb.DMatrix(X, X[:, 0] + rng.normal(size=len(X)) > 0)
    params = {"objective": "binary:hinge", "tree_method": "approx"}
    resumed = xgb.train({}, data, 1, xgb_model=xgb.train(params, data, 1).save_raw())
    assert resumed.save_raw() == xgb.train(params, data, 2).save_raw()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("params", [{}, {"objective": "reg:expectileerror", "expectile_alpha": [0.3, 0.8]}])
def test_whole_weights_are_copies_of_float64_labels_too(params, seed):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.normal(size=(300, 2)), rng.normal(size=300), rng.integers(8, size=300)
    copies = xgb.DMatrix(X.repeat(weights, axis=0), y.repeat(weights))
    weighted = xgb.DMatrix(X, y, weight=weights)
    assert xgb.train(params, weighted, 2).save_raw() == xgb.train(params, copies, 2).save_raw()
