"""Trees for people and tools to read, in XGBoost's three forms and as the rows of a table."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from hornbeam.errors import HornbeamError
from hornbeam.model.forest import Tree
from hornbeam.model.inspection.feature_map import FeatureMap, features_of
from hornbeam.model.inspection.outline import LeafOutline, NodeOutline, SplitOutline, outlines
from hornbeam.model.model import Model
from hornbeam.typing import PathLike

TABLE_DTYPES = {
    **dict.fromkeys(("Tree", "Target", "Node"), "Int64"),
    **dict.fromkeys(("ID", "Feature"), "string"),
    "Split": "Float64",
    **dict.fromkeys(("Yes", "No", "Missing"), "string"),
    **dict.fromkeys(("Gain", "Cover"), "Float64"),
    "Category": "object",
}
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def dump(model: Model, fmap: PathLike = "", with_stats: bool = False, format: str = "text") -> list[str]:
    """One string for each tree. `format` is text, json, dot, or `dot:` and the graph's options as JSON."""
    features = features_of(model.schema, fmap)
    form, _, options = str(format).partition(":")
    if form not in ("text", "json", "dot") or (options and form != "dot"):
        raise HornbeamError(f"dump_format must be 'text', 'json' or 'dot', not {format!r}.")
    writer = _Dot(features, with_stats, options) if form == "dot" else WRITERS[form](features, with_stats)
    return [writer.tree(nodes) for nodes in outlines(model, features)]


def table(model: Model) -> dict[str, list[Any]]:
    """The columns of `trees_to_dataframe`, whose types are `TABLE_DTYPES`."""
    features = features_of(model.schema)
    rows = [
        row
        for position, nodes in enumerate(outlines(model, features))
        for node in sorted(nodes)
        for row in _rows(position, model.forest.trees[position], node, features)
    ]
    return {name: [row[index] for row in rows] for index, name in enumerate(TABLE_DTYPES)}


def _rows(position: int, tree: Tree, node: NodeOutline, features: FeatureMap) -> Iterator[tuple[Any, ...]]:
    """A node's rows in `table`: one for a split, and one for each output of a leaf."""
    name = f"{position}-{node.id}"
    if isinstance(node, LeafOutline):
        for target, value in enumerate(node.values, tree.output):
            yield position, target, node.id, name, "Leaf", None, None, None, None, value, node.cover, None
    else:
        output = tree.output if tree.values.shape[1] == 1 else None
        test = (features.name(node.feature), node.threshold)
        children = (f"{position}-{node.yes}", f"{position}-{node.no}", f"{position}-{node.missing}")
        yield position, output, node.id, name, *test, *children, node.gain, node.cover, node.codes or None


def _one_line(text: str) -> str:
    """The text with its control characters escaped."""
    return CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _abridged(values: list[float]) -> str:
    if len(values) == 1:
        return f"{values[0]:.9g}"
    texts = [f"{value:.9g}" for value in values]
    return f"[{', '.join(texts if len(texts) <= 3 else [*texts[:2], '...', texts[-1]])}]"


class _Writer:
    """Writes trees in one of the forms of a dump."""

    def __init__(self, features: FeatureMap, with_stats: bool) -> None:
        self.with_stats = with_stats
        self.name = cache(lambda feature: self.escaped(features.name(feature)))

    def escaped(self, text: str) -> str:
        return _one_line(text)

    def tree(self, nodes: list[NodeOutline]) -> str:
        raise NotImplementedError

    def question(self, node: SplitOutline) -> str:
        if node.codes:
            return f"{self.name(node.feature)}:{{{','.join(map(str, node.codes))}}}"
        return self.name(node.feature) + ("" if node.is_indicator else f"<{node.condition}")

    def stats(self, node: NodeOutline, before: str) -> str:
        if not self.with_stats:
            return ""
        gain = f"{before}gain={node.gain:.9g}" if isinstance(node, SplitOutline) else ""
        return f"{gain}{before}cover={node.cover:.9g}"


