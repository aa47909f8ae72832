"""DuckDB, kept to local files and to the extensions built into it."""

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    connection.execute(
        "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false"
    )
    return connection


def summary(error: duckdb.Error) -> str:
    """DuckDB's message without its advice, which names options that the command does not have."""
    text = str(error).partition("Possible ")[0].partition("\n\n")[0]
    return " ".join(text.split()).partition("Error: ")[2][:400] or type(error).__name__
