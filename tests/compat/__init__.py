"""The interface as programs written for XGBoost use it."""
