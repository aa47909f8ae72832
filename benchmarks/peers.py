"""One job in each library's own terms.

A trainer takes a job and a thread count, and returns None if the library cannot do the job. Otherwise it
returns the function to time, which returns the function that predicts the test set.
"""

from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd
import scipy.sparse


def _estimator_kind(job):
    family = job.params["objective"].split(":")[0]
    return {"binary": "Classifier", "multi": "Classifier", "rank": "Ranker"}.get(family, "Regressor")


def _watches(job):
    return job.estimator or "eval_metric" in job.params


def _predictions(estimator, X):
    if not hasattr(estimator, "predict_proba"):
        return estimator.predict(X)
    chances = estimator.predict_proba(X)
    return chances[:, 1] if chances.shape[1] == 2 else chances


def matrix_for(kind, job, part, **options):
    labels = part.bounds() if job.params["objective"] == "survival:aft" else {"label": part.y}
    return kind(part.X, qid=part.qid, **labels, **options)


def estimator_for(module, job, threads):
    prefix = "Hessboost" if module == "hessboost" else "XGB"
    kind = getattr(import_module(f"{module}.sklearn"), prefix + _estimator_kind(job))
    params = {name: value for name, value in job.params.items() if name != "num_class"}
    return kind(n_estimators=job.rounds, n_jobs=threads, **params)


def _like_xgboost(module, job, threads):
    library, train, test = import_module(module), job.train, job.test
    options = {} if module == "hessboost" else {"nthread": threads}
    estimator = estimator_for(module, job, threads) if job.estimator else None

    def fit_natively():
        hist = module != "hessboost" and job.params.get("tree_method", "hist") == "hist"
        kind = partial(library.QuantileDMatrix, max_bin=job.params["max_bin"]) if hist else library.DMatrix
        data, watching = matrix_for(kind, job, train, **options), {}
        if "eval_metric" in job.params:
            valid = matrix_for(kind, job, test, **options, **{"ref": data} if hist else {})
            watching = {"evals": [(valid, "test")], "verbose_eval": False}
        booster = library.train(job.params | {"nthread": threads}, data, job.rounds, **watching)
        return lambda: booster.predict(library.DMatrix(test.X))

    def fit_estimator():
        queries = {} if train.qid is None else {"qid": train.qid, "eval_qid": [test.qid]}
        estimator.fit(train.X, train.y, eval_set=[(test.X, test.y)], verbose=False, **queries)
        return lambda: _predictions(estimator, test.X)

    return fit_estimator if job.estimator else fit_natively


LIGHTGBM_OBJECTIVES = {
    "binary:logistic": "binary",
    "multi:softprob": "multiclass",
    "reg:squarederror": "l2",
    "reg:quantileerror": "quantile",
    "count:poisson": "poisson",
    "rank:ndcg": "lambdarank",
    "reg:absoluteerror": "l1",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
}
LIGHTGBM_METRICS = {
    "logloss": "binary_logloss",
    "error": "binary_error",
    "aucpr": "average_precision",
    "mlogloss": "multi_logloss",
    "merror": "multi_error",
    **{name: name for name in ("auc", "rmse", "mae", "mape", "quantile")},
}


def lightgbm_params(job, threads, quantized=False):
    params = dict(job.params)
    objective = LIGHTGBM_OBJECTIVES.get(params.pop("objective"))
    if objective is None or params.keys() & {"tree_method", "num_parallel_tree"}:
        return None
    params.pop("grow_policy", None)
    leaves = params.pop("max_leaves", 2 ** params["max_depth"])
    if objective == "quantile":
        params["alpha"] = params.pop("quantile_alpha")
    params["min_split_gain"] = params.pop("gamma", 0)
    if (metric := params.pop("eval_metric", None)) in LIGHTGBM_METRICS:  # otherwise the objective's own
        params["metric"] = (
            "auc_mu" if (metric, objective) == ("auc", "multiclass") else LIGHTGBM_METRICS[metric]
        )
    params |= {
        "objective": objective,
        "num_leaves": leaves,
        "max_bin": params["max_bin"] - 1,
        "min_child_samples": 1,
    }
    return params | {"n_jobs": threads, "verbose": -1, "subsample_freq": 1, "use_quantized_grad": quantized}


