"""The one function from settings to a finished run, shared by recipes and commands."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import Evaluation, RunReport
from lightning_swem.core.environment import is_first_process
from lightning_swem.core.errors import interruptible
from lightning_swem.core.notices import without_notices
from lightning_swem.data.sampling import folds
from lightning_swem.data.splits import Split
from lightning_swem.runs.materials import Materials, resolve_for
from lightning_swem.runs.output import claim_output, deliver, how_to_resume
from lightning_swem.runs.process import first_process_first
from lightning_swem.runs.settings import Settings

DataReader = Callable[[], tuple[dict[str, Split], str | None]]  # gives the splits, and what to call them


class Outcome(NamedTuple):
    artifact: Artifact
    report: RunReport
    is_first_rank: bool


def run(settings: Settings, read_data: DataReader, command: str | None, announce: Callable[[object], None]) -> Outcome:
    """`announce` the plan, train, keep the best epoch, test, and on the first rank save to `settings.output`."""
    folder = None if settings.output is None else Path(settings.output)
    try:
        with claim_output(folder) if folder and is_first_process() else nullcontext(), interruptible():
            outcome = _train(settings, read_data, command, announce)
            if folder and outcome.is_first_rank:
                deliver(folder, outcome.artifact.files)
            return outcome
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(how_to_resume(folder))
        raise


def _train(
    settings: Settings, read_data: DataReader, command: str | None, announce: Callable[[object], None]
) -> Outcome:
    # All input is read before Lightning is imported and other ranks start, so a mistake is reported once, and soon.
    test_folds: Iterable[tuple[Split, Split]] = ()
    with first_process_first():
        splits, data_name = read_data()
        materials = Materials.of(settings, splits)
        if settings.folds:
            rows = materials.labelled_rows()
            materials = materials.with_splits({"train": rows})
            test_folds = folds(rows, settings.folds, settings.seed, materials.tokenizing(settings))
        corpus = materials.corpus(settings)
        destination = settings.destination()
        if destination and is_first_process():
            destination.check()
    vectors = materials.vectors_for(settings, corpus)
    plan = resolve_for(settings, corpus, vectors)
    if is_first_process():
        announce(plan)
    settings.accelerator()  # tells of a GPU that cannot be used, before folds silence the notices

    from lightning_swem.runs.selection import fit_final_model, teacher_report

    if settings.folds and settings.search:  # each fold searches on its own validation rows, as the saved model does
        settings = replace(settings, search=settings.search / (settings.folds + 1))
    tests = []
    for kept, held in test_folds:
        fold = materials.with_splits({"train": kept, "test": held}).corpus(settings)
        with without_notices():  # the saved model's run gives them once
            tests.append(fit_final_model(settings, fold, materials.vectors_for(settings, fold)).evaluate("test"))

    fit = fit_final_model(settings, corpus, vectors, plan)
    report = replace(fit.report(data_name, materials.vectors_name), command=command)
    if tests:
        means = {name: fmean(test.scores[name] for test in tests) for name in tests[0].scores}
        evaluations = report.evaluations | {"test": Evaluation(data_name, sum(test.rows for test in tests), means)}
        report = replace(report, evaluations=evaluations, folds=[test.scores for test in tests])
    if materials.labeller and materials.labeller.model and fit.is_first_rank:
        report = replace(report, teacher=teacher_report(materials.labeller, fit))
    is_timed = fit.is_first_rank and (settings.output or destination or report.teacher)
    artifact = fit.state.to_artifact(report, fit.corpus if is_timed else None)
    return Outcome(artifact, replace(report, speed=fit.state.history.speed), fit.is_first_rank)
