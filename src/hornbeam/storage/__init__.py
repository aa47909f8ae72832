"""What a DMatrix holds: targets, and features as values or only as bins, in memory, pages or a GPU."""
