"""Tokenizes a dataset's splits once. The ids of large splits are cached on disk."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import add
from typing import IO, Protocol
from uuid import uuid4

import numpy as np

from lightning_swem import __version__
from lightning_swem.artifact.seen_rows import SeenRows
from lightning_swem.core.cache import Extras, Writer, cached
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.core.notices import notice, progress
from lightning_swem.data.related import is_seen, row_keys, scoring_units, with_units
from lightning_swem.data.sampling import hold_out, validation_folds
from lightning_swem.data.splits import CHOSEN, Split
from lightning_swem.data.texts import StoredTexts, blocks, concatenate, digest_of, take
from lightning_swem.kernels.runtime import available_threads
from lightning_swem.tasks import Task
from lightning_swem.tasks.labels import SoftTargets, Targets
from lightning_swem.text.ragged import Ragged, offsets_of
from lightning_swem.text.rules import DEFAULT_RULES, Rules
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors
from lightning_swem.text.vocabulary import Vocabulary

_MAX_HELD_SHARE = 0.9  # of a `Cascade`'s random sample of its traffic
_SAMPLED_TEXTS = 1000
_BLOCK_BYTES = 1 << 24


class Labeller(Protocol):
    """Pseudo-labels rows for a corpus. `distillation/pseudo_labels.py` implements it."""

    @property
    def name(self) -> str | None:
        """The teacher's name, or None if the texts' own word counts are the teacher."""

    def add_pseudo_labels(self, rows: Split) -> Split:
        """Returns these labelled rows, followed by those that the teacher labels after being fitted to them."""

    def word_vectors(self) -> WordVectors | None:
        """Returns the word vectors for a new model to start from."""


class Corpus:
    """Holds the texts, and their ids under one tokenizer and list of classes.

    Both are learned from the training rows when first needed, unless a model has imposed its own with `adopt`.
    """

    def __init__(
        self,
        splits: dict[str, Split],
        validation_fraction: float = 0.1,
        seed: int = 0,
        rules: Rules = DEFAULT_RULES,
    ) -> None:
        self._rules = rules
        self._validation_fraction = validation_fraction
        self._seed = seed
        self.splits = {
            name: split if name in ("train", CHOSEN) else split.for_scoring() for name, split in splits.items()
        }
        self.is_paired = any(split.pairs is not None for split in splits.values())
        if splits.keys() - {"unlabeled"} == {"train"}:
            self.splits["whole"] = splits["train"]
        if self.is_unlabelled and "unlabeled" in splits:
            self.splits["train"] = replace(splits["train"], groups=None) + self.splits.pop("unlabeled")
        self.has_held_out = False  # whether the validation rows were taken from the training rows
        self.has_clean_validation = True  # False if a warm-started model may have trained on all those rows
        self.user_labelled_rows = 0  # how many had the user's own labels before that
        self.user_labelled_units = 0
        if validation_fraction and splits.get("train") and "validation" not in splits:
            train = with_units(self.splits["train"])
            if train.labels and train.units is not None:
                units = train.units[train.is_user_labelled()]
                self.user_labelled_rows = len(units)
                self.user_labelled_units = len(np.unique(units))
            if CHOSEN in splits and train.is_pseudo_labelled:  # twice the usual share, since a promise needs many rows
                rows = len(train) + len(splits[CHOSEN])
                validation_fraction = min(2 * validation_fraction * rows / len(train), _MAX_HELD_SHARE)
            self.splits["train"], validation = hold_out(train, validation_fraction, seed)
            if validation:
                self.splits["validation"] = validation
                self.has_held_out = True
        self._seen: SeenRows | None = None  # what a warm-started model had trained on
        self.labeller: Labeller | None = None
        self._given_rows: Split | None = None  # the training rows before a teacher added to them
        self.given_tokenizer: Tokenizer | None = None
        self._tokenizer: Tokenizer | None = None
        self._classes: list[Label] | None = None
        self._ids: dict[str, Ragged] = {}
        self._targets: dict[str, tuple[list[Label], Targets]] = {}  # with the classes that they index
        self._units: dict[str, np.ndarray] = {}
        self._given_notices: set[str] = set()
        self._checked_splits: set[str] = set()
        self.lists_labels = False  # its batches have each row's class indices, for a model with a shortlist
        self.key = uuid4()  # by which a module knows it again, without keeping it alive

    @property
    def is_unlabelled(self) -> bool:
        """Whether the training rows are single texts that have no labels, and were not meant to."""
        train = self.splits.get("train")
        return train is not None and train.labels is None and not train.expects_labels and not self.is_paired

    @property
    def task(self) -> Task | None:
        """What the labels mean, if there are any."""
        return next((split.task for split in self.splits.values() if split.labels is not None), None)

    @cached_property
    def characters(self) -> float:
        """The number of characters in the training rows, estimated from a sample."""
        texts = self.split("train").sides()
        sample = take(texts, np.arange(0, len(texts), 1 + len(texts) // _SAMPLED_TEXTS))
        return sum(map(len, sample)) * len(texts) / max(len(sample), 1)

    def add_pseudo_labels(self, labeller: Labeller | None) -> None:
        """Adds pseudo-labelled rows. Call it before tokenizing; the teacher then sees no held-out label."""
        if labeller is not None or CHOSEN in self.splits:
            self.labeller = labeller
            self._given_rows = rows = self.splits["train"]
            if self.splits.get(CHOSEN):
                rows = with_added_rows(rows, self._unrelated_to_scored(self.splits[CHOSEN]))
            self.splits["train"] = labeller.add_pseudo_labels(rows) if labeller else rows

    def _unrelated_to_scored(self, rows: Split) -> Split:
        """Leave out the rows that would give away one that is to be scored."""
        scored = [split for name, split in self.splits.items() if name.startswith(("validation", "test"))]
        if not scored:
            return rows
        first = sum(map(len, scored))
        units = with_units(reduce(add, map(Split.without_labels, [*scored, rows]))).units
        assert units is not None
        return rows.take(np.flatnonzero(units[first:] >= first))

    @property
    def calibrates_to_teacher(self) -> bool:
        """Whether the validation rows are a teacher's answers that a `Cascade` can base its promise on."""
        return CHOSEN in self.splits and "validation" in self.splits and self.splits["validation"].is_pseudo_labelled

    @property
    def given_rows(self) -> Split:
        """The training rows, without those that `add_pseudo_labels` added."""
        return self.split("train") if self._given_rows is None else self._given_rows

    def leave_out_seen(self, seen: SeenRows | None) -> None:
        """Validate only on rows that a model has not `seen`. None stands for not knowing which it has."""
        self._seen = seen
        if not self.has_labels("validation"):
            return
        validation = self.splits["validation"]
        was_seen = is_seen(validation, seen)
        self.has_clean_validation = not was_seen.all()
        if not self.has_clean_validation:
            cause = "has trained on all the validation rows" if seen else "does not record which rows it has trained on"
            self.notice_once(f"The earlier model {cause}, so there is no validation score, and its calibration stays.")
        elif was_seen.any():
            notice(f"The earlier model has trained on {was_seen.sum():,} validation rows, so they are not scored.")
            self.splits["validation"] = validation.take(np.flatnonzero(~was_seen))
            if self.has_held_out:
                returned = validation.take(np.flatnonzero(was_seen))
                self.splits["train"] += returned
                self._given_rows = self._given_rows and self._given_rows + returned
            self._ids = {}
            self._targets = {}
            self._units = {}

    def without_pseudo_labels(self) -> "Corpus":
        """Returns a corpus with the same held-out rows, and without the pseudo-labelled ones."""
        splits = {name: split for name, split in self.splits.items() if name != "whole"}
        corpus = Corpus(splits | {"train": self.given_rows}, 0, self._seed, self._rules)
        corpus.has_held_out = self.has_held_out
        corpus.user_labelled_rows = self.user_labelled_rows
        corpus.user_labelled_units = self.user_labelled_units
        corpus.use_tokenizer(self.given_tokenizer)
        return corpus

    def for_tuning(self) -> "Corpus":
        """Returns a corpus that holds out other rows, so that what is chosen on them can be scored on these."""
        return self._with_training_rows(self.given_rows, self._validation_fraction)

    def _with_held_rows(self) -> Split:
        return self.given_rows + self.splits["validation"] if self.has_held_out else self.given_rows

    def with_nothing_held_out(self) -> "Corpus":
        """Returns a corpus in which the validation rows are training rows again."""
        return self._with_training_rows(self._with_held_rows())

    def folds(self, count: int) -> Iterator[tuple["Corpus", Split]]:
        """Yields each fold of a cross-validation: a corpus without validation rows, and the rows held out of it."""
        rows = self._with_held_rows()
        rows = replace(rows, declared_classes=rows.classes())
        for kept, held in validation_folds(rows, count, self._seed):
            try:
                kept.classes()
            except InputError:  # nothing is left to learn, as when all other numbers are the same
                continue
            yield self._with_training_rows(kept), held

    def _with_training_rows(self, train: Split, validation_fraction: float = 0) -> "Corpus":
        others = {name: split for name, split in self.splits.items() if name not in ("validation", "whole")}
        corpus = Corpus(others | {"train": train}, validation_fraction, self._seed, self._rules)
        corpus.add_pseudo_labels(self.labeller)
        corpus.use_tokenizer(self.given_tokenizer)
        # So that its model has the same shape, and the same calibration fits.
        corpus.characters = self.characters
        return corpus

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise InputError(f"The data has no {name} split; give a folder that holds a file such as {name}.csv.")
        return self.splits[name]

    def require_labelled(self, name: str) -> Split:
        """Returns the split, or raises an error that says why it has no labels."""
        self.split(name).require_labels()
        return self.splits[name]

    def has_labels(self, name: str) -> bool:
        return name in self.splits and self.splits[name].labels is not None

    @property
    def has_tokenizer(self) -> bool:
        return self._tokenizer is not None

    def use_tokenizer(self, tokenizer: Tokenizer | None) -> None:
        """Gives new models this tokenizer, rather than one that is learned."""
        tokenizer = tokenizer.without_template() if tokenizer and self.is_paired else tokenizer
        self.given_tokenizer = tokenizer or self.given_tokenizer
        self.adopt(tokenizer, None)

    def adopt(self, tokenizer: Tokenizer | None, classes: list[Label] | None) -> None:
        """Encodes the texts and labels by these from now on. None changes nothing."""
        if tokenizer is not None and tokenizer is not self._tokenizer:
            self._tokenizer = tokenizer
            self._ids = {}
        self._classes = classes or self._classes

    def own_classes(self) -> list[Label]:
        """Returns the classes of the training rows, whatever an earlier model imposed."""
        return self.require_labelled("train").classes()

    def own_tokenizer(self, vectors: WordVectors | None = None) -> Tokenizer:
        """Adopts the tokenizer for a new model, whatever an earlier one imposed."""
        if self.given_tokenizer is not None:
            self.adopt(self.given_tokenizer, None)
            return self.given_tokenizer
        if vectors is None or vectors.tokenizer is None:
            return self.learn_tokenizer(vectors)
        if replace(self._rules, normalize=True) != DEFAULT_RULES:
            raise InputError("These vectors come with their model's tokenizer; pass --drop none, and no --keep-case.")
        self.adopt(vectors.tokenizer, None)
        return vectors.tokenizer

    def learn_tokenizer(self, vectors: WordVectors | None, base: Tokenizer | None = None) -> Tokenizer:
        """Adopts a tokenizer of the training rows' words, after any that `base` has."""
        vocabulary = Vocabulary(vectors, self._rules, base, sides=1 + self.is_paired)
        self._tokenizer, ids = _learn_cached(vocabulary, self.split("train").sides())
        # These ids have one unknown id where the tokenizer would use its byte fallback.
        self._ids = {"train": ids} if self._tokenizer.first_byte_id is None else {}
        if not len(ids.ids):
            self.split("train").require_texts()
            raise InputError(f"--drop (drop=) leaves no word in any text of {self.split('train').name}.")
        return self._tokenizer

    def classes(self) -> list[Label]:
        self._classes = self._classes or self.own_classes()
        return self._classes

    def tokenizer(self) -> Tokenizer:
        return self._tokenizer or self.own_tokenizer()

    def ids(self, name: str) -> Ragged:
        """Returns the token ids of each row's text, followed by those of its pair if it has one."""
        tokenizer = self.tokenizer()
        if name not in self._ids:
            self._ids[name] = encode_cached(tokenizer, self.splits[name].sides())
        return self._ids[name]

    def word_ids(self, name: str) -> Ragged:
        """Returns `ids`, with the unknown id in place of each word's byte fallback."""
        return self.tokenizer().whole_words(self.ids(name))

    def _training_texts(self) -> Sequence[str]:
        """Returns the texts of the training rows, and then the unlabeled ones."""
        texts = self.splits["train"].sides()
        return concatenate(texts, self.splits["unlabeled"].sides()) if "unlabeled" in self.splits else texts

    def training_ids(self) -> Ragged:
        """Returns the word ids of the training texts and of any unlabeled ones."""
        if "unlabeled" not in self.splits:
            return self.word_ids("train")
        return self.tokenizer_and_training_ids(self.tokenizer())[1]

    def tokenizer_and_training_ids(self, tokenizer: Tokenizer | None) -> tuple[Tokenizer, Ragged]:
        """Returns a tokenizer and its `training_ids`. Without one, learns one that covers the unlabeled texts too."""
        tokenizer = tokenizer or self.given_tokenizer
        if tokenizer:
            return tokenizer, tokenizer.whole_words(encode_cached(tokenizer, self._training_texts()))
        return _learn_cached(Vocabulary(rules=self._rules, sides=1 + self.is_paired), self._training_texts())

    def targets(self, name: str) -> Targets:
        split = self.require_labelled(name)
        if name not in self._targets or self._targets[name][0] != self.classes():
            self._targets[name] = list(self.classes()), split.targets(self.classes())
        targets = self._targets[name][1]
        if targets.unseen and name == "train":
            advice = "to add labels to a saved model, load it with from_pretrained"
            problem = f"has the label {listing(targets.unseen)}, which is not one of {listing(self.classes())}"
            raise InputError(f"{split.name} {problem}; {advice}.")
        if targets.unseen:
            self.notice_once(unseen_notice(split, targets))
        if name not in self._checked_splits and "train" in self._ids:
            self._checked_splits.add(name)
            self._check(name, targets)
        return targets

    def units(self, name: str) -> np.ndarray:
        """Returns a split's `scoring_units`."""
        if name not in self._units:
            self._units[name] = scoring_units(self.splits[name])
        return self._units[name]

    def training_targets(self) -> Targets | SoftTargets:
        """Returns soft targets if any training row has a soft label."""
        targets = self.targets("train")
        return self.splits["train"].soft_targets(self.classes()) or targets

    def _check(self, name: str, targets: Targets) -> None:
        """Says where the scores will tell less than they seem to."""
        split = self.splits[name]
        is_from_train = name in ("train", "whole") or (name == "validation" and self.has_held_out)
        if name == "train":
            split.require_texts()
            if self._validation_fraction * len(split) >= 1 and "validation" not in self.splits:
                notice(f"{split.name} has too few different texts to hold any out, so the model is not validated.")
        repeats = 0 if is_from_train else self._count_repeats(split)
        if repeats:
            rows = f"{repeats:,} of the {len(split):,} {name} rows ({repeats / len(split):.1%})"
            effect = "its scores and --precision" if name == "validation" else "its scores"
            notice(f"{rows} of {split.name} repeat a training row, so {effect} may be too good for new texts.")
        counts = targets.counts() if name == "validation" and split.task.has_classes else ()
        if missing := [label for label, rows in zip(self.classes(), counts, strict=False) if not rows]:
            is_random = self.has_held_out and split.times is None
            cause = "are too rare to hold any row out" if is_random else "have no validation row"
            classes = f"{len(missing):,} of the classes of {split.name} {cause}"
            notice(f"{classes}, so the validation scores say nothing of them: {listing(missing, 20)}.")

    def _count_repeats(self, split: Split) -> int:
        keys = row_keys(split)
        new_keys = keys[~np.isin(keys, row_keys(self.splits["train"]))]
        earlier = self._seen.count_repeats(int(self._seen.contains(new_keys).sum()), len(new_keys)) if self._seen else 0
        return len(keys) - len(new_keys) + earlier

    def notice_once(self, message: str) -> None:
        """Gives the notice only once, although Lightning sets a run up several times."""
        if message not in self._given_notices:
            self._given_notices.add(message)
            notice(message)


