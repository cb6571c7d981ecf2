"""The command and the function `train`, with the report and the card's command line, which recipes share."""

import argparse
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.artifact.hub import source_name
from lightning_swem.artifact.report import RunReport, Training, describe_intervals, describe_scores
from lightning_swem.cli.evaluation_report import aligned
from lightning_swem.cli.flags import TRAINER
from lightning_swem.cli.writing import say
from lightning_swem.core.environment import launched_layout
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.options import plain
from lightning_swem.data.tables import Record
from lightning_swem.runs.process import few_collections, quiet_lightning
from lightning_swem.runs.settings import DELIVERY, FLAGS, Settings

if TYPE_CHECKING:
    from lightning_swem.inference.predictor import Predictor
    from lightning_swem.runs.run import DataReader, Outcome

_NAMES = [spec.name for spec in FLAGS]
_PATH_SETTINGS = ("vectors", "tokenizer", "unlabeled", "teacher", "codebook", "data", "from_model")
_PLACEHOLDERS = {"teacher_url": "URL", "instructions": "FILE"}  # a host or a prompt may be confidential
# Other strings among the Trainer's arguments may be paths.
_TRAINER_CHOICES = ("accelerator", "devices", "gradient_clip_algorithm", "precision", "strategy")


def train_command(parsed: argparse.Namespace) -> None:
    with few_collections():
        _train(parsed.data, parsed.output, given_settings(parsed))


def train(data: object = None, output: str | os.PathLike[str] | None = None, **flags: object) -> "Predictor":
    """Do what `lightning-swem train` does, print what it prints, and give the model.

    Args:
        data: Any source of `TextDataModule`: a file, a folder, a Hub dataset's id, a DataFrame, and so on. With a
            `teacher` and `unlabeled` texts, it may be None.
        output: A model folder to write.
        **flags: The command's, with underscores; and `trainer`, a dict of arguments for `lightning.Trainer`. The
            `teacher` may be a function from a list of texts to their labels, or to mappings of probabilities.
    """
    names = [*_NAMES, "trainer"]
    if unknown := [name for name in flags if name not in names]:
        raise InputError(f"train has no option {listing(unknown)}; `lightning-swem train --help-all` lists them.")
    outcome = _train(data, plain(output), {name: plain(flags[name]) for name in names if flags.get(name) is not None})

    from lightning_swem.inference.predictor import Predictor

    return Predictor(outcome.artifact)


def _train(data: object, output: str | None, given: Record) -> "Outcome":
    settings = Settings(**given, output=output)
    if data is None and (settings.teacher is None or settings.unlabeled is None):
        raise InputError("Name the DATA to train on or, if you have no labels, a --teacher and --unlabeled texts.")

    from lightning_swem.data.sources import name_of
    from lightning_swem.runs.inputs import protect_inputs, read_source

    protect_inputs([data], vars(settings))
    name = name_of(settings.unlabeled if data is None else data)
    return train_and_report(settings, lambda: (read_source(settings, data), name), _command(data, given))


def given_settings(parsed: argparse.Namespace) -> Record:
    """Return the fields of `Settings` that a command line gives."""
    values = vars(parsed)
    given = {name: values[name] for name in _NAMES if values.get(name) is not None}
    return given | {"trainer": _trainer_arguments(parsed.trainer) if parsed.trainer else {}}


def _trainer_arguments(flags: list[str]) -> Record:
    """Read the flags as LightningCLI does, so that loggers, callbacks and strategies can be named too."""
    if flags == [f"{TRAINER}accelerator=cpu"]:  # the plain loop takes this one, and importing Lightning is slow
        return {"accelerator": "cpu"}
    import jsonargparse
    import lightning

    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(lightning.Trainer, "trainer", instantiate=False)
    known = vars(parser.get_defaults().trainer)
    names = [flag.removeprefix(TRAINER).partition("=")[0].partition(".")[0].rstrip("+") for flag in flags]
    for name, flag in zip(names, flags, strict=True):
        if name not in known:
            raise InputError(f"{TRAINER}{name} is not an argument of lightning.Trainer.")
        if flag.endswith("="):
            raise InputError(f"{flag[:-1]} needs a value.")
    try:
        values = parser.instantiate(parser.parse_args(flags)).trainer
    except (argparse.ArgumentError, ValueError, TypeError, ImportError) as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(f"lightning.Trainer cannot take {' '.join(flags)}: {cause}.") from error
    return {name: values[name] for name in names}


