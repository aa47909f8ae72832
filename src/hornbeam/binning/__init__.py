"""From a table to what trees are grown on: cuts, a bin code for each cell, and the layout of histograms."""
