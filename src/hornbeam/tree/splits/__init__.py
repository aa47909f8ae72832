"""Finding the best split of a node: from histograms, or by the sorted scan of `exact`."""
