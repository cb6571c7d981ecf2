"""The one function from settings to a finished run, shared by recipes and commands."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

from lightning_swem.data.corpus import Corpus
from lightning_swem.data.sampling import folds
from lightning_swem.data.tables import Table
from lightning_swem.errors import InputError
from lightning_swem.hub.report import RunReport
from lightning_swem.training.materials import Materials
from lightning_swem.training.settings import Settings
from lightning_swem.training.word2vec import wants_word2vec


def run(settings: Settings, tables: dict[str, Table], data_name: str) -> RunReport | None:
    """Train, keep the best epoch, test, and save to `settings.output`. Every rank but the first returns None."""
    # All input is read before Lightning is imported and other ranks start, so a mistake is reported once, and soon.
    if settings.encoder != "vlae" and not wants_word2vec(settings.vectors):
        if settings.unlabeled is not None:
            raise InputError("Only --encoder vlae and --vectors word2vec learn from --unlabeled texts.")
        tables = {name: table for name, table in tables.items() if name != "unlabeled"} or tables
    materials = Materials.read(settings, tables)
    count = settings.with_preset().folds
    if count:
        materials = materials.with_splits({"train": materials.labelled_rows()})
    corpus = materials.corpus(settings)
    parts = folds(materials.splits["train"], count, settings.seed) if count else ()

    from lightning_swem.hub.export import export
    from lightning_swem.training.search import fit_best

    if count and settings.search:  # each fold searches on its own validation rows, as the saved model does
        settings = replace(settings, search=settings.search / (count + 1))

    def test_scores(fold: Corpus) -> dict[str, float]:
        return fit_best(settings, fold, materials.vectors_for(settings, fold)).score("test")

    tested = [
        test_scores(materials.with_splits({"train": train, "test": test}).corpus(settings)) for train, test in parts
    ]
    fitted = fit_best(settings, corpus, materials.vectors_for(settings, corpus))
    scores, rows = fitted.scores(), {name: len(split) for name, split in corpus.splits.items()}
    if tested:
        scores["test"], rows["test"] = {name: fmean(fold[name] for fold in tested) for name in tested[0]}, rows["whole"]
    if not fitted.trainer.is_global_zero:
        return None
    report = RunReport(
        data=data_name,
        rows=rows,
        vectors=materials.vectors_name,
        vector_coverage=fitted.module.vector_coverage,
        seed=settings.seed,
        epochs=fitted.epochs,
        best_epoch=fitted.best_epoch,
        scores=scores,
        world_size=fitted.trainer.world_size,
        folds=tested,
        search=fitted.search,
        is_embedder=fitted.module.is_embedder,
    )
    if settings.output is not None:
        export(fitted.module.model, fitted.module.tokenizer, Path(settings.output), report)
    return report
