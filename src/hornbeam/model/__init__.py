"""A trained model as plain arrays, with its files and dumps. Nothing here trains."""
