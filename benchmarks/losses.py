"""Test losses, computed outside every library that is timed. Lower is better."""

import numpy as np
from sklearn import metrics


def _cox(times, hazards):
    order = np.argsort(-np.abs(times), kind="stable")
    times, hazards = times[order], hazards[order]
    at_risk = np.cumsum(hazards)[np.searchsorted(-np.abs(times), -np.abs(times), "right") - 1]
    return np.mean(np.log(at_risk / hazards)[times > 0])


def _ndcg_shortfall(test, scores):
    queries = np.split(np.arange(len(scores)), np.flatnonzero(np.diff(test.qid)) + 1)
    scored = [rows for rows in queries if len(rows) > 1 and test.y[rows].any()]
    return 1 - np.mean([metrics.ndcg_score([2 ** test.y[rows] - 1], [scores[rows]], k=10) for rows in scored])


def held_out_loss(job, predictions):
    y, predictions = job.test.y, np.asarray(predictions, float)
    match job.params["objective"]:
        case "binary:logistic":
            return metrics.log_loss(y, predictions)
        case "multi:softprob":
            return -np.log(predictions[np.arange(len(y)), y.astype(int)].clip(1e-16)).mean()
        case "count:poisson":
            return metrics.mean_poisson_deviance(y, predictions)
        case "reg:quantileerror":
            return metrics.mean_pinball_loss(y, predictions, alpha=job.params["quantile_alpha"])
        case "survival:cox":
            return _cox(y, predictions)
        case "survival:aft":
            return metrics.root_mean_squared_error(np.log(y[y > 0]), np.log(predictions[y > 0]))
        case "reg:absoluteerror":
            return metrics.mean_absolute_error(y, predictions)
        case "reg:gamma":
            return metrics.mean_gamma_deviance(y, predictions)
        case "rank:ndcg" | "rank:map" | "rank:pairwise":
            return _ndcg_shortfall(job.test, predictions)
    return metrics.root_mean_squared_error(y, predictions)
