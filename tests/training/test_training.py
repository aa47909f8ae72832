import _thread
import gc
import os
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hornbeam as xgb
from hornbeam import HornbeamError
from hornbeam.callback import TrainingCallback

xgboost = pytest.importorskip("xgboost")

SMALL = {"max_depth": 2, "min_child_weight": 4}
DROPOUT = {"rate_drop": 0.3, "one_drop": True, "skip_drop": 0.2}


def squared_error(margins, data):
    return margins - data.get_label(), np.ones_like(margins)


def margins_of(library, params, X, y, rounds=4, **options):
    data = library.DMatrix(X, y)
    return library.train(SMALL | params, data, rounds, **options).predict(data, output_margin=True)


def assert_as_xgboost(*arguments, **options):
    ours, theirs = (margins_of(library, *arguments, **options) for library in (xgb, xgboost))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_history_and_log_agree_with_xgboost(X, y, capsys):
    histories, logs = [{}, {}], []
    for library, history in zip((xgb, xgboost), histories, strict=True):
        train, test = library.DMatrix(X, y), library.DMatrix(X[50:], -y[50:], weight=np.arange(150))
        params = [*SMALL.items(), ("eval_metric", "mae"), ("eval_metric", "rmse")]
        library.train(
            params, train, 6, evals=[(train, "a"), (test, "b")], evals_result=history, verbose_eval=4
        )
        logs.append([[field[:-2] for field in line.split()] for line in capsys.readouterr().out.splitlines()])
    assert logs[0] == logs[1]
    for data, metrics in histories[1].items():
        assert histories[0][data] == {
            name: pytest.approx(scores, rel=1e-5) for name, scores in metrics.items()
        }


@pytest.mark.parametrize("params", [{}, DROPOUT, {"subsample": 0.5, "num_parallel_tree": 2}])
def test_running_margins_are_those_of_a_fresh_prediction(params, X, y):
    sets, checked = [xgb.DMatrix(X, y), xgb.DMatrix(X + 0.1, y, base_margin=y)], []

    class Compare(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            checked.extend((model.predict(data) == model.copy().predict(data)).all() for data in sets)

    xgb.train(params, sets[0], 8, evals=[(sets[1], "test")], callbacks=[Compare()], verbose_eval=False)
    assert checked == [True] * 16


@pytest.mark.parametrize("carry", ["booster", "json", "ubj", "pickle"])
@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.5, "colsample_bynode": 0.5, "seed": 7},
        DROPOUT | {"sample_type": "weighted", "num_class": 3},
        {"objective": "rank:ndcg", "lambdarank_unbiased": True, "lambdarank_pair_method": "mean"},
    ],
)
def test_continued_training_gives_the_bits_of_one_run(carry, params, X, classes):
    data = xgb.DMatrix(X, classes, group=[20] * 10)
    half = xgb.train(params, data, 5)
    start = (
        half
        if carry == "booster"
        else pickle.loads(pickle.dumps(half))
        if carry == "pickle"
        else half.save_raw(carry)
    )
    assert xgb.train({}, data, 5, xgb_model=start).save_raw() == xgb.train(params, data, 10).save_raw()
    assert half.num_boosted_rounds() == 5


def test_continued_training_refuses_another_number_of_outputs(X, y):
    with pytest.raises(HornbeamError, match="1 outputs, but this training has 3"):
        xgb.train({}, xgb.DMatrix(X, X), 1, xgb_model=xgb.train({}, xgb.DMatrix(X, y), 1))


@pytest.mark.parametrize("normalize_type", ["tree", "forest"])
@pytest.mark.parametrize("task", [{}, {"num_class": 3}, {"num_parallel_tree": 2}])
def test_dropout_weighs_trees_as_xgboost_does(normalize_type, task, X, classes):
    assert_as_xgboost({"rate_drop": 1, "normalize_type": normalize_type} | task, X, classes)


