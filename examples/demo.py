"""Train on the Wisconsin breast cancer table that scikit-learn ships, and score on held-out rows."""

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import hornbeam as xgb

data = load_breast_cancer()
diagnoses = data.target_names[data.target]
X_train, X_test, y_train, y_test = train_test_split(data.data, diagnoses, stratify=diagnoses, random_state=0)

model = xgb.XGBClassifier(n_estimators=200, learning_rate=0.1, max_depth=4).fit(X_train, y_train)

print(
    f"Trained on {len(X_train)} tumours with {X_train.shape[1]} measurements each; tested on {len(X_test)}."
)
print(f"Test accuracy: {model.score(X_test, y_test):.3f}")
print(f"Test AUC: {roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]):.3f}")
print("Most useful:", ", ".join(data.feature_names[model.feature_importances_.argsort()[::-1][:3]]))
