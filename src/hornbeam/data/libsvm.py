"""LIBSVM text files, plain or compressed."""

import os
import zlib
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

from hornbeam.data.dataset import Dataset
from hornbeam.data.reading import read_table
from hornbeam.data.targets import read_targets
from hornbeam.errors import HornbeamError

ZERO_BASED: dict[str, bool | str] = {"0": True, "1": False, "-1": "auto"}  # by XGBoost's indexing_mode


def read_libsvm(location: str | os.PathLike[str], **options: Any) -> Dataset:
    """Read `path` or `path?format=libsvm`. `options` go to `read_table`."""
    from sklearn.datasets import load_svmlight_file

    path, zero_based = _parse(os.fspath(location))
    try:
        features, labels, qid = load_svmlight_file(path, zero_based=zero_based, query_id=True)
    except OSError as error:
        raise HornbeamError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, OverflowError, EOFError, zlib.error) as error:
        raise HornbeamError(f"{path} is not a LIBSVM file: {str(error)[:200]}") from error
    if not len(labels):
        raise HornbeamError(f"{path} has no rows.")
    if len(qid) not in (0, len(labels)):
        raise HornbeamError(f"{path} has a qid on only {len(qid)} of its {len(labels)} rows.")
    if options.get("feature_names") is not None:
        features.resize(len(labels), max(features.shape[1], len(options["feature_names"])))
    table, schema = read_table(features, **options)
    targets = read_targets(len(labels), label=labels, qid=qid if len(qid) else None)
    return Dataset(table, replace(schema, open_ended=schema.names is None and schema.types is None), targets)


def _parse(location: str) -> tuple[str, bool | str]:
    """The path, and scikit-learn's `zero_based`."""
    path, mark, query = location.rpartition("?")
    if not mark or os.path.exists(location):
        return os.path.expanduser(location), True
    settings = dict(parse_qsl(query.partition("#")[0]))
    mode = settings.pop("indexing_mode", "0")
    if settings != {"format": "libsvm"} or mode not in ZERO_BASED:
        raise HornbeamError(
            f"A path may end in ?format=libsvm, with an indexing_mode of 0, 1 or -1, but not in ?{query}. "
            "Read other files into a frame."
        )
    return os.path.expanduser(path), ZERO_BASED[mode]
