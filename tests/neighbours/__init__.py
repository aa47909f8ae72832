"""Other tools that take XGBoost models: `make neighbours`."""
