"""The kernels that take rows through trees. Each is the quickest for some shape of job."""
