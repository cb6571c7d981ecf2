"""What a run reads before it trains: its rows, tokenizer and word vectors. Reading them needs no Lightning."""

from dataclasses import dataclass, replace
from pathlib import Path

from lightning_swem.data.corpus import Corpus
from lightning_swem.data.sampling import subset
from lightning_swem.data.splits import Split, class_indices, read_splits
from lightning_swem.data.tables import Columns, Table
from lightning_swem.errors import InputError
from lightning_swem.hub.downloads import resolve_vectors
from lightning_swem.hub.folder import positive_index
from lightning_swem.hub.tokenizer_sources import resolve_tokenizer
from lightning_swem.text.rules import Rules
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors
from lightning_swem.training.settings import Settings


@dataclass(frozen=True)
class Materials:
    splits: dict[str, Split]
    tokenizer: Tokenizer | None = None
    vectors: WordVectors | None = None
    vectors_name: str | None = None  # without its local path

    @classmethod
    def read(cls, settings: Settings, tables: dict[str, Table]) -> "Materials":
        """Checks the rows first, because the vectors may be a large download."""
        settings = settings.with_preset()
        rows = cls(read_splits(tables, Columns(settings.text, settings.label, settings.text_pair, settings.group)))
        corpus = Corpus(rows.splits, validation_fraction=0)
        positive_index(settings.positive_label, corpus.classes())
        for split in rows.splits.values():
            class_indices(split, corpus.classes())
        if settings.pair_features and not corpus.is_paired:
            raise InputError("--pair-features needs pairs; name the column of the second texts with --text-pair.")
        tokenizer, vectors = resolve_tokenizer(settings.tokenizer), resolve_vectors(settings.vectors)
        name = Path(str(settings.vectors)).name if vectors else None
        return replace(rows, tokenizer=tokenizer, vectors=vectors, vectors_name=name)

    def corpus(self, settings: Settings, splits: dict[str, Split] | None = None) -> Corpus:
        """These splits (by default, all that were read), with validation rows, and no more training rows than asked."""
        settings = settings.with_preset()
        rules = Rules.chosen(settings.keep_case, settings.drop)
        corpus = Corpus(splits or self.splits, settings.validation_fraction, settings.seed, rules)
        if settings.train_rows:
            corpus.splits["train"] = subset(corpus.splits["train"], settings.train_rows, settings.seed)
        corpus.use_tokenizer(self.tokenizer)
        return corpus