def train_and_report(settings: Settings, read_data: "DataReader", command: str | None) -> "Outcome":
    from lightning_swem.runs.run import run

    is_trial = settings.trainer.get("fast_dev_run")
    if is_trial:  # one batch must not replace a model
        settings = replace(settings, output=None, push_to_hub=None, public=None, private=None, revision=None)
    with quiet_lightning():
        outcome = run(settings, read_data, command, say)
    if not outcome.is_first_rank or outcome.report.training is None:
        return outcome
    _print_report(outcome.report, outcome.report.training)
    if outcome.usage:
        say(outcome.usage)
    if is_trial:
        say("A trial run saves nothing.")
    elif settings.output:
        say(f"Saved to {settings.output}")
    if destination := settings.destination():
        from lightning_swem.training.publishing import push

        say(destination.upload(Path(settings.output)) if settings.output else push(outcome.artifact, destination))
    return outcome


def _print_report(report: RunReport, training: Training) -> None:
    if training.vector_coverage:
        say(f"The word vectors cover {training.vector_coverage['tokens']:.1%} of training tokens.")
    if report.search:
        flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in report.search["best"].items())
        say(f"Of {len(report.search['trials'])} trials, the best on validation had {flags or 'the usual settings'}.")
    if report.is_embedder:
        say("The data has no labels, so this model is an embedder; for a classifier, name their column with --label.")
    resumed = f", and resumed from the checkpoint of step {report.resumed_step:,}" if report.resumed_step else ""
    say(f"It ran on {training.hardware}{resumed}.")
    rows = f"{training.rows:,} rows"
    if training.taught_rows:
        rows += f", {training.taught_rows:,} of them labelled by the teacher,"
    if training.unlabeled_rows:
        rows += f" and {training.unlabeled_rows:,} unlabeled texts,"
    say(f"Trained on {rows} and kept epoch {report.best_epoch} of {training.epochs}.")
    if report.validation_folds:
        models = f"{report.validation_folds} models"
        say(f"The validation score and the calibration are those of {models}, each on rows that it did not see.")
    elif report.is_refitted:
        kept = "score is that" if report.has_only_agreement else "score and the calibration are those"
        say(f"The validation {kept} of a first model, which did not train on those rows.")
    for split, evaluation in report.evaluations.items():
        say(f"{report.title(split).capitalize()}: {describe_scores(evaluation.scores)} on {evaluation.rows:,} rows.")
        if not report.is_embedder:
            say(f"  {describe_intervals(evaluation.intervals)}")
    if report.teacher:
        say("\n".join(aligned(report.teacher_table(), left=1)))


# The command that a model card shows. Cards are shared, so it names no folder and holds no secret.


def _command(data: Any, given: Record) -> str | None:
    """Return the command for `train`'s card. None can name rows or objects that were in memory."""
    paths = [] if data is None else [data]
    if isinstance(data, list) and data and isinstance(data[0], Path):
        paths = data
    values = [
        value for name, value in given.items() if name not in ("trainer", "cut", "filter_widths", "text", "features")
    ]
    if not all(isinstance(value, str | int | float | os.PathLike) for value in paths + values):
        return None
    return command_line(["train", *map(shareable, paths)], given)


def shareable(source: str | Path) -> str:
    """Return a Hub id or an alias as it is, and a path without its folders, whose names may be confidential."""
    name = source_name(source)
    return f"./{name}" if name.startswith("-") else name


def command_line(start: Sequence[str], given: Record) -> str:
    """Return `start` with the flags for the `given` settings, but for the Trainer's loggers and other objects."""
    words = ["lightning-swem", *start]
    for name, value in given.items():
        flag = name.replace("_", "-")
        if name in (*DELIVERY, "trainer"):
            continue
        if name in _PLACEHOLDERS:
            words += _flag(flag, _PLACEHOLDERS[name])
        elif name in _PATH_SETTINGS:
            words += _flag(flag, shareable(value))
        elif isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += _flag(flag, ",".join(map(str, value)) if isinstance(value, list) else str(value))
    layout = {name: count for name, count in launched_layout().items() if count > 1}
    for name, value in {**layout, **given.get("trainer", {})}.items():
        if isinstance(value, int | float) or (name in _TRAINER_CHOICES and isinstance(value, str | list)):
            words += _flag(f"trainer.{name}", str(value).lower())
    return shlex.join([*words, "--output", "out"])


def _flag(name: str, value: str) -> list[str]:
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
