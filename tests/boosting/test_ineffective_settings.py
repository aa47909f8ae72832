"""Parameters that cannot act, and labels that do not look like classes."""

import warnings

import numpy as np
import pytest

import hornbeam as xgb


@pytest.fixture
def said():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(each.message) for each in caught]


def squared_error(margins, data):
    return margins - data.get_label(), np.ones(len(margins))


@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        ("scale_pos_weight", 20, {"objective": "multi:softprob", "num_class": 3}),
        ("scale_pos_weight", 20, {"objective": "count:poisson"}),
        ("huber_slope", 2, {}),
        ("tweedie_variance_power", 1.2, {"objective": "count:poisson"}),
        ("quantile_alpha", 0.9, {}),
        ("expectile_alpha", 0.9, {}),
        ("aft_loss_distribution", "logistic", {}),
        ("aft_loss_distribution_scale", 2, {}),
        ("lambdarank_pair_method", "mean", {}),
        ("lambdarank_unbiased", True, {}),
        ("ndcg_exp_gain", False, {}),
        ("max_bin", 64, {"tree_method": "exact"}),
        ("max_leaves", 255, {"grow_policy": "lossguide"}),
        ("sampling_method", "gradient_based", {}),
        ("skip_drop", 0.5, {"booster": "dart"}),
        ("normalize_type", "forest", {}),
        ("rate_drop", 0.1, {"skip_drop": 1}),
        ("refresh_leaf", False, {}),
        ("max_cat_to_onehot", 1, {}),
        ("cat_shrinkage", 1, {}),
    ],
)
def test_a_parameter_that_cannot_act_warns_once_and_changes_nothing(X, classes, said, name, value, others):
    data = xgb.DMatrix(X, classes)
    with_it = xgb.train(others | {name: value}, data, 2)
    without = xgb.train(others | {"verbosity": 0}, data, 2)
    [message] = said()
    assert message.startswith(f"The parameter {name} has no effect")
    np.testing.assert_array_equal(with_it.predict(data), without.predict(data))


@pytest.mark.parametrize(
    "params",
    [
        {"scale_pos_weight": 1, "huber_slope": 1, "sampling_method": "uniform", "skip_drop": 0},
        {"scale_pos_weight": 3, "objective": "binary:logistic", "num_class": 1},
        {"huber_slope": 2, "eval_metric": ["mae", "mphe"]},
        {"quantile_alpha": 0.9, "eval_metric": "quantile"},
        {"seed": 3, "grow_policy": "lossguide", "multi_strategy": "multi_output_tree", "booster": "dart"},
        {"max_leaves": 255, "max_depth": 4},
        {"huber_slope": 2, "verbosity": 0},
    ],
)
def test_defaults_and_harmless_settings_pass_in_silence(X, y, said, params):
    xgb.train(params, xgb.DMatrix(X, y > 0), 1)
    assert not said()


def test_the_loss_and_the_data_can_leave_a_setting_unused(X, y, said):
    xgb.train({"scale_pos_weight": 3}, xgb.DMatrix(X, y > 0), 1, obj=squared_error)
    xgb.train({"scale_pos_weight": 3}, xgb.DMatrix(X, y), 1)
    xgb.train({}, xgb.DMatrix(X, y, feature_weights=[1, 2, 3]), 1)
    custom, no_positives, weights = said()
    assert "a custom objective" in custom
    assert "there are none" in no_positives
    assert weights.startswith("feature_weights has no effect")


def test_only_what_is_newly_given_is_checked(X, y, said):
    data = xgb.DMatrix(X, y)
    first = xgb.train({"objective": "reg:pseudohubererror", "huber_slope": 2, "subsample": 0.5}, data, 2)
    xgb.train({"objective": "reg:squarederror"}, data, 1, xgb_model=first.save_raw())
    update = {"process_type": "update", "updater": "refresh"}
    xgb.train(update | {"subsample": 0.5}, data, 2, xgb_model=first)
    xgb.XGBRegressor(n_estimators="auto").fit(X[:30], y[:30])
    assert not said()
    xgb.train(update | {"colsample_bytree": 0.5}, data, 2, xgb_model=first)
    first.set_param("quantile_alpha", 0.5)
    first.update(data, 2)
    assert [message.split()[2] for message in said()] == ["colsample_bytree", "quantile_alpha"]


def test_many_trainings_in_one_job_warn_once(X, y, said):
    xgb.cv({"huber_slope": 2}, xgb.DMatrix(X, y), 2)
    assert len(said()) == 1
    xgb.XGBRegressor(n_estimators="auto", huber_slope=2).fit(X[:30], y[:30])
    assert len(said()) == 2


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (np.arange(200) % 160 + 1000, {}, "nearly all different: 160 classes in 200 rows"),
        ([f"{row % 40}.5" for row in range(200)], {}, "numbers stored as text"),
        (["yes", "no", "yes ", "no"] * 50, {}, "only in spacing"),
        (["yes", "no", "", "no"] * 50, {}, "blank label"),
        (np.arange(200) % 3, {"scale_pos_weight": 20}, "scale_pos_weight has no effect"),
        (np.arange(200) % 3, {"objective": "binary:hinge"}, "binary:hinge has no effect"),
        (np.arange(200) % 40, {}, None),
    ],
)
def test_a_classifier_warns_of_doubtful_labels(X, said, labels, options, expected):
    xgb.XGBClassifier(n_estimators=1, **options).fit(X, labels)
    assert [expected in message for message in said()] == ([True] if expected else [])
