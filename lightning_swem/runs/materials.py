"""What a run reads before it trains: its rows, tokenizer and word vectors. Reading them needs no Lightning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from operator import add
from typing import TYPE_CHECKING, Self

from lightning_swem.artifact.model import Artifact
from lightning_swem.config.options import Options
from lightning_swem.config.plan import Plan
from lightning_swem.config.resolve import Statistics, resolve
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import positive_index
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.sampling import cut, subset
from lightning_swem.data.splits import CHOSEN, Split
from lightning_swem.modeling.model_config import Shape
from lightning_swem.pretrained.models import resolve_tokenizer
from lightning_swem.pretrained.vectors import (
    WORD2VEC_WIDTH,
    resolve_vectors,
    train_word2vec,
    vectors_name,
    wants_word2vec,
)
from lightning_swem.runs.settings import Settings
from lightning_swem.tasks import chosen_task
from lightning_swem.tasks.classes import resolve_class_weights
from lightning_swem.text.rules import Rules
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors
from lightning_swem.training.codebook import SavedCodebook

if TYPE_CHECKING:
    from lightning_swem.distillation.pseudo_labels import PseudoLabeller

Vectors = WordVectors | Callable[[], WordVectors] | None  # the function trains them


@dataclass(frozen=True)
class Materials:
    splits: dict[str, Split]
    tokenizer: Tokenizer | None = None
    vectors: WordVectors | None = None  # None too if they are to be trained
    vectors_name: str | None = None  # without its local path
    labeller: "PseudoLabeller | None" = None
    usage: str | None = None  # what a paid teacher has cost

    @classmethod
    def of(cls, settings: Settings, splits: dict[str, Split]) -> Self:
        """Check the rows first, because the vectors may be a large download."""
        labeller = usage = None
        if callable(settings.teacher) or settings.teacher_url:
            from lightning_swem.runs.asking import ask_within_budget

            splits, usage = ask_within_budget(settings, splits)
        else:
            splits, labeller = _with_labeller(settings, splits)
        corpus = Corpus(splits, validation_fraction=0)
        corpus.add_pseudo_labels(None)
        corpus.split("train").require_texts()
        needs_labels = settings.encoder != "vlae" or settings.folds or settings.search or settings.positive_label
        is_labelled = needs_labels or not corpus.is_unlabelled
        if is_labelled:
            _check_labels(settings, corpus.require_labelled("train"))
        base = settings.base_config
        if base and bool(base.pair_features) != corpus.is_paired:
            raise InputError(
                f"{settings.from_model} holds a model for {'pairs' if base.pair_features else 'single texts'}."
            )
        if settings.pair_features and not corpus.is_paired:
            raise InputError("--pair-features needs pairs; name the column of the second texts with --text-pair.")

        tokenizer = resolve_tokenizer(settings.tokenizer)
        if wants_word2vec(settings.vectors):
            vectors = None
            name: str | None = "word2vec"
        elif labeller and settings.vectors is None and settings.embedding_dim is None:
            vectors = labeller.word_vectors()
            name = labeller.name if vectors else None
        else:
            vectors = resolve_vectors(settings.vectors)
            name = vectors_name(str(settings.vectors)) if vectors else None
        materials = cls(splits, tokenizer, vectors, name, labeller, usage)
        if is_labelled and settings.cut:
            parts = cut(materials.labelled_rows(), settings.cut)
            return materials.with_splits(dict(zip(("train", "validation", "test"), parts, strict=True)))
        return materials

    def labelled_rows(self) -> Split:
        """Join the labelled rows of all splits: train, validation, and then test."""
        order = sorted(self.splits, key=lambda name: (name != "train", name != "validation"))
        splits = [self.splits[name] for name in order if self.splits[name].labels and name != CHOSEN]
        if not splits:
            raise InputError("The data has no row that was drawn at random, so none can be tested.")
        for split in splits:
            if (split.groups is None, split.times is None) != (splits[0].groups is None, splits[0].times is None):
                raise InputError(f"{split.name} lacks the column of --group or --time, so it cannot be pooled.")
        return reduce(add, splits)

    def with_splits(self, splits: dict[str, Split]) -> Self:
        """Put these splits in place of the labelled ones."""
        others = {name: split for name, split in self.splits.items() if name in ("unlabeled", CHOSEN)}
        return replace(self, splits=splits | others)

    def vectors_for(self, settings: Settings, corpus: Corpus) -> Vectors:
        """word2vec is trained for each corpus, so that it never sees that one's validation or test rows."""
        if wants_word2vec(settings.vectors):
            return cache(partial(train_word2vec, corpus, settings.embedding_dim, settings.seed))
        return None if settings.vectors == "none" else self.vectors

    def loaded_vectors(self, settings: Settings, corpus: Corpus) -> WordVectors | None:
        """Return `vectors_for`, with word2vec trained now."""
        vectors = self.vectors_for(settings, corpus)
        return vectors() if callable(vectors) else vectors

    def corpus(self, settings: Settings) -> Corpus:
        """Return the splits, with validation rows, and with no more training rows than asked."""
        rules = Rules.from_options(settings.keep_case, settings.drop, settings.normalize)
        corpus = Corpus(self.splits, settings.validation_fraction, settings.seed, rules)
        if settings.from_model is not None:
            corpus.leave_out_seen(Artifact.open(settings.from_model).seen_rows)
            if corpus.has_held_out and not corpus.has_clean_validation:
                corpus = corpus.with_nothing_held_out()
        if settings.train_rows:
            corpus.splits["train"] = subset(corpus.splits["train"], settings.train_rows, settings.seed)
        corpus.add_pseudo_labels(self.labeller)
        corpus.use_tokenizer(self.tokenizer)
        return corpus