def test_dropout_drops_at_its_rate_and_training_predictions_show_it(X, y):
    data = xgb.DMatrix(X, y)
    model = xgb.train({"max_depth": 1, "eta": 0.01}, data, 400)
    leaves = np.array([each.predict(data) for each in model]) - y.mean()
    np.testing.assert_array_equal(model.predict(data, training=True), model.predict(data))
    model.set_param("rate_drop", 0.25)
    kept = (model.predict(data, training=True) - y.mean()).std() / leaves.sum(axis=0).std()
    assert kept == pytest.approx(0.75, abs=0.06)
    seen, expected = [], model.predict(data, training=True)
    model.update(data, 400, lambda margins, data: seen.append(margins) or squared_error(margins, data))
    np.testing.assert_array_equal(seen[0], expected)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_several_targets_agree_with_xgboost(strategy, X, y):
    assert_as_xgboost({"multi_strategy": strategy}, X, np.c_[y, X[:, 2]])


def test_custom_objectives_agree_with_xgboost(X, y):
    assert_as_xgboost({}, X, y, obj=squared_error)
    assert_as_xgboost({"base_score": 2}, X, np.c_[y, -y], obj=squared_error)


def test_objective_classes_and_given_gradients_do_what_a_function_does(X, y):
    class Squared(xgb.objective.Objective):
        def __call__(self, iteration, y_pred, dtrain):
            return squared_error(y_pred, dtrain)

    data = xgb.DMatrix(X, y)
    model = xgb.Booster({}, [data])
    for index in range(3):
        grad, hess = squared_error(model.predict(data, output_margin=True), data)
        model.boost(data, index, grad=grad, hess=hess)
    assert model.save_raw() == xgb.train({}, data, 3, obj=squared_error).save_raw()
    assert model.save_raw() == xgb.train({}, data, 3, obj=Squared()).save_raw()


def test_a_tree_objective_splits_on_gradients_of_its_own(X, y):
    found = []
    for library in (xgb, xgboost):

        class Summed(library.objective.TreeObjective):
            def __call__(self, iteration, y_pred, dtrain):
                return squared_error(y_pred, dtrain)

            def split_grad(self, iteration, grad, hess):
                return grad[:, :2] + grad[:, 2:], hess[:, :2]

        labels = np.c_[y, X[:, 1], X[:, 2]]
        found.append(margins_of(library, {"multi_strategy": "multi_output_tree"}, X, labels, obj=Summed()))
    np.testing.assert_allclose(*found, atol=1e-4)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (np.ones(200), "must return"),
        ((np.ones(199), np.ones(200)), r"shape \(200,\), not \(199,\)"),
        ((np.ones(200), np.ones(200) * 1j), "real numbers"),
        ((np.ones(200), np.r_[np.ones(199), 1e300]), "row 199 the hessian"),
    ],
)
def test_unusable_gradients_are_refused(result, cause, X, y):
    with pytest.raises(HornbeamError, match=cause):
        xgb.train({}, xgb.DMatrix(X, y), 1, obj=lambda margins, data: result)


def test_hessians_of_the_wrong_sign_earn_a_warning(X, y):
    with pytest.warns(UserWarning, match="No split is possible"):
        xgb.train({}, xgb.DMatrix(X, y), 1, obj=lambda margins, data: (y - margins, -np.ones(200)))


def test_a_custom_metric_sees_margins_only_under_a_custom_objective(X, y):
    data, history = xgb.DMatrix(X, y > 0), {}
    options = {"evals": [(data, "a")], "evals_result": history, "verbose_eval": False}
    options["custom_metric"] = lambda found, data: [("least", found.min()), ("tiny", 1e-9 / 3)]
    xgb.train({"objective": "binary:logistic"}, data, 1, **options)
    assert (list(history["a"]), history["a"]["tiny"]) == (["logloss", "least", "tiny"], [1e-9 / 3])
    assert history["a"]["least"][0] > 0
    xgb.train({"objective": "binary:logistic"}, data, 1, obj=lambda m, _: (m * 0 + 1, m * 0 + 1), **options)
    assert history["a"]["least"][0] < 0


