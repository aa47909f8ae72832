"""Whether a score should rise or fall."""

from hornbeam.errors import warn
from hornbeam.metrics import METRICS, is_maximised

# scikit-learn's functions that compare predictions with labels.
RISING = frozenset(
    (
        *("accuracy_score", "average_precision_score", "balanced_accuracy_score", "cohen_kappa_score"),
        *("d2_absolute_error_score", "d2_brier_score", "d2_log_loss_score", "d2_pinball_score"),
        *("d2_tweedie_score", "dcg_score", "explained_variance_score", "f1_score", "fbeta_score"),
        *("jaccard_score", "label_ranking_average_precision_score", "matthews_corrcoef", "ndcg_score"),
        *("precision_score", "r2_score", "recall_score", "roc_auc_score", "top_k_accuracy_score"),
    )
)
FALLING_ENDINGS = ("_error", "_loss", "_deviance")


def is_higher_better(metric: str) -> bool:
    """Whether early stopping should maximise a metric. A guess from its name gives a warning."""
    if metric.partition("@")[0] in METRICS:
        return is_maximised(metric)
    if metric in RISING or metric.endswith(FALLING_ENDINGS):
        return metric in RISING
    guess = metric.startswith(("auc", "pre", "map", "ndcg"))  # as XGBoost guesses
    warn(
        f"Early stopping takes a {'higher' if guess else 'lower'} {metric!r} to be better. "
        "To choose, pass `maximize` to train, cv or EarlyStopping."
    )
    return guess
