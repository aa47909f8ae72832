"""The closed forms of docs/mathematics.md on a few numbers, and three things that follow from them."""

import numpy as np
from sklearn.datasets import make_classification, make_regression
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import train_test_split

import hornbeam as xgb
from hornbeam.formulas import leaf_weight, split_gain


def leaf(residuals):
    """Under squared error, a row's gradient is minus its residual and its hessian is 1."""
    return -np.array(residuals, float), 1.0


def exact_regression():
    X, y = make_regression(600, 8, n_informative=5, noise=8.0, random_state=13)
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, random_state=13)
    model = xgb.XGBRegressor(
        tree_method="exact", n_estimators=40, max_depth=3, learning_rate=0.3, min_child_weight=0, base_score=0
    )
    return r2_score(y_test, model.fit(X_train, y_train).predict(X_test))


def classification(rows, seed):
    return make_classification(rows, 20, n_informative=8, flip_y=0.05, random_state=seed)


def second_and_first_order():
    """Test losses after 50 Newton rounds, and after 200 rounds that see only the gradient."""
    X_train, X_test, y_train, y_test = train_test_split(
        *classification(3000, 4), test_size=0.3, random_state=4
    )
    params = {
        "objective": "binary:logistic",
        "tree_method": "exact",
        "max_depth": 3,
        "eta": 0.1,
        "base_score": 0.5,
    }

    def gradient_only(margins, data):
        return 1 / (1 + np.exp(-margins)) - data.get_label(), np.ones_like(margins)

    data = xgb.DMatrix(X_train, y_train)
    models = xgb.train(params, data, 50), xgb.train(params | {"reg_lambda": 0}, data, 200, obj=gradient_only)
    return [log_loss(y_test, model.inplace_predict(X_test)) for model in models]


def ways_with_blanks(seed=6):
    """Test losses when blanks, which are commoner in one class, are kept or filled."""
    X, y = classification(4000, seed)
    random = np.random.default_rng(seed)
    X[:, :6][random.random((len(y), 6)) < np.where(y == 1, 0.4, 0.1)[:, None]] = np.nan
    train, test = train_test_split(np.arange(len(y)), test_size=0.3, random_state=seed)
    drawn = np.column_stack([random.choice(column[~np.isnan(column)], len(y)) for column in X[train].T])
    losses = {}
    for way, filling in {
        "learned direction": X,
        "mean": np.nanmean(X[train], axis=0),
        "random values": drawn,
    }.items():
        filled = np.where(np.isnan(X), filling, X)
        model = xgb.XGBClassifier(n_estimators=300, max_depth=4, learning_rate=0.1).fit(
            filled[train], y[train]
        )
        losses[way] = log_loss(y[test], model.predict_proba(filled[test]))
    return losses


if __name__ == "__main__":
    for reg_lambda in (0, 1, 4, 12, 40):
        weight = leaf_weight(*leaf([3, 5, 4, 8]), reg_lambda)
        print(f"λ = {reg_lambda}: residuals 3, 5, 4, 8 give the leaf {weight:.4f}")
    for left, right, lambdas in (([-8, -6], [7, 9], (0, 1, 10)), ([3, 5], [4, 8], (0, 1))):
        for reg_lambda in lambdas:
            gain = split_gain(leaf(left), leaf(right), reg_lambda)
            print(f"λ = {reg_lambda}: parting {left} from {right} gains {gain:.4f}")
    print(f"Exact search, 40 trees: R² {exact_regression():.4f}")
    second, first = second_and_first_order()
    print(f"Log loss: second order after 50 rounds {second:.4f}, first order after 200 {first:.4f}")
    seeds = [ways_with_blanks(seed) for seed in range(6, 12)]
    for way, loss in seeds[0].items():
        average = np.mean([losses[way] for losses in seeds])
        print(f"Log loss with blanks, {way}: {loss:.4f}; over six seeds {average:.4f}")
