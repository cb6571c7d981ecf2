"""What `train`, `study` and the recipes share: the flags that become `Settings`, and the report of the run."""

import argparse
import atexit
import gc
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.artifact.report import RunReport, Training, describe_scores
from lightning_swem.cli.console import Parser
from lightning_swem.cli.evaluation_report import aligned
from lightning_swem.cli.writing import say
from lightning_swem.config.options import GROUPS, numbers
from lightning_swem.core.errors import InputError
from lightning_swem.core.options import CHOICES
from lightning_swem.runs.quiet import quiet_lightning
from lightning_swem.runs.settings import FLAGS, Settings

if TYPE_CHECKING:
    from lightning_swem.artifact.upload import Commit, Destination
    from lightning_swem.runs.run import DataReader, Outcome

_TRAINER = "--trainer."
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def parse(
    parser: argparse.ArgumentParser, arguments: Sequence[str], without: Collection[str] = ()
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Add the settings' flags to `parser`. Returns all that it parsed, and the settings that were given."""
    flags = [spec for spec in FLAGS if spec.name not in without]
    groups = {group: parser.add_argument_group(group.title) for group in GROUPS}
    for spec in flags:
        kind, choices, group = spec.metadata["type"], CHOICES.get(spec.name), groups[spec.metadata["group"]]
        name = None if choices else {int: "N", float: "X", str: "NAME", numbers: "X,X"}.get(kind, "N,N")
        value: dict[str, Any] = {"type": kind, "choices": choices, "metavar": name}
        value = {"action": argparse.BooleanOptionalAction} if kind is bool else value
        group.add_argument("--" + spec.name.replace("_", "-"), help=spec.metadata["help"], **value)
    parser.epilog = "--trainer.NAME VALUE sets any argument of lightning.Trainer, as in --trainer.devices 2."

    ours, trainers, waiting = [], [], iter(arguments)
    for argument in waiting:
        if argument.startswith(_TRAINER):
            trainers.append(argument if "=" in argument else f"{argument}={next(waiting, '')}")
        else:
            ours.append(argument)
    assert isinstance(parser, Parser)
    appended = Counter[str]()  # `callbacks+` starts another callback, whose arguments may be the last one's again
    for argument in trainers:
        flag, _, text = argument.partition("=")
        owner = ".".join(flag.rstrip("+").split(".")[:2])
        if flag.endswith("+"):
            appended[owner] += 1
        else:
            parser.refuse_conflict(flag, text, scope=appended[owner] if flag != owner else 0)
    parsed = parser.parse_intermixed_args(ours)
    given = {spec.name: setting for spec in flags if (setting := getattr(parsed, spec.name)) is not None}
    return parsed, given | {"trainer": _trainer_arguments(trainers) if trainers else {}}


def _trainer_arguments(flags: list[str]) -> Mapping[str, Any]:
    """Read the flags as LightningCLI does, so that loggers, callbacks and strategies can be named too."""
    if flags == [f"{_TRAINER}accelerator=cpu"]:  # the plain loop takes this one, and importing Lightning is slow
        return {"accelerator": "cpu"}
    import jsonargparse
    import lightning

    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(lightning.Trainer, "trainer", instantiate=False)
    known = set(vars(parser.get_defaults().trainer))
    names = [flag.removeprefix(_TRAINER).partition("=")[0].partition(".")[0].rstrip("+") for flag in flags]
    for name, flag in zip(names, flags, strict=True):
        if name not in known:
            raise InputError(f"{_TRAINER}{name} is not an argument of lightning.Trainer.")
        if flag.endswith("="):
            raise InputError(f"{flag[:-1]} needs a value.")
    try:
        values = parser.instantiate(parser.parse_args(flags)).trainer
    except (argparse.ArgumentError, ValueError, TypeError, ImportError) as error:
        raise InputError(f"lightning.Trainer cannot take {' '.join(flags)}: {_gist(error)}.") from error
    return {name: values[name] for name in names}


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".")


@contextmanager
def few_collections() -> Iterator[None]:
    """torch's import leaves a million objects and no garbage. Searching them, meanwhile and at exit, takes a second."""
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], _OBJECTS_BETWEEN_COLLECTIONS))
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def train_and_report(settings: Settings, read_data: "DataReader", command: str | None) -> "Outcome":
    from lightning_swem.runs.run import run

    if settings.trainer.get("fast_dev_run"):  # a trial of one batch must not replace a model
        settings = replace(settings, output=None, push_to_hub=None, public=None, private=None, revision=None)
    with quiet_lightning():
        outcome = run(settings, read_data, command, say)
    if outcome.is_first_rank and outcome.report.training is not None:
        _print_report(outcome.report, outcome.report.training)
        if settings.output or settings.trainer.get("fast_dev_run"):
            say(f"Saved to {settings.output}" if settings.output else "A trial run saves nothing.")
        if destination := settings.destination():
            say(_pushed(outcome, destination, settings.output))
    return outcome


def _pushed(outcome: "Outcome", destination: "Destination", folder: str | None) -> "Commit":
    from lightning_swem.training.publishing import push

    return destination.upload(Path(folder)) if folder else push(outcome.module.to_artifact(outcome.report), destination)


def _print_report(report: RunReport, training: Training) -> None:
    if coverage := training.vector_coverage:
        say(f"The word vectors cover {coverage['tokens']:.1%} of training tokens.")
    if report.search:
        flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in report.search["best"].items())
        say(f"Of {len(report.search['trials'])} trials, the best on validation had {flags or 'the usual settings'}.")
    if report.is_embedder:
        say("The data has no labels, so this model is an embedder; for a classifier, name their column with --label.")
    resumed = f", and resumed from the checkpoint of step {report.resumed_step:,}" * bool(report.resumed_step)
    say(f"It ran on {training.hardware}{resumed}.")
    unlabeled = f" and {training.unlabeled_rows:,} unlabeled texts," * bool(training.unlabeled_rows)
    taught = f", {training.taught_rows:,} of them labelled by the teacher," * bool(training.taught_rows)
    say(
        f"Trained on {training.rows:,} rows{taught}{unlabeled} and kept epoch {report.best_epoch} of {training.epochs}."
    )
    if count := report.validation_folds:
        say(f"The validation score and the calibration are those of {count} models, each on rows that it did not see.")
    elif report.is_refitted:
        kept = "score is that" if report.has_only_agreement else "score and the calibration are those"
        say(f"The validation {kept} of a first model, which did not train on those rows.")
    for split, evaluation in report.evaluations.items():
        say(f"{report.title(split).capitalize()}: {describe_scores(evaluation.scores)} on {evaluation.rows:,} rows.")
    if report.teacher:
        say("\n".join(aligned(report.beside_teacher(), left=1)))