class _Text(_Writer):
    """An indented line for each node."""

    def tree(self, nodes: list[NodeOutline]) -> str:
        return "".join([f"{self.line(node)}{self.stats(node, ',')}\n" for node in nodes])

    def line(self, node: NodeOutline) -> str:
        start = "\t" * node.depth + str(node.id)
        if isinstance(node, LeafOutline):
            return f"{start}:leaf={_abridged(node.values)}"
        missing = "" if node.is_indicator else f",missing={node.missing}"
        return f"{start}:[{self.question(node)}] yes={node.yes},no={node.no}{missing}"


class _Json(_Writer):
    """Nested objects, spaced as XGBoost spaces them."""

    def escaped(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    def tree(self, nodes: list[NodeOutline]) -> str:
        parts = []
        for node, next_depth in zip(nodes, [*(node.depth for node in nodes[1:]), 0], strict=True):
            parts.append("  " * (node.depth + 1))
            if isinstance(node, SplitOutline):
                parts.append(self.split(node))
            else:
                parts.append(self.leaf(node))
                parts += ("\n" + "  " * depth + "]}" for depth in range(node.depth, next_depth, -1))
                parts.append(", \n" if next_depth else "")
        return "".join(parts)

    def leaf(self, node: LeafOutline) -> str:
        values = ", ".join([f"{value:.9g}" for value in node.values])
        values = values if len(node.values) == 1 else f"[{values}]"
        cover = f', "cover": {node.cover:.9g} ' if self.with_stats else ""
        return f'{{ "nodeid": {node.id}, "leaf": {values} {cover}}}'

    def split(self, node: SplitOutline) -> str:
        test = f'"yes": {node.yes}, "no": {node.no}'
        if not node.is_indicator:
            condition = str(node.codes) if node.codes else node.condition.replace("inf", "Infinity")
            test = f'"split_condition": {condition}, {test}, "missing": {node.missing}'
        stats = f', "gain": {node.gain:.9g}, "cover": {node.cover:.9g}' if self.with_stats else ""
        head = f'"nodeid": {node.id}, "depth": {node.depth}, "split": {self.name(node.feature)}'
        return f'{{ {head}, {test} {stats.replace("inf", "Infinity")}, "children": [\n'


class _Dot(_Writer):
    """A graph for Graphviz."""

    def __init__(self, features: FeatureMap, with_stats: bool, options: str) -> None:
        super().__init__(features, with_stats)
        try:
            given = json.loads(options or "{}")
            self.graph = self.attributes(given.get("graph_attrs", {}))
            self.split_style = self.style(given.get("condition_node_params", {}))
            self.leaf_style = self.style(given.get("leaf_node_params", {}))
            colours = {"yes_color": "#FF0000", "no_color": "#0000FF"} | given.get("edge", {})
        except (ValueError, AttributeError, TypeError):
            raise HornbeamError(f"The options of a dot dump must be JSON objects, not {options!r}.") from None
        self.colours = {answer: self.escaped(str(colours[f"{answer}_color"])) for answer in ("yes", "no")}

    def escaped(self, text: str) -> str:
        return _one_line(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    def attributes(self, given: Mapping[str, Any]) -> list[str]:
        names = {name if name.isidentifier() else f'"{self.escaped(name)}"': name for name in sorted(given)}
        return [f'{written}="{self.escaped(str(given[name]))}"' for written, name in names.items()]

    def style(self, given: Mapping[str, Any]) -> str:
        return "".join(f"{attribute} " for attribute in self.attributes(given))

    def tree(self, nodes: list[NodeOutline]) -> str:
        graph = "".join(f"    graph [ {attribute} ]\n" for attribute in ("rankdir=TB", *self.graph))
        return "digraph {\n" + graph + "".join(map(self.node, nodes)) + "}"

    def node(self, node: NodeOutline) -> str:
        stats = self.stats(node, "\n")
        if isinstance(node, LeafOutline):
            return f'\n    {node.id} [ label="leaf={_abridged(node.values)}{stats}" {self.leaf_style}]\n'
        edges = self.edge(node, node.left) + self.edge(node, node.left + 1)
        return f'\n    {node.id} [ label="{self.question(node)}{stats}" {self.split_style}]\n{edges}'

    def edge(self, node: SplitOutline, child: int) -> str:
        answer = "yes" if child == node.yes else "no"
        label = f"{answer}, missing" if child == node.missing else answer
        return f'    {node.id} -> {child} [label="{label}" color="{self.colours[answer]}"]\n'


WRITERS = {"text": _Text, "json": _Json}
