"""The commands and their options."""

import time
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Literal

import typer

import hornbeam
from hornbeam.cli import predicting, training
from hornbeam.cli.cells import Reader
from hornbeam.cli.output import check_destination, write_table
from hornbeam.cli.source import open_source
from hornbeam.errors import HornbeamError
from hornbeam.runtime.loader import cache_folder

app = typer.Typer(
    help="Train gradient-boosted trees on a table, and predict with them.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A CSV, TSV or Parquet file with named columns.")]
Decimal = Annotated[
    Literal[".", ","] | None, typer.Option(help="The decimal mark, if the file leaves it open.")
]
DateOrder = Annotated[
    Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="The order of dates, if the file leaves it open.")
]
Encoding = Annotated[Literal["utf-8", "utf-16", "latin-1"], typer.Option(help="The encoding of a text file.")]


@app.command()
def train(
    data: Data,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    model: Annotated[Path, typer.Option(metavar="FILE", help="Where to save the model: .json or .ubj.")],
    param: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME=VALUE", help="A parameter, or n_estimators. May repeat."),
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        typer.Option(help="Inferred from the target by default."),
    ] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Read this column as categories. May repeat.")
    ] = None,
    holdout: Annotated[
        float, typer.Option(min=0, max=0.5, help="Share of rows held out for the score; 0 trains only once.")
    ] = 0.2,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Train a model on all the rows of DATA, print its score and save it."""
    check_destination(model, data)
    settings = training.read_settings(param or ())
    reader = Reader(open_source(data, [target], encoding), {"number": decimal, "datetime": date_order})
    features, target_column = training.read_training_data(reader, target, categorical or ())
    chosen, labels = training.read_labels(target_column, target, task, settings.get("objective"))
    classes = f", {len(set(labels.tolist()))} classes" if chosen == "classification" else ""
    print(f"Task: {chosen} of {target!r}{classes}")
    print(
        f"Data: {len(labels):,} rows, {len(features):,} features",
        *training.describe_columns(features),
        sep="\n",
    )
    estimator = (hornbeam.XGBClassifier if chosen == "classification" else hornbeam.XGBRegressor)(**settings)
    score = training.fit_and_score(estimator, features, labels, holdout)
    estimator.save_model(model)
    print(score, f"Saved {model}, trained on all {len(labels):,} rows", sep="\n")


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")],
    data: Data,
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write: .csv, .tsv or .parquet.")],
    decimal: Decimal = None,
    date_order: DateOrder = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Write a prediction for each row of DATA; for classes, the label and each one's probability."""
    check_destination(output, model, data)
    estimator, schema = predicting.load_estimator(model)
    reader = Reader(
        open_source(data, schema.names or (), encoding), {"number": decimal, "datetime": date_order}
    )
    write_table(output, predicting.predictions(estimator, predicting.read_features(reader, schema)))
    print(f"Wrote {reader.source.rows:,} predictions to {output}")


@app.command()
def warmup(
    stages: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STAGE]...", help="training, prediction or explanation. By default, all three."
        ),
    ] = None,
) -> None:
    """Compile ahead of time, so that later processes start at once. Run it when building an image."""
    from hornbeam.cli.warmup import STAGES

    for stage in set(stages or ()) - STAGES.keys():
        raise HornbeamError(f"There is no stage {stage!r}. The stages are {', '.join(STAGES)}.")
    folder = cache_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    TemporaryFile(dir=folder).close()  # other commands go on without a cache, but this one would be in vain
    for stage in stages or STAGES:
        start = time.perf_counter()
        STAGES[stage]()
        print(f"Ready for {stage} after {time.perf_counter() - start:.1f} s", flush=True)
    print(f"The machine code is in {folder}")