def with_added_rows(rows: Split, added: Split) -> Split:
    """Join them, and keep the groups that only the first may have."""
    return rows + (added if rows.groups is None else replace(added, groups=[""] * len(added)))


def unseen_notice(split: Split, targets: Targets) -> str:
    rows = int(targets.counts()[-len(targets.unseen) :].sum())
    return f"The model never saw the labels {listing(targets.unseen)} of {split.name}; they count as wrong ({rows:,})."


def encode_cached(tokenizer: Tokenizer, texts: Sequence[str]) -> Ragged:
    """Tokenizes the texts. Only stored texts are cached, since it is as quick to tokenize the others again."""

    def encode(block: Sequence[str]) -> Ragged:
        return tokenizer.encode(block, available_threads())

    if not isinstance(texts, StoredTexts):
        return encode(texts)
    return _cached_ids(texts, tokenizer.to_dict(), lambda file: {"offsets": _write_ids(file, texts, encode)})[0]


def _learn_cached(vocabulary: Vocabulary, texts: Sequence[str]) -> tuple[Tokenizer, Ragged]:
    """Learns a tokenizer from the texts, and returns it with their ids."""
    if not isinstance(texts, StoredTexts):
        return vocabulary.learn(texts)

    def write(file: IO[bytes]) -> Extras:
        offsets = _write_ids(file, texts, vocabulary.scan)
        file.flush()
        provisional = np.memmap(file, np.int32, "r") if offsets[-1] else np.empty(0, np.int32)
        tokenizer, final_ids = vocabulary.choose_words(Ragged(provisional, offsets))
        file.seek(0)
        while block := file.read(_BLOCK_BYTES):  # replaces the provisional ids in place
            file.seek(-len(block), os.SEEK_CUR)
            file.write(final_ids[np.frombuffer(block, np.int32)].data)
        return {"offsets": offsets, "tokenizer": json.dumps(tokenizer.to_dict()).encode()}

    ids, extras = _cached_ids(texts, vocabulary.cache_key(), write)
    return Tokenizer.from_dict(json.loads(extras["tokenizer"].item())), ids


def _write_ids(file: IO[bytes], texts: Sequence[str], encode: Callable[[list[str]], Ragged]) -> np.ndarray:
    """Writes the ids a block at a time, and returns their offsets, as (texts + 1,)."""
    lengths = []
    with progress("Tokenizing", len(texts)) as bar:
        for block in blocks(texts):
            encoded = encode(block)
            file.write(encoded.ids.data)
            lengths.append(np.diff(encoded.offsets))
            bar.update(len(block))
    return offsets_of(np.concatenate(lengths))


def _cached_ids(texts: StoredTexts, settings: object, write: Writer) -> tuple[Ragged, Extras]:
    key = digest_of(texts) + json.dumps([__version__, settings]).encode()
    data, extras = cached("tokens", key, write, checksum=True)  # the kernels trust every id
    return Ragged(np.asarray(data.view(np.int32)), extras["offsets"]), extras
