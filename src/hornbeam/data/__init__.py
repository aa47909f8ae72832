"""Features and targets: reading what users hold into tables, in memory or in pages."""
