"""Reading what users hold, such as arrays, frames and sparse matrices, into tables."""
