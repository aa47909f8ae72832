"""Why a split wins, on 36 made-up points: python examples/split_explorer.py [page.html]"""

import sys

import numpy as np

import hornbeam as xgb

dose = np.arange(1.0, 37.0)
recovered = np.array([int(digit) for digit in "000000000100110111111111111010010100"])

data = xgb.DMatrix(dose[:, None], recovered, feature_names=["dose"])
params = {"objective": "binary:logistic", "max_depth": 1, "learning_rate": 1.0, "min_child_weight": 0.2}
model = xgb.train(params | {"reg_lambda": 0.2, "leaf_penalty": 0.25}, data, 3)

# After the first tree, the points that the model is surer of have smaller hessians, and so smaller circles.
# These points are nobody's, so min_rows=1 may show each of them.
report = xgb.report(model, data, nodes=[(1, 0), (2, 0), (0, 0)], min_rows=1, title="Why this split won")
for split in report.splits:
    threshold, best = split.labels[split.chosen - 1], np.nanmax(split.gains())
    print(
        f"Tree {split.tree}, dose < {threshold}: stored gain {split.stored_gain:.4f}, best found {best:.4f}"
    )

path = sys.argv[1] if len(sys.argv) > 1 else "split_explorer.html"
report.save(path)
print(f"Open {path} in a browser.")
