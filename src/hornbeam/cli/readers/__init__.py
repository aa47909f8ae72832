"""Reading CSV, Parquet and LIBSVM files as typed columns."""
