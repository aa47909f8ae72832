"""The commands."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Annotated

import numpy as np
import typer
from typer import Argument, Context, Option

import hornbeam
from hornbeam.cli import predicting
from hornbeam.cli.examples import Examples, Spool, gather, margins_of
from hornbeam.cli.fitting import Fit, Trainer, given_params
from hornbeam.cli.inputs import read_training_data
from hornbeam.cli.matching import MatchedData
from hornbeam.cli.options import (
    AsJson,
    Config,
    Features,
    Parameters,
    Reading,
    Roles,
    Training,
    column,
    with_groups,
)
from hornbeam.cli.output import check_destination, write_table
from hornbeam.cli.scoring import check_metrics, score
from hornbeam.cli.summary import Summary
from hornbeam.cli.tasks import Task, as_numbers, choose_task
from hornbeam.core import Booster
from hornbeam.core.dmatrix import samples_of
from hornbeam.data.targets import read_targets
from hornbeam.errors import HornbeamError
from hornbeam.params import read_params
from hornbeam.runtime.loader import cache_folder

MOST_ROWS_FITTED_TWICE = 100_000
MOST_SAMPLED_ROWS = 100_000

app = typer.Typer(
    help="Train gradient-boosted trees on a table, and predict with them.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
)
command = app.command(context_settings={"token_normalize_func": lambda name: name.replace("_", "-")})

Data = Annotated[
    Path, Argument(metavar="DATA", help="A CSV, TSV, Parquet or LIBSVM file, or a folder of them.")
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model saved by Hornbeam or XGBoost.")]
Ids = Annotated[list[str] | None, column("Copy this column to the output. May repeat.", "--id")]


@command
@with_groups
def train(
    *,
    context: Context,
    data: Data,
    roles: Roles,
    model: Annotated[Path, Option(metavar="FILE", help="Where to save the model: .json or .ubj.")],
    features: Features,
    validation: Annotated[
        Path | None, Option(metavar="DATA", help="Other rows to score the model on.")
    ] = None,
    holdout: Annotated[
        bool | None,
        Option(
            help="With --n-estimators, first score a fit on four fifths. On by default up to 100,000 rows."
        ),
    ] = None,
    training: Training,
    config: Config = None,
    as_json: AsJson = False,
    reading: Reading,
    parameters: Parameters,
) -> None:
    """Train a model on all the rows of DATA, print its scores and save it."""
    check_destination(model, data, validation, config)
    if holdout is not None and (training.n_estimators is None or validation is not None):
        raise HornbeamError("--holdout and --no-holdout are for --n-estimators without --validation.")
    summary, scratch = Summary(as_json), _scratch(context)
    trainer = Trainer(given_params(parameters, reading.nthread), training)
    task, examples = _read(data, roles, features, reading, trainer, summary, scratch)
    matrix, others = examples.matrix(trainer.params), None
    if validation is not None:
        spool = Spool(reading.memory_bytes, scratch)
        batches = MatchedData(validation, samples_of(matrix).schema, reading, scratch).batches(
            roles, task.classes
        )
        others = Examples(spool, as_numbers(gather(batches, spool.append, validation), task.classes))
    holdout = len(examples) <= MOST_ROWS_FITTED_TWICE if holdout is None else holdout
    try:
        fit = trainer.fit(examples, matrix, others, holdout)
    except KeyboardInterrupt:
        booster = max(reversed(trainer.finished), key=Booster.num_boosted_rounds, default=None)
        if booster is not None and (rounds := booster.num_boosted_rounds()):
            task.stamp(booster, roles)
            booster.save_model(model)
            summary.add(
                f"Interrupted. Saved {model} with {rounds:,} finished rounds",
                model=model,
                rounds=rounds,
                interrupted=True,
            )
            summary.finish()
        raise
    task.stamp(fit.booster, roles)
    fit.booster.save_model(model)
    summary.add_settings("Chose", fit.settings)
    _add_scores(summary, fit, examples, others)
    summary.add_importance(fit.booster)
    rounds = fit.booster.num_boosted_rounds()
    summary.add(f"Saved {model}: {rounds:,} rounds on all {len(examples):,} rows", model=model, rounds=rounds)
    summary.finish()


@command
@with_groups
def cv(
    *,
    context: Context,
    data: Data,
    roles: Roles,
    features: Features,
    folds: Annotated[int, Option(min=2, metavar="N", help="The number of folds.")] = 5,
    training: Training,
    config: Config = None,
    as_json: AsJson = False,
    reading: Reading,
    parameters: Parameters,
) -> None:
    """Cross-validate what `train` would do with the same options."""
    summary, trainer = Summary(as_json), Trainer(given_params(parameters, reading.nthread), training)
    _, examples = _read(data, roles, features, reading, trainer, summary, _scratch(context))
    summary.add_folds(list(trainer.cross_validate(examples, folds)))
    summary.finish()


@command
@with_groups
def predict(
    *,
    context: Context,
    model: Model,
    data: Data,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv, .tsv or .parquet file. By default, CSV is printed.")
    ] = None,
    ids: Ids = None,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """Write a prediction for each row of DATA; for classes, the label and each one's probability."""
    check_destination(output, model, data)
    if as_json and output is None:
        raise HornbeamError("--json needs --output, or the predictions would be printed too.")
    booster, ids = predicting.load_booster(model, reading.nthread), ids or []
    source = MatchedData(data, booster._model.schema, reading, _scratch(context))
    rows = write_table(
        output, (predicting.predictions(booster, batch, ids) for batch in source.batches(Roles(), None, ids))
    )
    if output is not None:
        _say(as_json, f"Wrote {rows:,} predictions to {output}", rows=rows, output=output)


