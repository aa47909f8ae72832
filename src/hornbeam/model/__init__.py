"""A trained model as plain arrays: its trees, predictions and files. Nothing here trains."""
