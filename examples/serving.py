"""Serve a model that XGBoost trained, with a reason for each answer. Needs XGBoost to make the model."""

import numpy as np
import xgboost
from sklearn.datasets import load_breast_cancer

import hornbeam

tumours = load_breast_cancer()
theirs = xgboost.XGBClassifier(n_estimators=100).fit(tumours.data, tumours.target)
theirs.save_model("tumours.json")

# The server. Threads may share the model.
model = hornbeam.Booster(model_file="tumours.json")


def answer(measurements):
    row = np.array([measurements], np.float32)
    contributions, _ = hornbeam.interpret.shap_values(model, row)
    reason = tumours.feature_names[np.abs(contributions[0]).argmax()]
    return {"benign": float(model.inplace_predict(row)[0]), "mostly because of": str(reason)}


print(answer(tumours.data[0]))
difference = np.abs(model.inplace_predict(tumours.data) - theirs.predict_proba(tumours.data)[:, 1]).max()
print(f"Largest difference from XGBoost: {difference:.1e}")
