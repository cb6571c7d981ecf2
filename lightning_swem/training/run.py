"""The one function from settings to a finished run, shared by recipes and commands."""

from typing import TYPE_CHECKING

from lightning_swem.data.corpus import Corpus
from lightning_swem.data.splits import class_indices
from lightning_swem.data.tables import Table
from lightning_swem.hub.downloads import resolve_vectors
from lightning_swem.hub.tokenizer_sources import resolve_tokenizer
from lightning_swem.training.settings import Settings

if TYPE_CHECKING:
    from lightning_swem.hub.card import RunReport


def run(settings: Settings, tables: dict[str, Table], data_name: str) -> "RunReport | None":
    """Train, keep the best epoch, test, and save to `settings.output`. Every rank but the first returns None."""
    # All input is read before Lightning is imported and other ranks start, so a mistake is reported once, and soon.
    settings = settings.with_preset()
    corpus = Corpus(tables, settings.text, settings.label, settings.validation_fraction, settings.seed)
    for split in corpus.splits.values():
        class_indices(split, corpus.classes())
    corpus.use_tokenizer(resolve_tokenizer(settings.tokenizer))
    vectors = resolve_vectors(settings.vectors)

    from lightning_swem.training.fit import fit_and_save

    return fit_and_save(settings, corpus, vectors, data_name)
