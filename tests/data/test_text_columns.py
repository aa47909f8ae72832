"""Text that is not categories, and levels that a model has not seen."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import hornbeam as xgb
from hornbeam.cli import main
from hornbeam.errors import HornbeamError

ROWS = 300
LABELS = np.random.default_rng(0).normal(size=ROWS)
AMOUNTS = [" ", *(f"{19.85 + 7.31 * row:.2f}" for row in range(1, ROWS))]
CONTAINERS = {
    "pandas": lambda text: pd.DataFrame({"x": text}),
    "pandas objects": lambda text: pd.DataFrame({"x": pd.Series(text, dtype=object)}),
    "polars": lambda text: pl.DataFrame({"x": text}),
    "arrow": lambda text: pa.table({"x": text}),
    "dict": lambda text: {"x": text},
    "object array": lambda text: np.array(text, object)[:, None],
    "list": lambda text: [[each] for each in text],
}


@contextmanager
def messages():
    """The text of every warning, repeats included."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield texts
    texts.extend(str(each.message) for each in caught)


def said_in_training(data, **options):
    with messages() as said:
        xgb.train({}, data if isinstance(data, xgb.DMatrix) else xgb.DMatrix(data, LABELS, **options), 0)
    return said


class Batches(xgb.DataIter):
    def __init__(self, frame, labels, size):
        super().__init__()
        self.frame, self.labels, self.size, self.first = frame, labels, size, 0

    def reset(self):
        self.first = 0

    def next(self, input_data):
        rows = slice(self.first, self.first + self.size)
        if self.first >= len(self.frame):
            return False
        input_data(data=self.frame[rows], label=self.labels[rows])
        self.first += self.size
        return True


@pytest.mark.parametrize("container", CONTAINERS)
def test_amounts_held_as_text_are_refused(container):
    with pytest.raises(HornbeamError, match=r"Column ('x'|0) holds numbers.*to_numeric.*category"):
        xgb.XGBRegressor(n_estimators=1).fit(CONTAINERS[container](AMOUNTS), LABELS)


@pytest.mark.parametrize(
    "spelling",
    [
        "${:,.2f} ",
        "{:.1f}%",
        "({:.2f})",
        "{:.3f} kg",
        "{:.2f}-",
        "{:.2f} USD",
        "EUR {:.2f}",
        "-{:.4e}",
        "{:_.2f} €",
    ],
)
def test_amounts_are_known_in_many_spellings(spelling):
    text = [spelling.format(0.37 + 17.31 * row) for row in range(ROWS)]
    if "_" in spelling:
        text = [each.replace(".", ",").replace("_", ".") for each in text]
    with pytest.raises(HornbeamError, match="numbers stored as text"):
        said_in_training({"x": text})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ([str(1000 + 7 * row) for row in range(ROWS)], "whole numbers"),
        ([str(row) if row < 50 else "" for row in range(ROWS)], "whole numbers"),
        ([f"${1000 * (1 + row % 30):,}" for row in range(ROWS)], "whole numbers"),
        ([f"2024-03-{1 + row % 30:02}" for row in range(ROWS)], "dates"),
        ([f"{1 + row % 28} Mar 2024 10:30" for row in range(ROWS)], "dates"),
        ([f"customer-{row}" for row in range(ROWS)], "identifier"),
    ],
)
def test_whole_numbers_dates_and_identifiers_warn(text, expected):
    [message] = said_in_training({"x": text})
    assert message.startswith("Column 'x'")
    assert expected in message


@pytest.mark.parametrize(
    "levels",
    [
        [f"{10_000 + 37 * code:05}" for code in range(60)],
        [f"{row}{seat}" for row in range(1, 20) for seat in "ABC"],
        ["1.5L", "2.0L", "3.5L"],
        ["0-10", "10-20", "20-30"],
        [f"1.{minor}.{patch}" for minor in range(6) for patch in range(6)],
        ["250.83", "V57", *map(str, range(400, 440))],
        ["1.0", "2.0", "3.0"],
    ],
)
def test_ordinary_categories_pass_in_silence(levels):
    assert not said_in_training({"x": (levels * ROWS)[:ROWS]})