@pytest.mark.parametrize(
    "update",
    [
        {"updater": "refresh"},
        {"updater": "refresh", "refresh_leaf": False},
        {"updater": "prune", "gamma": 5},
        {"updater": "refresh,prune", "max_depth": 1},
    ],
)
def test_updating_a_model_agrees_with_xgboost(update, X, y, classes):
    task = SMALL | {"num_class": 3}
    start = xgboost.train(task, xgboost.DMatrix(X, classes), 5).save_raw()
    assert_as_xgboost(
        task | update | {"process_type": "update"}, X[:120] * 1.2, classes[:120], xgb_model=start
    )


def test_updating_needs_as_many_rounds_as_it_revisits(X, y):
    data = xgb.DMatrix(X, y)
    with pytest.raises(HornbeamError, match="only 2 rounds"):
        xgb.train({"process_type": "update", "updater": "refresh"}, data, 3, xgb_model=xgb.train({}, data, 2))


def test_training_on_from_an_updated_models_file_adds_rounds(X, y):
    data = xgb.DMatrix(X, y)
    updated = xgb.train(
        {"process_type": "update", "updater": "refresh"}, data, 3, xgb_model=xgb.train({}, data, 3)
    )
    assert xgb.train({}, data, 2, xgb_model=updated.save_raw()).num_boosted_rounds() == 5


def test_parameters_changed_between_rounds_take_effect(X, y):
    data = xgb.DMatrix(X, y)
    model = expected = xgb.Booster({}, [data])
    for index, change in enumerate([{"max_depth": 1}, {"eta": 0.9}, {"max_depth": 4, "max_bin": 4}]):
        expected = xgb.train(change, data, 1, xgb_model=expected)
        model.set_param(change)
        model.update(data, index)
    assert model.save_raw() == expected.save_raw()