@command
@with_groups
def evaluate(
    *,
    context: Context,
    model: Model,
    data: Data,
    roles: Roles,
    eval_metric: Annotated[
        list[str] | None, Option(metavar="NAME", help="A further metric. May repeat.")
    ] = None,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """Score a model on DATA. The target and query columns are by default those of training."""
    booster, summary = predicting.load_booster(model, reading.nthread), Summary(as_json)
    booster.set_param("eval_metric", ",".join(eval_metric or ()) or None)
    source = MatchedData(data, booster._model.schema, reading, _scratch(context))
    classes, margins = booster._model.classes, []
    batches = source.batches(_as_in_training(roles, booster, source), classes)
    fields = gather(batches, lambda features: margins.append(margins_of(booster, features)), data)
    targets = read_targets(len(fields["label"].values), **as_numbers(fields, classes))
    scores = score(booster._model, np.concatenate(margins), targets)
    summary.add_scores(f"Scores on {targets.rows:,} rows", scores, rows=targets.rows)
    summary.finish()


@command
@with_groups
def explain(
    *,
    context: Context,
    model: Model,
    data: Data,
    output: Annotated[
        Path,
        Option(
            metavar="FILE", help="An .html report, or .csv, .tsv or .parquet for each row's contributions."
        ),
    ],
    roles: Roles,
    ids: Ids = None,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """Write a report on a model, or how much each feature adds to each row's prediction."""
    check_destination(output, model, data)
    booster, ids, scratch = predicting.load_booster(model, reading.nthread), ids or [], _scratch(context)
    source, classes = MatchedData(data, booster._model.schema, reading, scratch), booster._model.classes
    if output.suffix.lower() not in (".html", ".htm"):
        if roles != Roles():
            raise HornbeamError("--target, --weight and --query are for a report, whose name ends in .html.")
        batches = source.batches(roles, None, ids)
        rows = write_table(
            output, (each for batch in batches for each in predicting.contributions(booster, batch, ids))
        )
        _say(as_json, f"Wrote {rows:,} rows of contributions to {output}", rows=rows, output=output)
        return
    if ids:
        raise HornbeamError("--id is for each row's contributions, not for a report.")
    if roles != Roles() or source.table is None or source.has_column(booster.attr("target_column")):
        roles = _as_in_training(roles, booster, source)
    spool = Spool(reading.memory_bytes, scratch)
    fields = gather(source.batches(roles, classes), spool.append, data)
    examples = Examples(spool, as_numbers(fields, classes))
    examples = examples if spool.file is None else examples.sample(MOST_SAMPLED_ROWS)
    hornbeam.report(booster, examples.in_memory(), title=f"{model.name} on {data.name}").save(output)
    _say(as_json, f"Wrote a report on {len(examples):,} rows to {output}", rows=len(examples), output=output)


@command
def inspect(
    model: Model,
    tree: Annotated[
        int | None, Option(min=0, metavar="N", help="Also print this tree, counted from 0.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Describe a model: its task, features, settings and top features."""
    booster, summary = predicting.load_booster(model), Summary(as_json)
    if tree is not None and tree >= (trees := len(booster._model.forest.trees)):
        raise HornbeamError(f"There is no tree {tree}: the model has {trees:,}, counted from 0.")
    summary.add_model(booster)
    if tree is not None:
        dump = booster.get_dump(with_stats=True)[tree]
        summary.add(f"Tree {tree}", *dump.expandtabs(2).splitlines(), tree=dump)
    summary.finish()


@command
def warmup(
    stages: Annotated[
        list[str] | None,
        Argument(metavar="[STAGE]...", help="training, prediction or explanation. By default, all three."),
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


def _scratch(context: Context) -> Path:
    """A folder that lasts as long as the command."""
    return Path(context.with_resource(TemporaryDirectory(prefix="hornbeam-")))


def _read(
    data: Path,
    roles: Roles,
    features: Features,
    reading: Reading,
    trainer: Trainer,
    summary: Summary,
    scratch: Path,
) -> tuple[Task, Examples]:
    """Read and describe the data, and set the trainer to its task."""
    spool, fields, columns = read_training_data(data, roles, features, reading, scratch)
    task = choose_task(fields, trainer.training.task, trainer.params)
    trainer.params = {**trainer.params, **task.params}
    examples = Examples(spool, as_numbers(fields, task.classes))
    check_metrics(read_params(trainer.params), examples.targets)
    summary.add_task(task, roles.target)
    summary.add_data(len(examples), spool.width, columns, spool.file is not None)
    return task, examples


def _add_scores(summary: Summary, fit: Fit, examples: Examples, validation: Examples | None) -> None:
    if validation is not None:
        name, scored, margins = "validation", validation, validation.margins(fit.booster)
    elif fit.held_out is not None and fit.margins is not None:
        name, scored, margins = "held-out", fit.held_out, fit.margins
    else:
        name, scored = "training", examples.sample(MOST_SAMPLED_ROWS)
        margins = scored.margins(fit.booster)
    heading = f"Scores on {len(scored):,} {name} rows{', so too hopeful' if name == 'training' else ''}"
    scores = score(fit.booster._model, margins, scored.targets)
    summary.add_scores(heading, scores, scored_on=name, scored_rows=len(scored))


def _as_in_training(roles: Roles, booster: Booster, source: MatchedData) -> Roles:
    if source.table is None:
        return roles
    target, query = roles.target or booster.attr("target_column"), roles.query or booster.attr("query_column")
    if target is None:
        raise HornbeamError("The model does not name its target. Give the column as --target.")
    if query is None and booster._model.params.objective.startswith("rank:"):
        raise HornbeamError("A ranking model is scored within queries. Give their column as --query.")
    return replace(roles, target=target, query=query)


def _say(as_json: bool, line: str, **facts: object) -> None:
    summary = Summary(as_json)
    summary.add(line, **facts)
    summary.finish()
