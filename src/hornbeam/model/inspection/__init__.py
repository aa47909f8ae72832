"""A model's trees for people and tools to read: dumps and importances."""