def resolve_for(settings: Settings, corpus: Corpus, vectors: Vectors) -> Plan:
    """Return the plan for training on this corpus."""
    data = Statistics.of(corpus)
    if isinstance(vectors, WordVectors):
        data = replace(data, vectors="pretrained", vector_width=vectors.width)
    elif vectors:
        data = replace(data, vectors="trained", vector_width=settings.embedding_dim or WORD2VEC_WIDTH)
    base = settings.base_config
    plan = resolve(with_codebook(settings), data, Shape.of(base) if base and not base.is_embedder else None)
    max_epochs = settings.trainer.get("max_epochs")
    return plan if max_epochs is None else plan.with_schedule(epochs=max_epochs)


def with_codebook(options: Options) -> Options:
    """Return the options with the clusters of any saved codebook that they name."""
    return SavedCodebook.load(options.codebook).apply_to(options) if options.codebook else options


def _with_labeller(settings: Settings, splits: dict[str, Split]) -> tuple[dict[str, Split], "PseudoLabeller | None"]:
    if settings.teacher is None and (settings.unlabeled is None or settings.reads_unlabeled()):
        return splits, None
    from lightning_swem.distillation.pseudo_labels import prepare_distillation, prepare_self_training

    if settings.teacher is None:
        return prepare_self_training(splits)
    task = chosen_task(settings.task, settings.label_separator)
    return prepare_distillation(splits, str(settings.teacher), settings.classes, task, settings.accelerator())


def _check_labels(settings: Settings, train: Split) -> None:
    base = settings.base_config
    task = train.task
    classes = train.classes_after(base.labels) if base and base.labels else train.classes()
    for name in task.unfit_options:
        if getattr(settings, name) is not None:
            raise InputError(f"--{name.replace('_', '-')} does not go with the task {task.name}.")
    if settings.metric == "micro_f1" and task.is_exclusive:
        raise InputError("With one label a row, micro-F1 is the accuracy; pass --metric accuracy.")
    positive_index(settings.positive_label, classes)
    if settings.class_weights not in (None, "none"):
        if not task.has_classes:
            raise InputError(f"--class-weights does not go with the task {task.name}.")
        resolve_class_weights(settings.class_weights, classes, train.targets(classes).counts())
