"""What `exact` saves on one-hot data by visiting only the stored cells.

python -m benchmarks.sparsity
"""

from unittest import mock

import hornbeam
from benchmarks.losses import held_out_loss
from benchmarks.timing import trial
from benchmarks.workloads import one_hot
from hornbeam.binning import presorted

ROUNDS = 20


def _without_common_codes(*arguments, find_cuts=presorted.find_cuts):
    cuts = find_cuts(*arguments)
    cuts.features["common_code"] = -1  # so that no cell is left out
    return cuts


def main():
    job = one_hot(10_000, 20, 200, 0, tree_method="exact", nthread=2)

    def seconds_a_tree(X):
        data = hornbeam.DMatrix(X, job.train.y)
        model = hornbeam.Booster(job.params, [data])
        model.update(data, 0)  # sorts the columns
        seconds = trial(lambda: [model.update(data, number) for number in range(1, ROUNDS + 1)]).seconds
        return seconds / ROUNDS, held_out_loss(job, model.inplace_predict(job.test.X))

    aware = seconds_a_tree(job.train.X)
    with mock.patch.object(presorted, "find_cuts", _without_common_codes):
        unaware = seconds_a_tree(job.train.X.toarray())
    print("| 10,000 x 4,000, one-hot | ms a tree | Ratio | Test loss |\n| --- | ---: | ---: | ---: |")
    for name, (seconds, loss) in (("Stored cells", aware), ("Every cell", unaware)):
        print(f"| {name} | {1e3 * seconds:.3g} | {seconds / aware[0]:.0f} | {loss:.5f} |")


if __name__ == "__main__":
    main()
