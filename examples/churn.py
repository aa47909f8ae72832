"""Predict who leaves, from a frame with strings and blanks, and tune the model with Optuna.

The customers are made up. Needs pandas and Optuna.
"""

import numpy as np
import optuna
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import hornbeam as xgb

random, count = np.random.default_rng(0), 6000
customers = pd.DataFrame(
    {
        "contract": random.choice(["monthly", "yearly", "two years"], count),
        "payment": random.choice(["card", "transfer", "cheque", None], count),
        "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1800, count), "D"),
        "complaints": random.poisson(0.6, count),
        "rating": np.where(random.random(count) < 0.4, np.nan, random.integers(1, 6, count)),
    }
)
risk = 1.5 * (customers.contract == "monthly") + 0.8 * customers.complaints - 0.6 * customers.rating.fillna(2)
risk += customers.joined.dt.year > 2023
outcome = np.where(risk + random.logistic(size=count) > 0.5, "left", "stayed")
X_train, X_test, y_train, y_test = train_test_split(customers, outcome, random_state=0)


def fit(params):
    # Early stopping holds out rows of its own.
    return xgb.XGBClassifier(n_estimators=1000, early_stopping_rounds=20, **params).fit(X_train, y_train)


def validation_loss(trial):
    trial.suggest_float("learning_rate", 0.02, 0.3, log=True)
    trial.suggest_int("max_depth", 2, 8)
    trial.suggest_int("min_child_samples", 1, 100, log=True)
    return fit(trial.params).best_score


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(validation_loss, n_trials=20)

model = fit(study.best_params)
auc = roc_auc_score(y_test == "left", model.predict_proba(X_test)[:, list(model.classes_).index("left")])
print(f"Test AUC {auc:.3f} with {study.best_params}")
xgb.report(model, X_test, y_test, title="Churn").save("churn.html")
