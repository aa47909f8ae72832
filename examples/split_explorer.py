"""Why a split wins, on 36 made-up points: python examples/split_explorer.py [page.html]"""

import sys

import numpy as np

import hornbeam as xgb

rng = np.random.default_rng(2)
dose = np.arange(1.0, 37.0)
# Each point starts from a margin of its own. The surer that is, the smaller the point's hessian and circle.
prior = rng.normal(0, 1.8, len(dose))
recovered = rng.logistic(prior + np.where(dose < 16, -2, 2)) > 0

data = xgb.DMatrix(dose[:, None], recovered, base_margin=prior, feature_names=["dose"])
params = {"objective": "binary:logistic", "max_depth": 1, "min_child_weight": 0.2, "leaf_penalty": 0.5}
model = xgb.train(params, data, 3)

# These points are nobody's, so min_rows=1 may show each of them.
report = xgb.report(model, data, nodes=[(0, 0), (2, 0)], min_rows=1, title="Why this split won")
for split in report.splits:
    threshold, best = split.labels[split.chosen - 1], np.nanmax(split.gains())
    print(
        f"Tree {split.tree}, dose < {threshold}: stored gain {split.stored_gain:.4f}, best found {best:.4f}"
    )

path = sys.argv[1] if len(sys.argv) > 1 else "split_explorer.html"
report.save(path)
print(f"Open {path} in a browser.")