def test_a_categorical_type_is_taken_at_its_word():
    for data in (
        pd.DataFrame({"x": pd.Categorical(AMOUNTS)}),
        pl.DataFrame({"x": pl.Series(AMOUNTS, dtype=pl.Categorical)}),
        pa.table({"x": pa.array(AMOUNTS).dictionary_encode()}),
    ):
        assert not said_in_training(data)
    assert not said_in_training({"x": AMOUNTS}, feature_types=["c"])
    declared = xgb.DMatrix(pd.DataFrame({"x": pd.Categorical(AMOUNTS)}), LABELS)
    as_text = xgb.DMatrix({"x": AMOUNTS}, LABELS)
    booster = xgb.train({}, declared, 2, evals=[(as_text, "text")], verbose_eval=False)
    assert_array_equal(booster.predict(as_text), booster.predict(declared))


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix, xgb.ExtMemQuantileDMatrix])
def test_the_verdict_does_not_depend_on_batches(kind):
    frame = pd.DataFrame({"id": map(str, range(ROWS)), "zip": [str(row % 40) for row in range(ROWS)]})
    whole = said_in_training(frame)
    assert len(whole) == 1
    for size in (7, 35):  # within a batch, zip is all different, or id has too few levels to tell
        assert said_in_training(kind(Batches(frame, LABELS, size))) == whole


def test_an_object_array_means_the_same_in_batches():
    codes = np.array([str(row % 5) for row in range(ROWS - 1)] + ["other"], object)[:, None]
    whole, cut = xgb.DMatrix(codes, LABELS), xgb.DMatrix(Batches(codes, LABELS, 50))
    assert xgb.train({}, cut, 1).save_raw() == xgb.train({}, whole, 1).save_raw()
    with pytest.raises(HornbeamError, match="numbers stored as text"):
        said_in_training(xgb.DMatrix(Batches(np.array(AMOUNTS, object)[:, None], LABELS, 50)))


def test_the_verdict_outlives_saving_and_is_given_once_for_folds(tmp_path):
    data = xgb.DMatrix({"x": list(map(str, range(ROWS)))}, LABELS)
    data.save_binary(tmp_path / "data")
    with messages() as said:
        xgb.cv({}, data, 1)
    assert len(said) == 1
    assert said == said_in_training(xgb.DMatrix(tmp_path / "data"))


def test_the_command_line_judges_parquet_text_alike(tmp_path, capsys):
    frame = pd.DataFrame({"x": AMOUNTS, "y": LABELS})
    command = ["train", str(tmp_path / "t.parquet"), "--target", "y", "--model", str(tmp_path / "m.json")]
    frame.to_parquet(tmp_path / "t.parquet")
    assert main([*command, "--rounds", "1"]) == 1
    assert "--categorical" in capsys.readouterr().err
    frame.astype({"x": "category"}).to_parquet(tmp_path / "t.parquet")
    assert main([*command, "--rounds", "1"]) == 0
    assert not capsys.readouterr().err


def test_series_in_different_orders_are_refused():
    first = pd.Series([3.0, 1.0, 2.0])
    with pytest.raises(HornbeamError, match="another order"):
        xgb.DMatrix({"a": first, "b": first.sort_values()})


def test_codes_that_may_be_the_training_frames_own_warn():
    for order, warnings_expected in ((["low", "mid", "high"], 1), (["high", "low", "mid", "unused"], 0)):
        column = pd.Categorical(["low", "mid", "high"] * 100, order)
        booster = xgb.train({}, xgb.DMatrix(pd.DataFrame({"x": column}), LABELS), 1)
        with messages() as said:
            booster.predict(xgb.DMatrix(column.codes[:, None], feature_types=["c"]))
        assert len(said) == warnings_expected


TRAINING = pd.DataFrame({"x": list("abc") * 100, "z": list("uv") * 150})
NEW = pd.DataFrame({"z": ["u", "w", None, "v"] * 10, "x": ["a", "A", "C", "C"] * 10})
OF_NEW = [
    "Column 'x' has 30 rows with a level not seen in training, such as 'A', 'C'. "
    "Such levels count as missing.",
    "Column 'z' has 10 rows with a level not seen in training, such as 'w'. Such levels count as missing.",
]


