"""Features and targets, from what users hold to the bins that trees are grown on."""
