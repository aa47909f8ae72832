"""Everything that needs Numba. It is imported only when a kernel is missing from the cache."""