@pytest.fixture(scope="module")
def model():
    return xgb.XGBRegressor(n_estimators=2).fit(TRAINING, LABELS)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.predict(NEW),
        lambda model: model.predict(pl.DataFrame({name: NEW[name].astype("category") for name in NEW})),
        lambda model: model.apply(NEW.astype("category")),
        lambda model: model.get_booster().predict(xgb.DMatrix(NEW)),
        lambda model: model.get_booster().predict(xgb.DMatrix(Batches(NEW, LABELS[:40], 3))),
        lambda model: model.get_booster().predict(xgb.ExtMemQuantileDMatrix(Batches(NEW, LABELS[:40], 3))),
        lambda model: xgb.XGBRegressor(n_estimators=3, eval_metric=lambda y, p: 0.0).fit(
            TRAINING, LABELS, eval_set=[(NEW, LABELS[:40])], verbose=False
        ),
    ],
)
def test_unseen_levels_warn_once_for_each_column(model, use):
    with messages() as said:
        use(model)
    assert said == OF_NEW


def test_only_levels_that_rows_have_are_counted(model):
    frame = NEW.astype("category")
    with messages() as said:
        model.predict(frame.iloc[:1])
        model.predict(frame.iloc[::4])
        model.get_booster().predict(xgb.DMatrix(NEW).slice([0, 4]))
        model.predict(frame.iloc[2:3])
    assert said == [
        "Column 'x' has 1 row with a level not seen in training, such as 'C'. Such levels count as missing."
    ]


def test_a_warning_points_at_the_caller_and_is_not_repeated(model):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            model.predict({"x": ["new"], "z": ["u"]})
    assert [each.filename for each in caught] == [__file__]


def test_our_own_splits_of_the_training_rows_do_not_warn():
    frame = pd.DataFrame({"x": [f"rare{row}" if row < 60 else "common" for row in range(ROWS)]})
    weights = np.arange(ROWS) % 7 > 0  # a model drops the levels that its weighed rows lack
    data = xgb.DMatrix(frame, LABELS, weight=weights)
    with messages() as said:
        xgb.cv({}, data, 2)
        xgb.train({}, data, 2, evals=[(data, "train")], verbose_eval=False)
        xgb.XGBRegressor(n_estimators=2, early_stopping_rounds=1).fit(frame, LABELS, sample_weight=weights)
        xgb.XGBRegressor(n_estimators="auto").fit(frame, LABELS, sample_weight=weights)
    assert not said


def test_the_command_line_counts_unseen_levels_over_the_whole_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    levels = [f"rare{chr(97 + row)}" if row < 20 else "common" for row in range(ROWS)]
    pd.DataFrame({"x": levels, "y": LABELS}).to_csv("t.csv", index=False)
    assert main(["train", "t.csv", "--target", "y", "--model", "m.json", "--rounds", "2"]) == 0
    assert main(["cv", "t.csv", "--target", "y", "--rounds", "2"]) == 0
    assert not capsys.readouterr().err
    (tmp_path / "new").mkdir()
    for part, level in enumerate(("one", "two")):
        pd.DataFrame({"x": ["common", level, level], "y": 0}).to_csv(f"new/{part}.csv", index=False)
    assert main(["predict", "m.json", "new"]) == 0
    [line] = capsys.readouterr().err.splitlines()
    assert "'x' has 4 rows with a level not seen in training, such as 'one', 'two'" in line


def test_workers_send_their_warnings_to_the_client(model):
    distributed = pytest.importorskip("distributed")
    from dask import dataframe

    from hornbeam import dask as on_dask

    def matrix(client, frame):
        parts = dataframe.from_pandas(frame.assign(label=LABELS[: len(frame)]), npartitions=5)
        return on_dask.DaskDMatrix(client, parts.drop(columns="label"), parts["label"])

    identifiers = pd.DataFrame({"id": map(str, range(ROWS))})
    with distributed.Client(processes=False, n_workers=2, dashboard_address=None) as client:
        with messages() as said:
            on_dask.train(client, {}, matrix(client, identifiers), 1)
        assert said == said_in_training(identifiers)
        with pytest.raises(HornbeamError, match="numbers stored as text"):
            on_dask.train(client, {}, matrix(client, pd.DataFrame({"x": AMOUNTS})), 1)
        with messages() as said:
            evals = [(matrix(client, NEW), "new")]
            on_dask.train(client, {"huber_slope": 2}, matrix(client, TRAINING), 2, evals=evals)
        assert "huber_slope has no effect" in said[0]
        assert said[1:] == OF_NEW
        with messages() as said:
            on_dask.predict(client, model, dataframe.from_pandas(NEW, npartitions=5)).compute()
        assert said == [
            message.replace("30 rows", "6 rows of one partition").replace(
                "10 rows", "2 rows of one partition"
            )
            for message in OF_NEW
        ]
