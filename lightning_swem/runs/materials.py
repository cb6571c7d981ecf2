"""What a run reads before it trains: its rows, tokenizer and word vectors. Reading them needs no Lightning."""

from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any

from lightning_swem.artifact.downloads import resolve_model
from lightning_swem.config.choosing import make_plan
from lightning_swem.config.plan import Plan
from lightning_swem.config.statistics import Statistics
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import positive_index
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.repeats import Tokenizing
from lightning_swem.data.sampling import cut, subset
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Table
from lightning_swem.modeling.model_config import Shape
from lightning_swem.pretrained.tokenizers import resolve_tokenizer
from lightning_swem.pretrained.vectors import resolve_vectors, vectors_name
from lightning_swem.pretrained.word2vec import WORD2VEC_WIDTH, train_word2vec, wants_word2vec
from lightning_swem.runs.reading import read_tables
from lightning_swem.runs.settings import Settings
from lightning_swem.tasks import chosen_task
from lightning_swem.tasks.class_weights import resolve_class_weights
from lightning_swem.text.rules import Rules
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors

if TYPE_CHECKING:
    from lightning_swem.distillation.pseudo_labels import PseudoLabeller


@dataclass(frozen=True)
class Materials:
    splits: dict[str, Split]
    tokenizer: Tokenizer | None = None
    vectors: WordVectors | None = None  # None too if they are to be trained
    vectors_name: str | None = None  # without its local path
    labeller: "PseudoLabeller | None" = None

    @classmethod
    def read(cls, settings: Settings, tables: dict[str, Table]) -> "Materials":
        return cls.of(settings, read_tables(settings, tables))

    @classmethod
    def of(cls, settings: Settings, splits: dict[str, Split]) -> "Materials":
        """Checks the rows first, because the vectors may be a large download."""
        settings = settings.with_preset()
        rows = cls._taught(settings, splits)
        corpus = Corpus(rows.splits, validation_fraction=0)
        needs_labels = settings.encoder != "vlae" or settings.folds or settings.search or settings.positive_label
        is_labelled = needs_labels or not corpus.is_unlabelled
        corpus.split("train").require_texts()
        if is_labelled:
            _check_labels(settings, corpus.labelled("train"))
        if settings.pair_features and not corpus.is_paired:
            raise InputError("--pair-features needs pairs; name the column of the second texts with --text-pair.")
        rows = replace(rows, tokenizer=resolve_tokenizer(settings.tokenizer))
        if wants_word2vec(settings.vectors):
            rows = replace(rows, vectors_name="word2vec")
        elif vectors := resolve_vectors(settings.vectors):
            rows = replace(rows, vectors=vectors, vectors_name=vectors_name(str(settings.vectors)))
        elif rows.labeller and (settings.vectors, settings.embedding_dim, settings.from_model) == (None, None, None):
            vectors = rows.labeller.vectors()
            rows = replace(rows, vectors=vectors, vectors_name=rows.labeller.name if vectors else None)
        if is_labelled and settings.cut:
            parts = cut(rows.labelled_rows(), settings.cut, rows.tokenizing(settings))
            return rows.with_splits(dict(zip(("train", "validation", "test"), parts, strict=True)))
        return rows

    @classmethod
    def _taught(cls, settings: Settings, splits: dict[str, Split]) -> "Materials":
        if settings.teacher is None and (settings.unlabeled is None or settings.reads_unlabeled()):
            return cls(splits)
        from lightning_swem.distillation.pseudo_labels import with_teacher, without_teacher

        if settings.teacher is None:
            splits, labeller = without_teacher(splits)
            return cls(splits, labeller=labeller)
        task = chosen_task(settings.task, settings.label_separator)
        splits, labeller = with_teacher(splits, str(settings.teacher), settings.classes, task, settings.accelerator())
        return cls(splits, labeller=labeller)

    def tokenizing(self, settings: Settings) -> Tokenizing:
        """How the model will read texts. A learned vocabulary grows, so there its rules tell more than its words."""
        if settings.from_model is not None:
            saved = Tokenizer.load(resolve_model(str(settings.from_model)))
            return Rules.of(saved.definition) or saved
        settings = settings.with_preset()
        given = self.tokenizer or (self.vectors.tokenizer if self.vectors and settings.vectors != "none" else None)
        return given or Rules.chosen(settings.keep_case, settings.drop, settings.normalize)

    def labelled_rows(self) -> Split:
        """Those of all splits: train, validation, and then test."""
        order = sorted(self.splits, key=lambda name: (name != "train", name != "validation"))
        return reduce(add, (self.splits[name] for name in order if self.splits[name].labels))

    def with_splits(self, splits: dict[str, Split]) -> "Materials":
        """With these in place of the labelled ones."""
        return replace(self, splits=splits | {name: self.splits[name] for name in self.splits.keys() & {"unlabeled"}})

    def vectors_for(self, settings: Settings, corpus: Corpus) -> WordVectors | None:
        """word2vec is trained anew for each corpus, so that it never sees that one's validation or test rows."""
        if wants_word2vec(settings.vectors):
            return train_word2vec(corpus, settings.embedding_dim, settings.seed)
        return None if settings.vectors == "none" else self.vectors

    def lazy_vectors_for(self, settings: Settings, corpus: Corpus) -> Any:
        """The same, but word2vec as a function, which the module calls on the first rank alone."""
        make = partial(self.vectors_for, settings, corpus)
        return cache(make) if wants_word2vec(settings.vectors) else make()

    def corpus(self, settings: Settings) -> Corpus:
        """The splits, with validation rows, and no more training rows than asked."""
        settings = settings.with_preset()
        rules = Rules.chosen(settings.keep_case, settings.drop, settings.normalize)
        corpus = Corpus(self.splits, settings.validation_fraction, settings.seed, rules, self.tokenizing(settings))
        if settings.train_rows:
            corpus.splits["train"] = subset(corpus.splits["train"], settings.train_rows, settings.seed)
        corpus.learn_from(self.labeller)
        corpus.use_tokenizer(self.tokenizer)
        return corpus

    def plan(self, settings: Settings, corpus: Corpus) -> Plan:
        """What the module will come to, but for the sizes that need the texts tokenized."""
        data, base = Statistics.of(corpus), settings.base_config()
        if self.vectors:
            data = replace(data, vectors="pretrained", vector_width=self.vectors.width)
        elif wants_word2vec(settings.vectors):
            data = replace(data, vectors="trained", vector_width=settings.embedding_dim or WORD2VEC_WIDTH)
        return make_plan(settings, data, base and Shape.of(base))


def _check_labels(settings: Settings, train: Split) -> None:
    base = settings.base_config()
    classes = train.classes_after(base.labels) if base and base.labels else train.classes()
    for name in (name for name in train.task.unfit_options if getattr(settings, name) is not None):
        raise InputError(f"--{name.replace('_', '-')} does not go with the task {train.task.name}.")
    if settings.metric == "micro_f1" and train.task.is_exclusive:
        raise InputError("With one label a row, micro-F1 is the accuracy; pass --metric accuracy.")
    positive_index(settings.positive_label, classes)
    if (weights := settings.class_weights) is not None and not (isinstance(weights, str) and weights == "none"):
        if not train.task.has_classes:
            raise InputError(f"--class-weights does not go with the task {train.task.name}.")
        resolve_class_weights(weights, classes, train.targets(classes).counts())