def test_a_used_booster_and_matrix_always_act_as_fresh_copies_do(X, y, rng):
    sets = [xgb.DMatrix(X, y), xgb.DMatrix(X[:90] * 2, y[:90])]
    model = xgb.Booster({}, sets)
    settings = {"eta": [0.1, 0.6], "max_bin": [4, 256], "rate_drop": [0, 0.5], "base_score": [0, 1]}
    settings |= {"eval_metric": ["mae", "rmse"], "nthread": [1, 2], "seed": [0, 1], "subsample": [0.5, 1]}

    def changes(data):
        name, values = rng.choice(list(settings)), rng.random(data.num_row()) + 0.5
        yield lambda: model.set_param(name, rng.choice(settings[name]))
        yield lambda: data.set_float_info(rng.choice(["label", "weight", "base_margin"]), values)
        yield lambda: data.set_info(weight=[], base_margin=[])
        yield lambda: model.load_model(model[: model.num_boosted_rounds() // 2].save_raw())
        yield from [lambda: None] * 3

    for step in range(150):
        data, loss = sets[rng.random() < 0.3], squared_error if rng.random() < 0.2 else None
        twin, fresh = model.copy(), data.slice(range(data.num_row()))
        model.update(data, step, loss)
        twin.update(fresh, step, loss)
        assert model.save_raw() == twin.save_raw()
        rng.choice(list(changes(data)))()
        for each in sets:
            twin, fresh = model.copy(), each.slice(range(each.num_row()))
            assert model.eval(each) == twin.eval(fresh)
            assert (model.predict(each) == twin.predict(fresh)).all()
        assert (model.inplace_predict(X) == twin.inplace_predict(X)).all()


def test_a_failed_round_leaves_the_model_as_it_was(X, y):
    data = xgb.DMatrix(X, y)
    model = xgb.train(DROPOUT, data, 3)
    with pytest.raises(ZeroDivisionError):
        model.update(data, 3, lambda margins, data: 1 / 0)
    model.update(data, 3)
    assert model.save_raw() == xgb.train(DROPOUT, data, 4).save_raw()


class Interrupt(TrainingCallback):
    """Sends Ctrl-C from another thread, so that it lands anywhere in a later round."""

    def after_iteration(self, model, epoch, evals_log):
        if epoch == 3:
            _thread.start_new_thread(_thread.interrupt_main, ())


@pytest.mark.parametrize("params", [{}, DROPOUT])
def test_ctrl_c_keeps_the_finished_rounds(params, X, y):
    data = xgb.DMatrix(X, y)
    with pytest.raises(KeyboardInterrupt) as caught:
        xgb.train(params, data, 10**9, callbacks=[Interrupt()])
    rounds = caught.value.booster.num_boosted_rounds()
    assert rounds >= 4
    assert (
        xgb.train({}, data, 2, xgb_model=caught.value.booster).save_raw()
        == xgb.train(params, data, rounds + 2).save_raw()
    )
    estimator = xgb.XGBRegressor(n_estimators=10**9, callbacks=[Interrupt()], **params)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X, y)
    assert estimator.score(X, y) > 0.5


def test_a_booster_keeps_no_data_or_buffers_alive(rng):
    X = rng.normal(size=(50_000, 3)).astype(np.float32)

    def fitted():
        data = xgb.DMatrix(X, X[:, 0])
        stepped = xgb.Booster({}, [data])
        stepped.update(data, 0), stepped.eval(data)
        evals = [(xgb.DMatrix(X, X[:, 0]), "test")]
        return stepped, xgb.train({}, data, 2, evals=evals, verbose_eval=False, early_stopping_rounds=1)

    fitted()
    gc.disable()
    tracemalloc.start()
    try:
        models = fitted()
        assert tracemalloc.get_traced_memory()[0] < X.nbytes / 4, models
    finally:
        tracemalloc.stop()
        gc.enable()


def test_an_estimator_lets_go_of_the_callers_array(rng):
    X = rng.normal(size=(200, 3)).astype(np.float32)
    estimator, alive = xgb.XGBRegressor(n_estimators=1).fit(X, X[:, 0]), weakref.ref(X)
    del X
    assert alive() is None, estimator


def test_threads_may_share_a_matrix_or_a_booster(X, y):
    data = xgb.DMatrix(X, y)
    settings = [{"max_bin": 4 + index % 3, "subsample": 0.7, "seed": index} for index in range(12)]
    shared = xgb.Booster({}, [data])

    def use_shared(index):
        shared.update(data, index)
        return shared.eval(data), shared.inplace_predict(X), shared.save_raw()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda params: xgb.train(params, data, 10).save_raw(), settings))
        list(pool.map(use_shared, range(30)))
    assert together == [xgb.train(params, xgb.DMatrix(X, y), 10).save_raw() for params in settings]
    assert shared.save_raw() == xgb.train({}, data, 30).save_raw()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_can_train_a_booster_that_another_thread_was_training_at_the_fork(run_python):
    run_python("""
        import os, signal, threading, numpy as np, hornbeam as xgb
        X = np.arange(60, dtype=np.float32).reshape(20, 3)
        data, meeting = xgb.DMatrix(X, X[:, 0]), threading.Barrier(2)
        model, expected = xgb.train({}, data, 1), xgb.train({}, data, 2).save_raw()

        def stall(margins, data):
            meeting.wait(), meeting.wait()
            return margins, margins

        threading.Thread(target=model.update, args=(data, 1, stall)).start()
        meeting.wait()
        if os.fork() == 0:
            signal.alarm(60)
            model.update(data, 1)
            os._exit(model.save_raw() != expected)
        meeting.wait()
        assert os.wait()[1] == 0
    """)


def test_updating_without_a_number_of_rounds_keeps_them_all(X, y):
    update = {"process_type": "update", "updater": "refresh"}
    data = xgb.DMatrix(X, y)
    first = xgb.train({"max_depth": 1}, data, 12)
    assert xgb.train(update, data, xgb_model=first).num_boosted_rounds() == 12
    assert xgb.train(update, data, 10, xgb_model=first).num_boosted_rounds() == 10
    assert xgb.XGBRegressor(**update).fit(X, y, xgb_model=first).get_booster().num_boosted_rounds() == 12
