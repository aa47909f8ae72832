"""DuckDB, kept to local files and to the extensions built into it."""

from pathlib import Path

import duckdb


def connect(scratch: Path, threads: int | None = None) -> duckdb.DuckDBPyConnection:
    """A database in memory, which spills to `scratch` and reads times as UTC."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(scratch / "duckdb"),
            **({"threads": threads} if threads and threads > 0 else {}),
        }
    )
    connection.execute(
        "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false"
    )
    connection.execute("SET streaming_buffer_size = '32MB'")  # with less, its threads wait for the reader
    # These make a join of each IN list, and take time quadratic in the number of columns.
    connection.execute("SET disabled_optimizers = 'in_clause,common_subexpressions'")
    return connection


def literal(text: str) -> str:
    """Text as an SQL literal. A streamed query takes no parameters, and DuckDB 1 imports pandas for any."""
    return "'" + text.replace("'", "''") + "'"


def cause_of(error: Exception) -> str:
    """A reader's message without its advice, which names options that the command does not have."""
    text = " ".join(str(error).partition("Possible ")[0].partition("\n\n")[0].split())
    return text.split("Error: ", 1)[-1][:400] or type(error).__name__
