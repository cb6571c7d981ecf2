"""The command `audit`. Each fold is judged by a model of the others, which cannot have learned its wrong labels."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np

from lightning_swem.cli import writing
from lightning_swem.cli.calibrate import AMPLE_ROWS, calibrate, without_calibration
from lightning_swem.cli.evaluate import score_batches
from lightning_swem.cli.train import given_settings
from lightning_swem.core.environment import is_first_process
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice, progress, without_notices
from lightning_swem.data.parsing import Schema, read_splits
from lightning_swem.data.sampling import folds
from lightning_swem.data.sources import open_source
from lightning_swem.data.splits import Split
from lightning_swem.inference.predictor import Predictor
from lightning_swem.runs.inputs import protect_inputs
from lightning_swem.runs.materials import Materials
from lightning_swem.runs.process import quiet_lightning
from lightning_swem.runs.settings import Settings
from lightning_swem.tasks import chosen_task
from lightning_swem.tools.mistakes import Mistake, Mistakes, tabulate


def audit_command(parsed: Namespace) -> None:
    if parsed.fold_count < 2:
        raise InputError(f"folds must be a whole number from 2, not {parsed.fold_count}.")
    given = given_settings(parsed)
    given["trainer"]["enable_progress_bar"] = False
    # Validation rows would be lost to training, and the epoch that they choose finds no more mistakes.
    settings = Settings(**given, validation_fraction=0)
    sources = protect_inputs([parsed.data], given, *filter(None, [parsed.output]))
    output = parsed.output if is_first_process() else Path(os.devnull)
    with writing.open_output(output, writing.LIST_SUFFIXES, sources) as file:
        task = chosen_task(settings.task, settings.label_separator)
        schema = Schema(settings.columns(), task, settings.label_separator, day_first=settings.day_first)
        schema = replace(schema, needs_labels=True, keeps_positions=True, hierarchy=settings.hierarchy)
        split = read_splits(open_source(parsed.data, reading=settings.reading(), only="train"), schema)["train"]
        mistakes = _cross_validate(settings, split, parsed.fold_count)
        notice(f"Models of the other rows disagree with {len(mistakes):,} of the {len(split):,} rows of {split.name}.")
        worst = sorted(mistakes, key=lambda mistake: -mistake.severity)[: parsed.rows]
        listed = [mistake._replace(score=float(f"{mistake.severity:.6g}")) for mistake in worst]
        writing.write_rows(file, parsed.output, *tabulate(listed, split, "suggested"))


def _cross_validate(settings: Settings, split: Split, count: int) -> list[Mistake]:
    """Return the mistakes that the models of `count` folds find. Related rows are in one fold."""
    materials = Materials.of(settings, {"train": split})
    if split.task.has_classes:
        classes = split.classes()
        split = replace(split, declared_classes=classes)  # so that each model has an output for every class
        counts = split.targets(classes).counts()
        if singletons := [label for label, rows in zip(classes, counts, strict=True) if rows == 1]:
            notice(
                f"{len(singletons):,} of the labels of {split.name} are in one row each, "
                f"which no other row can confirm, so those rows are listed: {listing(singletons)}."
            )
    mistakes = Mistakes(split.task)
    with progress("Auditing", len(split)) as bar:
        for train, held_out in folds(split, count, settings.seed, tests_all=True):
            if len(set(train.require_labels())) < 2:
                raise InputError(f"{split.name} cannot be audited: without one fold, all its rows have the same label.")
            predictor = _train(settings, materials.with_splits({"train": train}))
            decisions = predictor.decisions  # thresholds that were fitted on these rows would adapt to their mistakes
            targets = held_out.targets(predictor.labels)
            if len(held_out) >= AMPLE_ROWS:
                predictor = calibrate(predictor, held_out, targets)
            indices = np.searchsorted(split.positions, held_out.positions)
            for rows, scored in score_batches(predictor, held_out, targets):
                mistakes.add(indices[rows], scored, decisions)
            bar.update(len(held_out))
    return mistakes.in_file_order()


def _train(settings: Settings, materials: Materials) -> Predictor:
    from lightning_swem.runs.selection import new_fit

    with quiet_lightning(), without_notices():
        corpus = materials.corpus(settings)
        state = new_fit(settings, corpus, materials.vectors_for(settings, corpus)).run().state
    return without_calibration(Predictor(state.to_artifact(state.report())))
