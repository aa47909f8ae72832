"""Tests of an installed wheel. `make test-wheel` builds one as `pip install .` does, and runs them."""
