import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose

import hornbeam
from hornbeam.cli import main

ODD_NAME = 'it\'s "odd", c0'


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": random.normal(size=200).round(2),
            ODD_NAME: random.choice(["007", "12", "red"], 200),
            "day": pd.to_datetime(random.integers(19_000, 20_000, 200), unit="D"),
        }
    )
    frame["kind"] = np.where(frame[ODD_NAME] == "007", "spy", np.where(frame["size"] > 0, "big", "small"))
    frame.to_csv("data.csv", index=False)
    return frame


def run(line):
    return main(line.split())


def test_a_classifier_matches_the_estimator_and_keeps_its_labels(table, capsys):
    assert run("train data.csv --target kind --model m.json -p n_estimators=5 -p eta=0.5") == 0
    printed = capsys.readouterr().out
    assert "classification of 'kind', 3 classes" in printed
    assert f"category: {ODD_NAME} (3 levels)" in printed
    assert "date: day" in printed
    assert "Held-out accuracy: 1.0000 (on 40 random rows" in printed

    # These rows alone would be taken for numbers.
    some = table[table[ODD_NAME] != "red"]
    some.iloc[:, ::-1].rename(columns=str.upper).to_csv("new.csv", index=False, sep=";", decimal=",")
    assert run("predict m.json new.csv --output out.csv") == 0
    written = pd.read_csv("out.csv")
    estimator = hornbeam.XGBClassifier(n_estimators=5, learning_rate=0.5).fit(table.iloc[:, :3], table.kind)
    assert written.columns.tolist() == [
        "prediction",
        "probability_big",
        "probability_small",
        "probability_spy",
    ]
    assert written.prediction.tolist() == some.kind.tolist()
    assert_allclose(written.iloc[:, 1:], estimator.predict_proba(some.iloc[:, :3]), rtol=1e-6)


def test_a_regressor_from_parquet_says_that_its_score_is_on_training_rows(table, capsys):
    table.to_parquet("data.parquet")
    assert run("train data.parquet --target size --model m.ubj --holdout 0") == 0
    assert run("predict m.ubj data.csv --output out.parquet") == 0
    errors = pd.read_parquet("out.parquet").prediction - table["size"]
    assert f"Training RMSE: {np.sqrt(np.mean(errors**2)):.6g}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "task"),
    [
        ("", "classification"),
        ("--task regression", "regression"),
        ("-p objective=count:poisson", "regression"),
    ],
)
def test_a_few_whole_numbers_are_classes_unless_told_otherwise(table, capsys, options, task):
    table.assign(kind=table.kind.map({"spy": 0, "big": 2, "small": 5})).to_csv("data.csv", index=False)
    assert run(f"train data.csv --target kind --model m.json -p n_estimators=3 {options}") == 0
    assert f"Task: {task}" in capsys.readouterr().out


def test_a_label_never_becomes_a_formula(table):
    table.assign(kind=np.where(table["size"] > 0, "=1+1", "-")).to_csv("data.csv", index=False)
    assert run("train data.csv --target kind --model m.json -p n_estimators=3") == 0
    assert run("predict m.json data.csv --output out.tsv") == 0
    assert run("predict m.json data.csv --output out.parquet") == 0
    assert set(pd.read_csv("out.tsv", sep="\t").prediction) == {"'=1+1", "-"}
    assert set(pd.read_parquet("out.parquet").prediction) == {"=1+1", "-"}


def test_a_new_level_warns_and_a_stray_value_is_refused(table, capsys):
    assert run("train data.csv --target size --model m.json -p n_estimators=3") == 0
    table.replace({"kind": {"spy": "mole"}}).to_csv("new.csv", index=False)
    assert run("predict m.json new.csv --output out.csv") == 0
    assert "Warning: Levels of 'kind' not seen in training, such as 'mole'" in capsys.readouterr().err
    table.assign(day=45_000).to_csv("new.csv", index=False)
    assert run("predict m.json new.csv --output out.csv") == 1
    assert "'45000', which is not read as a date" in capsys.readouterr().err


def test_a_model_from_xgboost_predicts_as_it_does_there(table):
    features = pd.DataFrame(
        {"size": table["size"], "kind": table.kind.astype("category"), "code": pd.Categorical([10, 20] * 100)}
    )
    labels = (table.kind == "spy") ^ (features.code == 10)
    theirs = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(features, labels)
    theirs.save_model("m.json")
    features.assign(kind=table.kind.str.upper()).to_csv("new.csv", index=False)
    assert run("predict m.json new.csv --output out.csv") == 0
    assert_allclose(pd.read_csv("out.csv").iloc[:, 1:], theirs.predict_proba(features), atol=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train data.csv --model m.json", "--target"),
        ("train absent.csv --target kind --model m.json", "absent.csv does not exist"),
        ("train data.csv --target kynd --model m.json", "Did you mean 'kind'"),
        ("train data.csv --target kind --model m.json -p max_dept=3", "Did you mean 'max_depth'"),
        ("train data.csv --target kind --model m.json -p eta", "NAME=VALUE"),
        ("train data.csv --target kind --model m.json --task regression", "holds text"),
        ("train data.csv --target day --model m.json", "holds a date"),
        ("train data.csv --target kind --model ./data.csv", "also an input"),
        ("train data.csv --target kind --model no/m.json", "folder no does not exist"),
        ("predict data.csv data.csv --output out.csv", "neither JSON nor UBJSON"),
        ("predict m.json data.csv --output data.csv", "also an input"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(table, tmp_path, capsys, line, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(line) in (1, 2)
    [error] = capsys.readouterr().err.splitlines()
    assert error.startswith("Error: ")
    assert message in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_warmup_refuses_an_unknown_stage(capsys):
    assert run("warmup serving") == 1
    assert "no stage 'serving'" in capsys.readouterr().err


def test_after_warmup_a_new_process_serves_without_numba(tmp_path, X, y, run_python):
    assert run("warmup prediction") == 0
    xgboost.XGBClassifier(n_estimators=50).fit(X, y > 0).save_model(tmp_path / "model.json")
    program = f"""
        import sys, numpy as np, hornbeam
        booster = hornbeam.Booster(model_file={str(tmp_path / "model.json")!r})
        for rows in (1, 10, 100, 100_000):
            for dtype in (np.float32, np.float64):
                booster.inplace_predict(np.zeros((rows, 3), dtype))
        print("numba" in sys.modules)
    """
    assert run_python(program).strip() == "False"
