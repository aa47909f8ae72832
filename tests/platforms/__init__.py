"""The built wheels on other systems. `make test-arm` and `make test-windows` run these."""
