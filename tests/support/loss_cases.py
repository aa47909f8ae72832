"""Small problems for every objective, in Hornbeam's terms and in XGBoost's."""

import json
from dataclasses import dataclass, field, replace

import numpy as np
import xgboost

from hornbeam.data.gradients import Gradients
from hornbeam.data.targets import read_targets
from hornbeam.metrics import make_metric
from hornbeam.objectives import make_objective
from hornbeam.params import read_params
from hornbeam.runtime.team import Team

NEEDS = {
    "reg:quantileerror": {"quantile_alpha": [0.2, 0.5, 0.9]},
    "reg:expectileerror": {"expectile_alpha": [0.2, 0.5, 0.9]},
    "multi:softprob": {"num_class": 3},
    "multi:softmax": {"num_class": 3},
}


@dataclass(frozen=True)
class Case:
    params: dict
    margins: np.ndarray  # (rows, outputs)
    info: dict = field(default_factory=dict)  # label, weight, group and bounds, as DMatrix takes them

    @property
    def rows(self):
        return len(self.margins)

    def having(self, **info):
        return replace(self, info=self.info | info)

    def weighted(self):
        count = len(self.info.get("group", self.margins))
        return self.having(weight=np.random.default_rng(1).integers(1, 9, count) / 4)

    def take(self, rows):
        return Case(self.params, self.margins[rows], {name: each[rows] for name, each in self.info.items()})

    def targets(self):
        return read_targets(self.rows, **self.info)

    def objective(self):
        return make_objective(read_params(self.params), self.targets())

    def intercept(self, threads=1):
        with Team(threads) as team:
            return self.objective().intercept(team)

    def gradients(self, threads=1, rounds=1, objective=None):
        """Weighted, as (2, rows, outputs)."""
        objective = objective or self.objective()
        gradients = Gradients.empty(objective.outputs, self.rows)
        gradients.margins[:] = self.margins.T
        with Team(threads) as team:
            fill = objective.bind(gradients, team)
            for round_number in range(rounds):
                fill(round_number)
        weights = 1.0 if objective.weights is None else objective.weights
        return np.array([(gradients.grad * weights).T, (gradients.hess * weights).T], np.float64)

    def metric(self, name, threads=1):
        with Team(threads) as team:
            metric = make_metric(name, read_params(self.params), self.targets(), self.margins.shape[1], team)
            return metric(np.ascontiguousarray(self.margins.T))

    def matrix(self, **more):
        return xgboost.DMatrix(np.arange(self.rows)[:, None], **self.info, **more)

    def xgboost_gradients(self, rounds=1):
        """Read from trees with a leaf for each row, refreshed under the objective but adding nothing."""
        matrix, shape = self.matrix(base_margin=self.margins), self.margins.shape
        params = self.params | {"nthread": 1, "eta": 0, "base_score": [0.5] * shape[1]}
        growing = {"tree_method": "exact", "lambda": 0, "max_depth": 12, "max_delta_step": 0}
        booster = xgboost.Booster(params | growing, [matrix])
        ramp = np.broadcast_to(np.arange(self.rows, dtype=float)[:, None], shape)
        for round_number in range(rounds):
            booster.boost(matrix, round_number, grad=ramp, hess=np.ones(shape))
        update = {"process_type": "update", "updater": "refresh", "refresh_leaf": 0, "lambda": 1}
        booster = xgboost.train(params | update, matrix, rounds, xgb_model=booster.save_raw())
        leaves = booster.predict(matrix, pred_leaf=True).reshape(self.rows, -1).astype(int).T[-shape[1] :]
        trees = saved(booster)["gradient_booster"]["model"]["trees"][-shape[1] :]
        weights, hess = (
            np.array([np.array(tree[key])[rows] for tree, rows in zip(trees, leaves, strict=True)]).T
            for key in ("base_weights", "sum_hessian")
        )
        return np.array([-weights * (hess + 1), hess])

    def xgboost_base_score(self):
        booster = xgboost.train(self.params | {"nthread": 1}, self.matrix(), 1)
        return np.array(json.loads(saved(booster)["learner_model_param"]["base_score"]))

    def xgboost_booster(self, **params):
        matrix = self.matrix(base_margin=self.margins)
        return xgboost.Booster(self.params | {"nthread": 1} | params, [matrix]), matrix

    def xgboost_metric(self, name):
        booster, matrix = self.xgboost_booster(eval_metric=name)
        return float(booster.eval(matrix).rsplit(":", 1)[1])


def saved(booster):
    return json.loads(booster.save_raw("json"))["learner"]


def _info(objective, random, rows):
    amounts = random.gamma(4, 0.5, rows)
    match objective.split(":"):
        case ["rank", kind]:
            cuts = np.sort(random.choice(np.arange(4, rows - 3, 4), rows // 40, replace=False))
            label = random.integers(0, 2 if kind == "map" else 5, rows)
            return {"label": label, "group": np.diff(cuts, prepend=0, append=rows)}
        case ["survival", "aft"]:
            kind = np.arange(rows) % 4  # exact, open above, open below, closed
            upper = np.choose(kind, [amounts, np.inf, amounts, amounts * 2])
            return {"label_lower_bound": np.where(kind == 2, 0, amounts), "label_upper_bound": upper}
        case ["survival", "cox"]:
            return {"label": amounts * random.choice([-1, 1, 1], rows)}
        case ["multi", _]:
            return {"label": random.choice(3, rows, p=[0.2, 0.3, 0.5])}
        case ["binary", _] | ["reg", "logistic"]:
            return {"label": (random.random(rows) < 0.3) * 1.0}
        case ["count", _] | ["reg", "tweedie"]:
            return {"label": random.poisson(1.5, rows)}
    return {"label": amounts}


def case_for(objective, rows=203, **params):
    random = np.random.default_rng(0)
    params = {"objective": objective} | NEEDS.get(objective, {}) | params
    outputs = params.get("num_class") or len(params.get("quantile_alpha", params.get("expectile_alpha", [0])))
    margins = random.normal(0.5, 0.7, (rows, outputs)).astype(np.float32).astype(np.float64)
    return Case(params, margins, _info(objective, random, rows))
