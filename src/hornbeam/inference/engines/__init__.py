"""The kernels that take rows through trees. Each is the quickest somewhere: see `engine_choice.py`."""
