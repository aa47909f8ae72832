"""A report's contents, and the page that holds them."""

import html
from dataclasses import dataclass
from importlib.resources import files
from string import Template

import orjson

from hornbeam.model.files import warn_if_misnamed, write_atomically
from hornbeam.model.inspection.feature_map import PathLike
from hornbeam.reporting.effects import Effect
from hornbeam.reporting.scores import Curve, Score
from hornbeam.reporting.splits import Split

SCRIPTS = ("drawing.js", "gain.js", "explorer.js", "summaries.js", "main.js")


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """Summaries of a model on some data. A notebook shows its page."""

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
    effects: list[tuple[str, list[Effect]]]  # for each output
    splits: list[Split]

    def to_json(self) -> str:
        """All that the page knows. A number that is not finite is null."""
        return orjson.dumps(self, option=orjson.OPT_SERIALIZE_NUMPY).decode()

    def to_html(self) -> str:
        """One page, which loads nothing else."""
        return Template(_asset("page.html")).substitute(
            title=html.escape(self.title),
            style=_asset("page.css"),
            data=self.to_json().replace("<", "\\u003c"),  # so that no name can end the script element
            script="\n".join(map(_asset, SCRIPTS)),
        )

    def save(self, path: PathLike) -> None:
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