def _lightgbm(quantized, job, threads):
    import lightgbm

    params, train, test = lightgbm_params(job, threads, quantized), job.train, job.test
    if params is None:
        return None
    groups = [
        None if part.qid is None else np.unique(part.qid, return_counts=True)[1] for part in (train, test)
    ]

    def fit():
        data = lightgbm.Dataset(train.X, train.y, group=groups[0])
        watched = (
            [lightgbm.Dataset(test.X, test.y, group=groups[1], reference=data)] if _watches(job) else None
        )
        booster = lightgbm.train(
            params, data, job.rounds, valid_sets=watched, callbacks=[lightgbm.record_evaluation({})]
        )
        return lambda: booster.predict(test.X)

    return fit


def _numeric(X):
    """Whether a library that takes only dense numbers can do the same job."""
    return not scipy.sparse.issparse(X) and not (
        isinstance(X, pd.DataFrame) and (X.dtypes == "category").any()
    )


def _bonsai(job, threads):
    import bonsai

    if "tree_method" in job.params or not _numeric(job.train.X):
        return None
    try:
        params = bonsai.interop.from_xgboost(
            job.params
            | {"n_estimators": job.rounds, "nthread": threads, "max_bin": job.params["max_bin"] - 1}
        )
    except ValueError:
        return None
    params |= {"tree.min_data_in_leaf": 1, "tree.max_depth": job.params["max_depth"] or 64}

    def floats(array):
        return np.ascontiguousarray(array, np.float32)

    def fit():
        watched = (floats(job.test.X), floats(job.test.y)) if _watches(job) else None
        model = bonsai.train(params, floats(job.train.X), floats(job.train.y), eval_set=watched)
        return partial(
            model.predict_proba if "num_class" in job.params else model.predict, floats(job.test.X)
        )

    return fit


def _daal4py(job, threads):
    import daal4py

    params, train = dict(job.params), job.train
    objective, classes = params.pop("objective"), params.pop("num_class", 2)
    options = {
        "maxTreeDepth": params.pop("max_depth"),
        "shrinkage": params.pop("learning_rate"),
        "lambda_": params.pop("reg_lambda"),
        "maxBins": params.pop("max_bin"),
        "minObservationsInLeafNode": int(params.pop("min_child_weight")),
    }
    known = objective in ("binary:logistic", "multi:softprob", "reg:squarederror")
    if params or job.estimator or not known or not _numeric(train.X) or np.isnan(train.X).any():
        return None
    options |= {"fptype": "float", "splitMethod": "inexact", "maxIterations": job.rounds, "minBinSize": 1}
    daal4py.daalinit(threads)

    def fit():
        y = train.y.astype(np.float32)[:, None]
        if objective == "reg:squarederror":
            model = daal4py.gbt_regression_training(**options).compute(train.X, y).model
            return lambda: (
                daal4py.gbt_regression_prediction("float").compute(job.test.X, model).prediction[:, 0]
            )
        model = daal4py.gbt_classification_training(classes, **options).compute(train.X, y).model
        predictor = daal4py.gbt_classification_prediction(
            classes, "float", resultsToEvaluate="computeClassProbabilities"
        )
        return lambda: predictor.compute(job.test.X, model).probabilities[
            :, 1 if classes == 2 else slice(None)
        ]

    return fit


TRAINERS = {
    "hornbeam": partial(_like_xgboost, "hornbeam"),
    "xgboost": partial(_like_xgboost, "xgboost"),
    "lightgbm": partial(_lightgbm, False),
    "lightgbm-quantized": partial(_lightgbm, True),
    "hessboost": partial(_like_xgboost, "hessboost"),
    "bonsai": _bonsai,
    "daal4py": _daal4py,
}
