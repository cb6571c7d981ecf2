"""What `train` and the recipes share: the flags that become `Settings`, and the report of the run."""

import argparse
import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from lightning_swem.data.tables import Table
from lightning_swem.errors import InputError
from lightning_swem.options import CHOICES
from lightning_swem.training.settings import Settings

_FLAGS = [spec for spec in fields(Settings) if spec.metadata]
_TRAINER = "--trainer."


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Add the settings' flags to `parser`. Returns all that it parsed, and the settings that were given."""
    for spec in _FLAGS:
        kind, choices = spec.metadata["type"], CHOICES.get(spec.name)
        name = None if choices else {int: "N", float: "X", str: "NAME"}[kind]
        flag = "--" + spec.name.replace("_", "-")
        parser.add_argument(flag, type=kind, choices=choices, metavar=name, help=spec.metadata["help"])
    parser.epilog = "--trainer.NAME VALUE sets any argument of lightning.Trainer, as in --trainer.devices 2."

    ours, trainers, waiting = [], [], iter(arguments)
    for argument in waiting:
        if argument.startswith(_TRAINER):
            trainers.append(argument if "=" in argument else f"{argument}={next(waiting, '')}")
        else:
            ours.append(argument)
    parsed = parser.parse_args(ours)
    given = {spec.name: value for spec in _FLAGS if (value := getattr(parsed, spec.name)) is not None}
    return parsed, given | {"output": parsed.output, "trainer": _trainer_arguments(trainers) if trainers else {}}


def _trainer_arguments(flags: list[str]) -> Mapping[str, Any]:
    """Read the flags as LightningCLI does, so that loggers, callbacks and strategies can be named too."""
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


def train_and_report(settings: Settings, tables: dict[str, Table], data_name: str) -> None:
    from lightning_swem.training.run import run

    # Lightning's notes on hardware and its tips are for those who write the Trainer themselves.
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module=r"lightning\.")
    if settings.trainer.get("fast_dev_run"):  # a trial of one batch must not replace a model
        settings = replace(settings, output=None)
    try:
        report = run(settings, tables, data_name)
    finally:
        logging.disable(logging.NOTSET)
    if report is None:
        return
    if coverage := report.vector_coverage:
        print(f"The word vectors cover {coverage['tokens']:.1%} of training tokens, {coverage['words']:.1%} of words.")
    print(f"Trained on {report.rows['train']:,} rows and kept epoch {report.best_epoch} of {report.epochs}.")
    for split in ("validation", "test"):
        if scores := report.metrics.get(split):
            figures = f"accuracy {scores['accuracy']:.2%}, macro-F1 {scores['macro_f1']:.2%}"
            print(f"{split.capitalize()}: {figures} on {report.rows[split]:,} rows.")
    print(f"Saved to {settings.output}" if settings.output else "A trial run saves nothing.")
