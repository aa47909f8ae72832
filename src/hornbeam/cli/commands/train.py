"""`train` and `cv`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from hornbeam.cli.commands.options import (
    PATH,
    Features,
    Parameters,
    Reading,
    Roles,
    Training,
    config_option,
    groups,
    json_option,
    scratch_folder,
)
from hornbeam.cli.examples import Examples, Spool, gather
from hornbeam.cli.fitting import Fit, Trainer, given_params
from hornbeam.cli.output import check_destination, check_model_name, name_for_unfinished
from hornbeam.cli.readers.model_data import MatchedData
from hornbeam.cli.readers.training_data import read_training_data
from hornbeam.cli.results import Summary
from hornbeam.cli.scoring import Score, check_metrics, score
from hornbeam.cli.tasks import Task, as_numbers, choose_task
from hornbeam.core.booster import model_of
from hornbeam.core.dmatrix import data_of
from hornbeam.data.readers.unseen_levels import collecting_unseen
from hornbeam.errors import HornbeamError, warn
from hornbeam.params import read_params
from hornbeam.training.progress import progress

MAX_ROWS_FITTED_TWICE = 100_000

training_options = groups(
    roles=Roles, features=Features, training=Training, reading=Reading, parameters=Parameters
)


@click.command()
@click.argument("data", type=PATH)
@click.option("--model", type=PATH, metavar="FILE", required=True, help="Where to save: .json or .ubj.")
@click.option("--validation", type=PATH, metavar="DATA", help="Other rows to score the model on.")
@click.option(
    "--holdout/--no-holdout",
    default=None,
    help="With --rounds, first score a fit on four fifths. On by default up to 100,000 rows.",
)
@config_option
@json_option
@training_options
def train(
    data: Path,
    model: Path,
    validation: Path | None,
    holdout: bool | None,
    config: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Train a model, print its scores and save it.

    DATA is a CSV, TSV, Parquet or LIBSVM file, or a folder of them. Name its --target.
    """
    check_destination(model, data, validation, config)
    check_model_name(model)
    if holdout is not None and (given["training"].n_estimators is None or validation is not None):
        raise HornbeamError("--holdout and --no-holdout are for --rounds without --validation.")
    summary, roles, reading = Summary(as_json), given["roles"], given["reading"]
    task, examples, trainer = _prepare(data, summary, **given)
    matrix, others = examples.matrix(trainer.params), None
    if validation is not None:
        spool = Spool(reading.memory_bytes, scratch_folder())
        source = MatchedData(validation, data_of(matrix).schema, reading, spool.scratch)
        fields = gather(source.batches(roles, task.classes), spool.append, validation)
        others = Examples(spool, as_numbers(fields, task.classes))
    holdout = len(examples) <= MAX_ROWS_FITTED_TWICE if holdout is None else holdout
    try:
        with progress():
            fit = trainer.fit(examples, matrix, others, holdout)
        scored_on, rows, scores = _scores(fit, examples, others)
    except KeyboardInterrupt:
        if (booster := trainer.furthest()) is not None:
            path = name_for_unfinished(model) if model.is_file() else model
            task.save(booster, roles, path)
            summary.add_saved(path, booster, interrupted=True)
        raise
    except Exception:
        if (booster := trainer.furthest()) is not None:
            with suppress(OSError, HornbeamError, MemoryError):  # the first error is the one to report
                path = name_for_unfinished(model)
                task.save(booster, roles, path)
                warn(f"Training failed. Its {booster.num_boosted_rounds():,} finished rounds are in {path}.")
        raise
    task.save(fit.booster, roles, model)
    summary.add_settings("Chose", fit.settings)
    heading = f"Scores on {rows:,} {scored_on} rows{', so too hopeful' if scored_on == 'training' else ''}"
    summary.add_scores(heading, scores, scored_on=scored_on, scored_rows=rows)
    summary.add_importance(fit.booster)
    summary.add_saved(model, fit.booster, interrupted=False)


@click.command()
@click.argument("data", type=PATH)
@click.option("--folds", type=click.IntRange(2), default=5, metavar="N", help="By default, 5.")
@config_option
@json_option
@training_options
def cv(data: Path, folds: int, config: Path | None, as_json: bool, **given: Any) -> None:
    """Cross-validate what train would do."""
    summary = Summary(as_json)
    _, examples, trainer = _prepare(data, summary, **given)
    with progress():
        scores = list(trainer.cross_validate(examples, folds))
    summary.add_folds(scores)
    summary.finish()


def _prepare(
    data: Path,
    summary: Summary,
    roles: Roles,
    features: Features,
    training: Training,
    reading: Reading,
    parameters: Any,
) -> tuple[Task, Examples, Trainer]:
    """Read the data, and say what it is."""
    params = given_params(parameters, reading.nthread)
    spool, fields, columns, padded = read_training_data(data, roles, features, reading, scratch_folder())
    task = choose_task(fields, training.task, params)
    if padded and roles.target and task.classes is not None:  # the class 007 is not to come back as 7
        del spool, fields
        features = replace(features, categorical=(*features.categorical, roles.target))
        return _prepare(data, summary, roles, features, training, reading, parameters)
    examples, trainer = (
        Examples(spool, as_numbers(fields, task.classes)),
        Trainer(params | task.params, training),
    )
    if "eval_metric" in params:
        check_metrics(read_params(trainer.params), examples.targets)
    summary.add_task(task, roles.target)
    summary.add_data(len(examples), spool.width, columns, spool.file is not None)
    return task, examples, trainer


def _scores(fit: Fit, examples: Examples, validation: Examples | None) -> tuple[str, int, dict[str, Score]]:
    """Which rows were scored, how many they are, and their scores."""
    if validation is not None:
        name, scored, margins = "validation", validation, validation.margins(fit.booster)
    elif fit.held_out is not None and fit.margins is not None:
        name, scored, margins = "held-out", fit.held_out, fit.margins
    else:
        name, scored = "training", examples.sample()
        with collecting_unseen():  # the model lacks the levels of rows that have no weight
            margins = scored.margins(fit.booster)
    return name, len(scored), score(model_of(fit.booster), margins, scored.targets)
