"""A Booster's trees and importances, for people to read."""

import importlib.util
import os
from typing import Any

import numpy as np

from hornbeam.core.booster.state import State
from hornbeam.core.xgboost_interop import check_for_tools, stands_in_for_xgboost
from hornbeam.errors import warn
from hornbeam.model.files import warn_if_misnamed, write_atomically
from hornbeam.model.files.writing import rounding_obstacle
from hornbeam.model.inspection import dumps, importance
from hornbeam.model.model import Model
from hornbeam.system.interrupts import import_whole, importing
from hornbeam.typing import PathLike

DUMP_SUFFIXES = {
    "text": (".txt", ".text"),
    "json": (".txt", ".text", ".json"),
    "dot": (".txt", ".text", ".dot", ".gv"),
}


class Inspecting(State):
    def get_dump(self, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text") -> list[str]:
        """Each tree as text, json or dot."""
        model = self._model
        if dump_format == "json":
            check_for_tools(model, "a JSON dump", with_marker=True)
        elif dump_format == "text" and stands_in_for_xgboost():
            _warn_if_rounding_matters(model)
        return dumps.dump(model, fmap, with_stats, dump_format)

    def dump_model(
        self, fout: Any, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text"
    ) -> None:
        """Write `get_dump` to a path or an open text file. A dump cannot be loaded."""
        trees = self.get_dump(fmap, with_stats, dump_format)
        if dump_format == "json":
            text = "[\n" + ",\n".join(trees) + "\n]"
        else:
            text = "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees))
        if isinstance(fout, str | os.PathLike):
            write_atomically(fout, text.encode())
            form = dump_format.partition(":")[0]
            warn_if_misnamed(fout, f"a dump in the format {form!r}", DUMP_SUFFIXES[form])
        else:
            fout.write(text)
        if dump_format in ("json", "text") and not stands_in_for_xgboost():  # there `get_dump` has spoken
            _warn_if_rounding_matters(self._model)

    def get_score(self, fmap: PathLike = "", importance_type: str = "weight") -> dict[str, float]:
        """For each feature that is split on: weight, gain, cover, total_gain or total_cover."""
        return importance.scores(self._model, importance_type, fmap)

    def get_fscore(self, fmap: PathLike = "") -> dict[str, float]:
        return self.get_score(fmap)

    def trees_to_dataframe(self) -> Any:
        """A pandas frame with a row for each node."""
        with importing():
            import pandas

        check_for_tools(self._model, "trees_to_dataframe")
        return pandas.DataFrame(dumps.table(self._model)).astype(dumps.TABLE_DTYPES)

    def get_split_value_histogram(
        self, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """The upper edge and the count of each occupied bin of a feature's thresholds."""
        values = importance.split_values(self._model, feature, fmap)
        values = values[np.isfinite(values)]
        distinct = len(np.unique(values))
        counts, edges = np.histogram(values, max(1, distinct if bins is None else min(bins, distinct)))
        table = np.column_stack((edges[1:], counts))[counts > 0]
        if as_pandas and importlib.util.find_spec("pandas"):
            return import_whole("pandas").DataFrame(table, columns=["SplitValue", "Count"])
        return table


def _warn_if_rounding_matters(model: Model) -> None:
    if (obstacle := rounding_obstacle(model)) is not None:
        warn(f"A tool that reads this dump in float32, as it would XGBoost's, will be off: {obstacle}")
