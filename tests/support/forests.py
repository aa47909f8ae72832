"""Random models and tables, and plain twins of prediction to check them with."""

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.data.table import Sparse
from hornbeam.model.forest import NODE, Tree
from hornbeam.model.model import Model
from hornbeam.params import Params

CODES = np.array([0, 1, 2, 3, 5, 30, 31, 32, 300, 5000, 10_000_000])
ODD_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, -1.0, -0.5, 1.5, 1e30]


def random_tree(rng, columns, depth, *, categorical=(), width=1, output=0, stop=0.15, chain=False):
    nodes, levels, categories = [np.zeros((), NODE)], [0], []
    nodes[0]["cover"] = 1000
    for index, node in enumerate(nodes):
        stops = index % 2 if chain else rng.random() < stop
        if levels[index] == depth or stops:
            continue
        node["feature"], node["left"], node["default_left"] = (
            rng.integers(columns),
            len(nodes),
            rng.integers(2),
        )
        node["threshold"] = rng.choice(
            [rng.normal(), 0.0, 1.5, np.inf, -np.inf], p=[0.9, 0.04, 0.04, 0.01, 0.01]
        )
        if chain:
            node["threshold"] = rng.normal(-3, 0.5)
        if node["feature"] in categorical:
            codes = np.unique(rng.choice(CODES, 4))
            node["first_category"], node["category_count"] = len(categories), len(codes)
            categories += list(codes)
        share = rng.uniform(0.001, 0.02) if chain else rng.uniform(0.05, 0.95)
        for part in (share, 1 - share):
            nodes.append(np.zeros((), NODE))
            nodes[-1]["cover"] = part * node["cover"]
            levels.append(levels[index] + 1)
    table = np.array(nodes, NODE)
    values = (rng.normal(size=(len(table), width)) * (table["left"] == 0)[:, None]).astype(np.float32)
    return Tree(table, values, values, np.array(categories, np.int32), output)


def random_model(rng, columns=6, depth=5, rounds=12, *, outputs=1, vector=False, **shape):
    model = Model(Schema(columns), Params(), rng.normal(size=outputs))
    places = [{"width": outputs}] if vector else [{"output": output} for output in range(outputs)]
    for _ in range(rounds):
        trees = [random_tree(rng, columns, depth, **place, **shape) for place in places]
        model.forest.add_round(trees, float(np.float32(rng.uniform(0.2, 1))))
    return model


def random_matrix(rng, rows, columns=6, categorical=(), dtype=np.float32):
    matrix = rng.normal(size=(rows, columns))
    for column in categorical:
        matrix[:, column] = rng.choice([*CODES, 4, 299, 301, 4999, 9_999_999], rows)
    odd = rng.random(matrix.shape) < 0.2
    matrix[odd] = rng.choice(ODD_VALUES, odd.sum())
    return matrix.astype(dtype)


def sparse_table(matrix, absent):
    stored = ~np.isnan(matrix) if np.isnan(absent) else matrix != 0
    starts = np.concatenate([[0], np.cumsum(stored.sum(axis=1))])
    return Sparse(matrix[stored], np.nonzero(stored)[1].astype(np.int32), starts, *matrix.shape, absent)


def goes_right(tree, node, values):
    values = values.astype(np.float64)
    right = ~(values < node["threshold"])
    if node["category_count"]:
        codes = tree.categories[node["first_category"] :][: node["category_count"]]
        right = np.isin(np.floor(values), codes)
    return np.where(np.isnan(values), not node["default_left"], right)


def plain_leaves(tree, matrix):
    at = np.zeros(len(matrix), int)
    for index, node in enumerate(tree.nodes):
        if node["left"]:
            at = np.where(at == index, node["left"] + goes_right(tree, node, matrix[:, node["feature"]]), at)
    return at


def plain_margins(model, matrix, trees=slice(None)):
    margins = np.tile(model.intercept, (len(matrix), 1))
    for tree, scale in zip(model.forest.trees[trees], model.forest.scales[trees], strict=True):
        leaves = tree.values[plain_leaves(tree, matrix)].astype(np.float64)
        margins[:, tree.output : tree.output + leaves.shape[1]] += leaves * scale
    return margins
