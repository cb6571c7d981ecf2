"""What `train`, `study` and the recipes share: the flags that become `Settings`, and the report of the run."""

import argparse
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import Field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.artifact.report import RunReport, Training, describe_scores
from lightning_swem.cli.console import Parser
from lightning_swem.cli.evaluation_report import aligned
from lightning_swem.cli.writing import say
from lightning_swem.config.options import GROUPS, numbers
from lightning_swem.core.errors import InputError
from lightning_swem.core.options import CHOICES
from lightning_swem.runs.process import quiet_lightning
from lightning_swem.runs.settings import FLAGS, Settings

if TYPE_CHECKING:
    from lightning_swem.runs.run import DataReader, Outcome

_TRAINER = "--trainer."
_METAVARS = {int: "N", float: "X", str: "NAME", numbers: "X,X"}


def parse(
    parser: Parser, arguments: Sequence[str], without: Collection[str] = ()
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Add the settings' flags to `parser`. Return all that it parsed, and the settings that were given."""
    flags = [spec for spec in FLAGS if spec.name not in without]
    _add_flags(parser, flags, shows_all="--help-all" in arguments)
    ours = []
    trainers = []
    waiting = iter(arguments)
    for argument in waiting:
        if argument.startswith(_TRAINER):
            trainers.append(argument if "=" in argument else f"{argument}={next(waiting, '')}")
        else:
            ours.append(argument)
    _refuse_repeats(parser, trainers)
    parsed = parser.parse_intermixed_args(ours)
    given = {spec.name: getattr(parsed, spec.name) for spec in flags}
    given = {name: value for name, value in given.items() if value is not None}
    return parsed, given | {"trainer": _trainer_arguments(trainers) if trainers else {}}


def _add_flags(parser: Parser, flags: list[Field], shows_all: bool) -> None:
    parser.add_argument("--help-all", action="help", help="also show the options of VLAE, the CNN and the LSTM")
    sections = {group: parser.add_argument_group(group.title) for group in GROUPS}
    for spec in flags:
        group = spec.metadata["group"]
        kind = spec.metadata["type"]
        if kind is bool:
            value: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        elif spec.name in CHOICES:
            value = {"choices": CHOICES[spec.name]}
        else:
            value = {"type": kind, "metavar": _METAVARS.get(kind, "N,N")}
        action = sections[group].add_argument("--" + spec.name.replace("_", "-"), help=spec.metadata["help"], **value)
        if group.is_hidden and not shows_all:
            action.help = argparse.SUPPRESS
    parser.epilog = "--trainer.NAME VALUE sets any argument of lightning.Trainer, as in --trainer.devices 2."


def _refuse_repeats(parser: Parser, trainer_flags: list[str]) -> None:
    appended = Counter[str]()  # `callbacks+` starts another callback, whose arguments may be the last one's again
    for argument in trainer_flags:
        flag, _, text = argument.partition("=")
        owner = ".".join(flag.rstrip("+").split(".")[:2])
        if flag.endswith("+"):
            appended[owner] += 1
        else:
            parser.refuse_conflict(flag, text, scope=appended[owner] if flag != owner else 0)


def _trainer_arguments(flags: list[str]) -> Mapping[str, object]:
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
    if is_trial:
        say("A trial run saves nothing.")
    elif settings.output:
        say(f"Saved to {settings.output}")
    destination = settings.destination()
    if destination:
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
    if report.teacher:
        say("\n".join(aligned(report.teacher_table(), left=1)))
