"""The one function from settings to a finished run, shared by recipes and commands."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from lightning_swem.artifact.report import Evaluation, RunReport
from lightning_swem.artifact.saving import write_model
from lightning_swem.base.errors import InputError
from lightning_swem.base.launch import first_process_first, is_first_process
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.sampling import folds
from lightning_swem.data.tables import Reading, Table
from lightning_swem.pretrained.word2vec import wants_word2vec
from lightning_swem.training.runs.materials import Materials
from lightning_swem.training.runs.settings import Settings

DataOpener = Callable[[Reading], tuple[dict[str, Table], str]]  # gives the tables by split, and what to call them


def run(settings: Settings, open_data: DataOpener, command: str) -> RunReport | None:
    """Train, keep the best epoch, test, and save to `settings.output`. Every rank but the first returns None."""
    # All input is read before Lightning is imported and other ranks start, so a mistake is reported once, and soon.
    with first_process_first():
        tables, data_name = open_data(settings.reading())
        materials = Materials.read(settings, _tables_to_read(settings, tables))
        if count := settings.with_preset().folds:
            materials = materials.with_splits({"train": materials.labelled_rows()})
        corpus = materials.corpus(settings)
        parts = folds(materials.splits["train"], count, settings.seed) if count else ()
        if is_first_process() and (destination := settings.destination()):
            destination.check()

    from lightning_swem.training.runs.refit import fit_finally
    from lightning_swem.training.runs.resuming import discard_checkpoints

    if count and settings.search:  # each fold searches on its own validation rows, as the saved model does
        settings = replace(settings, search=settings.search / (count + 1))

    def test(fold: Corpus) -> Evaluation:
        return fit_finally(settings, fold, materials.lazy_vectors_for(settings, fold)).evaluate("test")

    tested = [test(materials.with_splits({"train": kept, "test": held}).corpus(settings)) for kept, held in parts]
    fitted = fit_finally(settings, corpus, materials.lazy_vectors_for(settings, corpus))
    report = replace(fitted.report(data_name, materials.vectors_name), command=command)
    if not fitted.trainer.is_global_zero:
        return None
    if tested:
        means = {name: fmean(fold.scores[name] for fold in tested) for name in tested[0].scores}
        evaluations = report.evaluations | {"test": Evaluation(data_name, sum(fold.rows for fold in tested), means)}
        report = replace(report, evaluations=evaluations, folds=[fold.scores for fold in tested])
    if settings.output is not None:
        write_model(Path(settings.output), fitted.module._folder_files(fitted.module.model, report))
        discard_checkpoints(Path(settings.output))
    return report


def _tables_to_read(settings: Settings, tables: dict[str, Table]) -> dict[str, Table]:
    if settings.encoder == "vlae" or wants_word2vec(settings.vectors):
        return tables
    if settings.unlabeled is not None:
        raise InputError("Only --encoder vlae and --vectors word2vec learn from --unlabeled texts.")
    return {name: table for name, table in tables.items() if name != "unlabeled"} or tables
