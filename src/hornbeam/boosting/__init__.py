"""Boosting itself: a model bound to data, gaining a round at a time."""
