"""What users time besides a fit. Each use gives the call to time, or None if a library has no such thing."""

import os
from functools import partial, wraps
from importlib import import_module

import numpy as np
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GridSearchCV

from benchmarks.peers import estimator_for, lightgbm_params, matrix_for

LIKE_XGBOOST = ("hornbeam", "xgboost", "hessboost")
FOLDS, GRID, EXPLAINED_ROWS = 3, {"learning_rate": [0.1, 0.3]}, 2000


def _cross_validate(name, job, threads, folder):
    if name == "lightgbm" and job.train.qid is None and (params := lightgbm_params(job, threads)):
        lightgbm = import_module(name)
        options = {"nfold": FOLDS, "stratified": False}
        return lambda: lightgbm.cv(params, lightgbm.Dataset(job.train.X, job.train.y), job.rounds, **options)
    if name in LIKE_XGBOOST:
        library, params = import_module(name), job.params | {"nthread": threads}
        return lambda: library.cv(
            params, matrix_for(library.DMatrix, job, job.train), job.rounds, nfold=FOLDS
        )


def _search_grid(name, job, threads, folder):
    if job.train.qid is not None or job.params["objective"].startswith("survival"):
        return _cross_validate(name, job, threads, folder)
    if name in LIKE_XGBOOST:
        search = GridSearchCV(estimator_for(name, job, threads), GRID, cv=2, error_score="raise")
        return lambda: search.fit(job.train.X, job.train.y).best_score_


def _fit_from_a_file(name, job, threads, folder):
    path = os.path.join(folder, "table.libsvm")
    if name == "hornbeam":
        dump_svmlight_file(job.train.X, job.train.y, path, query_id=job.train.qid)
    if name == "lightgbm" and job.train.qid is None and (params := lightgbm_params(job, threads)):
        lightgbm = import_module(name)
        return lambda: lightgbm.train(params, lightgbm.Dataset(path), job.rounds)
    if name in LIKE_XGBOOST[:2]:
        library, params = import_module(name), job.params | {"nthread": threads}

        def fit():
            data = library.DMatrix(f"{path}?format=libsvm")
            if params["objective"] == "survival:aft":
                data.set_info(**job.train.bounds())
            return library.train(params, data, job.rounds)

        return fit


def _with_model(use):
    """Every library gets the same model, which Hornbeam trained."""

    @wraps(use)
    def load_and_use(name, job, threads, folder):
        if name not in LIKE_XGBOOST:
            return None
        library, path = import_module(name), os.path.join(folder, "model.ubj")
        if name == "hornbeam":
            data = matrix_for(library.DMatrix, job, job.train)
            library.train(job.params | {"sparse_absent": "missing"}, data, job.rounds).save_model(path)
        load = (
            partial(library.Booster, path)
            if name == "hessboost"
            else partial(library.Booster, None, None, path)
        )
        if name != "hessboost":
            (model := load()).set_param("nthread", threads)
        return use(library, load() if name == "hessboost" else model, load, job, folder)

    return load_and_use


@_with_model
def _predict(library, model, load, job, folder):
    return partial(model.predict if library.__name__ == "hessboost" else model.inplace_predict, job.train.X)


@_with_model
def _explain(library, model, load, job, folder):
    X = job.train.take(np.arange(min(len(job.train.y), EXPLAINED_ROWS))).X
    return lambda: model.predict(library.DMatrix(X), pred_contribs=True)


@_with_model
def _save_and_load(library, model, load, job, folder):
    def both():
        model.save_model(os.path.join(folder, f"{library.__name__}.ubj"))
        load()

    return both


USES = {
    "cv": _cross_validate,
    "grid search": _search_grid,
    "fit from a file": _fit_from_a_file,
    "predict": _predict,
    "SHAP": _explain,
    "save and load": _save_and_load,
}
FITS = {"cv": FOLDS, "grid search": 4, "fit from a file": 2}  # about how many fits each is worth
