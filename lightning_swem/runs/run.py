"""The one function from settings to a finished run, shared by recipes and commands."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from lightning_swem.artifact.report import Evaluation, RunReport
from lightning_swem.core.interruptions import interruptible
from lightning_swem.core.launch import is_first_process
from lightning_swem.core.notices import without_notices
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.sampling import folds
from lightning_swem.data.splits import Split
from lightning_swem.runs.materials import Materials
from lightning_swem.runs.output import claimed, deliver, how_to_go_on
from lightning_swem.runs.settings import Settings

if TYPE_CHECKING:
    from lightning_swem.modules.module import TextModule
    from lightning_swem.training.bare_module import BareModule

DataReader = Callable[[], tuple[dict[str, Split], str]]  # gives the splits, and what to call them


@dataclass(frozen=True)
class Outcome:
    module: "TextModule | BareModule"
    report: RunReport
    is_first_rank: bool


def run(settings: Settings, read_data: DataReader, command: str | None, announce: Callable[[object], None]) -> Outcome:
    """`announce` the plan, train, keep the best epoch, test, and on the first rank save to `settings.output`."""
    folder = None if settings.output is None else Path(settings.output)
    try:
        with claimed(folder) if folder and is_first_process() else nullcontext(), interruptible():
            return _run(settings, read_data, command, announce)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(how_to_go_on(folder))
        raise


def _run(settings: Settings, read_data: DataReader, command: str | None, announce: Callable[[object], None]) -> Outcome:
    # All input is read before Lightning is imported and other ranks start, so a mistake is reported once, and soon.
    with _first_process_first():
        splits, data_name = read_data()
        materials = Materials.of(settings, splits)
        if count := settings.with_preset().folds:
            materials = materials.with_splits({"train": materials.labelled_rows()})
        corpus = materials.corpus(settings)
        parts = folds(materials.splits["train"], count, settings.seed, materials.tokenizing(settings)) if count else ()
        if is_first_process() and (destination := settings.destination()):
            destination.check()
    if is_first_process():
        announce(materials.plan(settings, corpus))
    settings.accelerator()  # tells of a GPU that cannot be used, before folds silence the notes

    from lightning_swem.runs.refit import fit_finally

    if count and settings.search:  # each fold searches on its own validation rows, as the saved model does
        settings = replace(settings, search=settings.search / (count + 1))

    def test(fold: Corpus) -> Evaluation:
        with without_notices():  # the saved model's run says them once
            return fit_finally(settings, fold, materials.lazy_vectors_for(settings, fold)).evaluate("test")

    tested = [test(materials.with_splits({"train": kept, "test": held}).corpus(settings)) for kept, held in parts]
    fitted = fit_finally(settings, corpus, materials.lazy_vectors_for(settings, corpus))
    report = replace(fitted.report(data_name, materials.vectors_name), command=command)
    if tested:
        means = {name: fmean(fold.scores[name] for fold in tested) for name in tested[0].scores}
        evaluations = report.evaluations | {"test": Evaluation(data_name, sum(fold.rows for fold in tested), means)}
        report = replace(report, evaluations=evaluations, folds=[fold.scores for fold in tested])
    if materials.labeller and materials.labeller.model and fitted.is_first_rank:
        report = fitted.beside_teacher(report, materials.labeller)
    if settings.output is not None and fitted.is_first_rank:
        deliver(Path(settings.output), fitted.module.to_artifact(report).files)
    return Outcome(fitted.module, report, fitted.is_first_rank)


@contextmanager
def _first_process_first() -> Iterator[None]:
    """Have a node's other processes wait until its first has downloaded and cached what they all read.

    Lightning starts them only after that. torchrun starts all at once, so they wait on its store.
    """
    environment = os.environ
    if environment.get("TORCHELASTIC_USE_AGENT_STORE") != "True" or environment["LOCAL_WORLD_SIZE"] == "1":
        yield
        return
    from torch.distributed import TCPStore

    store = TCPStore(environment["MASTER_ADDR"], int(environment["MASTER_PORT"]))
    key = f"lightning-swem/read/{environment['TORCHELASTIC_RESTART_COUNT']}/{environment['GROUP_RANK']}"
    if environment["LOCAL_RANK"] != "0":
        store.wait([key], timedelta(days=1))  # if the first one fails, torchrun ends the others
    yield
    store.set(key, "done")
