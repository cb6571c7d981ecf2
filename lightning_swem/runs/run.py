"""The one function from settings to a finished run, shared by recipes and commands."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import RunReport
from lightning_swem.artifact.saving import check_destination, keep_elsewhere, write_model
from lightning_swem.core.environment import is_first_process
from lightning_swem.core.errors import InputError, interruptible
from lightning_swem.core.files import staged_folder
from lightning_swem.data.related import is_seen, with_units
from lightning_swem.data.sampling import folds
from lightning_swem.data.splits import Split
from lightning_swem.kernels.ahead import prepare_kernels
from lightning_swem.runs.materials import Materials, resolve_for
from lightning_swem.runs.process import first_process_first
from lightning_swem.runs.settings import CHECKPOINTS, Settings

DataReader = Callable[[], tuple[dict[str, Split], str | None]]  # gives the splits, and what to call them


class Outcome(NamedTuple):
    artifact: Artifact
    report: RunReport
    is_first_rank: bool
    usage: str | None  # what a paid teacher has cost


def run(settings: Settings, read_data: DataReader, command: str | None, announce: Callable[[object], None]) -> Outcome:
    """`announce` the plan, train, keep the best epoch, test, and on the first rank save to `settings.output`."""
    folder = None if settings.output is None else Path(settings.output)
    try:
        with _claim_output(folder) if folder and is_first_process() else nullcontext(), interruptible():
            outcome = _train(settings, read_data, command, announce)
            if folder and outcome.is_first_rank:
                _deliver(folder, outcome.artifact.files)
            return outcome
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(_how_to_resume(folder))
        raise


def _train(
    settings: Settings, read_data: DataReader, command: str | None, announce: Callable[[object], None]
) -> Outcome:
    # All input is read before Lightning is imported and other ranks start, so a mistake is reported once, and soon.
    test_folds: Iterable[tuple[Split, Split]] = ()
    with first_process_first():
        splits, data_name = read_data()
        destination = settings.destination()
        if destination and is_first_process():  # before a teacher is paid
            destination.check()
        prepare_kernels()
        materials = Materials.of(settings, splits)
        if settings.folds:
            materials = materials.with_splits({"train": with_units(materials.labelled_rows())})
            test_folds = _test_folds(settings, materials.splits["train"], settings.folds)
        corpus = materials.corpus(settings)
    vectors = materials.vectors_for(settings, corpus)
    plan = resolve_for(settings, corpus, vectors)
    if is_first_process():
        announce(plan)
    settings.accelerator()  # tells of a GPU that cannot be used, before folds silence the notices

    from lightning_swem.runs.selection import FoldTests, fit_final_model, teacher_report

    if settings.folds and settings.search:  # each fold searches on its own validation rows, as the saved model does
        settings = replace(settings, search=settings.search / (settings.folds + 1))
    tested = FoldTests(settings, materials, test_folds) if settings.folds else None

    fit = fit_final_model(settings, corpus, vectors, plan)
    report = replace(fit.report(data_name, materials.vectors_name), command=command)
    if tested:
        evaluations = report.evaluations | {"test": tested.conclude(fit, data_name)}
        report = replace(report, evaluations=evaluations, folds=[test.scores for test in tested.tests])
    if materials.labeller and materials.labeller.model and fit.is_first_rank:
        report = replace(report, teacher=teacher_report(materials.labeller, fit))
    is_timed = fit.is_first_rank and (settings.output or destination or report.teacher)
    artifact = fit.state.to_artifact(report, fit.corpus if is_timed else None)
    return Outcome(artifact, replace(report, speed=fit.state.history.speed), fit.is_first_rank, materials.usage)


def _test_folds(settings: Settings, rows: Split, count: int) -> Iterable[tuple[Split, Split]]:
    """After a warm start, the folds test only the rows that the earlier model has not seen."""
    if settings.from_model is None:
        return folds(rows, count, settings.seed)
    was_seen = is_seen(rows, Artifact.open(settings.from_model).seen_rows)
    if was_seen.all():
        raise InputError(
            f"{settings.from_model} may have trained on all these rows, so --folds would score it too well; "
            "leave that out, and run `evaluate` on new rows."
        )
    earlier = rows.take(np.flatnonzero(was_seen))
    return ((earlier + kept, held) for kept, held in folds(rows.take(np.flatnonzero(~was_seen)), count, settings.seed))


def _claim_output(folder: Path) -> AbstractContextManager[Path]:
    """Refuse a folder that another run is writing to. Checkpoints outlive a run that fails."""
    return staged_folder(folder, CHECKPOINTS, "training", 0, keep=lambda: any(folder.glob(f"{CHECKPOINTS}/*")))


def _deliver(folder: Path, files: Mapping[str, bytes]) -> None:
    """Save the trained model, and delete its checkpoints."""
    try:
        check_destination(folder, files)
    except InputError as error:  # the folder has changed during training
        raise InputError(f"{str(error).rstrip('.')}; {keep_elsewhere(files)}.") from error
    write_model(folder, files)
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)


def _how_to_resume(folder: Path | None) -> str:
    if folder and any(folder.glob(f"{CHECKPOINTS}/*.ckpt")):
        return f"Run the same command again to resume from the checkpoint in {folder / CHECKPOINTS}."
    return "There is no checkpoint to resume from yet, so the same command starts again from the beginning."
