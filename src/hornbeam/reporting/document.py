"""A report's contents, and the page that holds them."""

import html
from dataclasses import dataclass
from importlib.resources import files
from string import Template

import orjson

from hornbeam.model.files import warn_if_misnamed, write_atomically
from hornbeam.reporting.effects import Effect
from hornbeam.reporting.scores import Curve, Score
from hornbeam.reporting.splits import Split
from hornbeam.typing import PathLike

SCRIPTS = ("drawing.js", "gain.js", "explorer.js", "summaries.js", "main.js")


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """Summaries of a model on some data, as `hornbeam.report` makes them. A notebook shows their page.

    Attributes
    ----------
    title : str
        The page's heading.
    objective : str
        The model's objective.
    rounds, features, outputs : int
        The model's size. `rounds` counts those that predict.
    rows, sampled_rows : int
        The rows of the data, and of the sample behind `scores`, `curves` and `effects`.
    min_rows : int
        The fewest rows behind any mark.
    scores : dict of str to Score
        By metric. It is empty if the data has no labels.
    curves : list of Curve
        Each metric round by round: on this data, and on the evaluation sets of training.
    importance : dict of str to list of (str, float)
        For each kind of importance, the top features and their values, largest first.
    effects : list of (str, list of Effect)
        For each output, its name and its strongest features.
    splits : list of Split
        The splits that the explorer shows.

    Examples
    --------
    >>> import json
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> data = xgb.DMatrix(X, 2 * X[:, 1])
    >>> report = xgb.report(xgb.train({}, data, 5), data)
    >>> report.importance["total_gain"][0][0]
    'f1'
    >>> json.loads(report.to_json())["rounds"]
    5
    """

    title: str
    objective: str
    rounds: int
    features: int
    outputs: int
    rows: int
    sampled_rows: int
    min_rows: int
    scores: dict[str, Score]
    curves: list[Curve]
    importance: dict[str, list[tuple[str, float]]]
    effects: list[tuple[str, list[Effect]]]
    splits: list[Split]

    def to_json(self) -> str:
        """Give all that the page knows, as JSON.

        Returns
        -------
        str
            An object with a key for each attribute. A number that is not finite is null.
        """
        return orjson.dumps(self, option=orjson.OPT_SERIALIZE_NUMPY).decode()

    def to_html(self) -> str:
        """Give the page.

        Returns
        -------
        str
            A whole HTML document, which holds its own data, styles and scripts.
        """
        return Template(_asset("page.html")).substitute(
            title=html.escape(self.title),
            style=_asset("page.css"),
            data=self.to_json().replace("<", "\\u003c"),  # so that no name can end the script element
            script="\n".join(map(_asset, SCRIPTS)),
        )

    def save(self, path: PathLike) -> None:
        """Write the page to a file, whole or not at all.

        Parameters
        ----------
        path : str or path
            Where to write. Its name should end in ``.html``.
        """
        write_atomically(path, self.to_html().encode())
        warn_if_misnamed(path, "plain HTML", (".html", ".htm"))

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and names apart from the notebook's.
        return (
            f'<iframe title="{html.escape(self.title)}" sandbox="allow-scripts" '
            'style="width:100%;height:85vh;min-height:600px;border:0" '
            f'srcdoc="{html.escape(self.to_html())}"></iframe>'
        )

    def __repr__(self) -> str:
        scores = "".join(f", {name} {score.value:.4g}" for name, score in self.scores.items())
        return f"<Report: {self.objective}, {self.rounds} rounds, {self.rows} rows{scores}>"


def _asset(name: str) -> str:
    return (files("hornbeam.reporting") / "page" / name).read_text("utf-8")
