"""A dataset's splits, tokenized once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol
from uuid import uuid4

import numpy as np

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.core.notices import notice
from lightning_swem.data import token_cache
from lightning_swem.data.repeats import Tokenizing, count_repeats
from lightning_swem.data.sampling import hold_out, rotations
from lightning_swem.data.splits import Split
from lightning_swem.data.texts import joined, taken
from lightning_swem.tasks import Task
from lightning_swem.tasks.labels import Targets
from lightning_swem.tasks.soft_labels import SoftTargets
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.rules import DEFAULT_RULES, UNSPACED_CHARACTER, Rules
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors
from lightning_swem.text.vocabulary import Vocabulary

_SAMPLED_TEXTS, _SAMPLED_CHARACTERS = 1000, 200


class Labeller(Protocol):
    """What `distillation/pseudo_labels.py` is to a corpus."""

    @property
    def name(self) -> str | None:
        """None if the texts' own word counts are the teacher."""

    def rows_after(self, rows: Split) -> Split:
        """These labelled rows, and then those that the teacher labels, knowing only them."""

    def vectors(self) -> WordVectors | None:
        """Those for a new model to start from."""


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
        tokenizing: Tokenizing | None = None,
    ) -> None:
        """`tokenizing` tells which rows are repeats, if the model is not to read by these `rules`."""
        self.splits = {name: split if name == "train" else split.for_scoring() for name, split in splits.items()}
        self.is_paired = any(split.pairs is not None for split in splits.values())
        if splits.keys() - {"unlabeled"} == {"train"}:
            self.splits["whole"] = splits["train"]
        if self.is_unlabelled and "unlabeled" in splits:
            self.splits["train"] = replace(splits["train"], groups=None) + self.splits.pop("unlabeled")
        self.has_held_out = False  # whether the validation rows were taken from the training rows
        self.spare_rows = 0  # how many had the user's own labels before that
        if validation_fraction and splits.get("train") and "validation" not in splits:
            train = self.splits["train"]
            self.spare_rows = int(train.is_own().sum()) if train.labels else 0
            self.splits["train"], validation = hold_out(train, validation_fraction, seed, tokenizing or rules)
            if validation:
                self.splits["validation"], self.has_held_out = validation, True
        self._rules, self._validation_fraction = rules, validation_fraction
        self._seed, self._tokenizing = seed, tokenizing or rules
        self.labeller: Labeller | None = None
        self._untaught: Split | None = None  # the training rows before a teacher added to them
        self.given_tokenizer: Tokenizer | None = None
        self._tokenizer: Tokenizer | None = None
        self._classes: list[Label] | None = None
        self._ids: dict[str, Ragged] = {}
        self._targets: dict[str, tuple[list[Label], Targets]] = {}  # each after the classes that it counts in
        self._said: set[str] = set()
        self._checked: set[str] = set()  # names of splits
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
        """Those of the training rows, as a sample shows them."""
        sample = self._sample()
        return sum(map(len, sample)) * len(self.split("train").sides()) / max(len(sample), 1)

    @cached_property
    def is_unspaced(self) -> bool:
        """Whether most of those are of a script in which each character is a token, such as Chinese."""
        text = "".join(text[:_SAMPLED_CHARACTERS] for text in self._sample())
        return not text.isascii() and len(UNSPACED_CHARACTER.findall(text)) > len(text) / 2

    def _sample(self) -> Sequence[str]:
        texts = self.split("train").sides()
        return taken(texts, np.arange(0, len(texts), 1 + len(texts) // _SAMPLED_TEXTS))

    def learn_from(self, labeller: Labeller | None) -> None:
        """Add a teacher's rows, before anything is tokenized. It comes this late so that it sees no held-out label."""
        if labeller is not None:
            self.labeller, self._untaught = labeller, self.splits["train"]
            self.splits["train"] = labeller.rows_after(self._untaught)

    @property
    def given_rows(self) -> Split:
        """The training rows, without those that `learn_from` added."""
        return self._untaught or self.split("train")

    def without_teaching(self) -> "Corpus":
        splits = {name: split for name, split in self.splits.items() if name != "whole"}
        corpus = Corpus(splits | {"train": self.given_rows}, 0, self._seed, self._rules, self._tokenizing)
        corpus.has_held_out, corpus.spare_rows = self.has_held_out, self.spare_rows
        corpus.use_tokenizer(self.given_tokenizer)
        return corpus

    def _with_held_rows(self) -> Split:
        return self.given_rows + self.splits["validation"] if self.has_held_out else self.given_rows

    def with_nothing_held_out(self) -> "Corpus":
        """A corpus in which the validation rows are training rows again."""
        return self._like(self._with_held_rows())

    def folds(self, count: int) -> Iterator[tuple["Corpus", Split]]:
        """For cross-validation: each a corpus without validation rows, and the rows that were held out of it."""
        rows = self._with_held_rows()
        rows = replace(rows, declared_classes=rows.classes())
        for kept, held in rotations(rows, count, self._seed, self._tokenizing):
            try:
                kept.classes()
            except InputError:  # nothing is left to learn, as when all other numbers are the same
                continue
            yield self._like(kept), held

    def _like(self, train: Split) -> "Corpus":
        others = {name: split for name, split in self.splits.items() if name not in ("validation", "whole")}
        corpus = Corpus(others | {"train": train}, 0, rules=self._rules)
        corpus.learn_from(self.labeller)
        corpus.use_tokenizer(self.given_tokenizer)
        # So that its model has the same shape, and the same calibration fits.
        corpus.characters, corpus.is_unspaced = self.characters, self.is_unspaced
        return corpus

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise InputError(f"The data has no {name} split; give a folder that holds a file such as {name}.csv.")
        return self.splits[name]

    def labelled(self, name: str) -> Split:
        """The split, or an error that says why it cannot be trained or scored on."""
        self.split(name).require_labels()
        return self.splits[name]

    def has_labels(self, name: str) -> bool:
        return name in self.splits and self.splits[name].labels is not None

    @property
    def has_tokenizer(self) -> bool:
        return self._tokenizer is not None

    def use_tokenizer(self, tokenizer: Tokenizer | None) -> None:
        """Give new models this tokenizer, rather than one that is learned."""
        tokenizer = tokenizer.without_template() if tokenizer and self.is_paired else tokenizer
        self.given_tokenizer = tokenizer or self.given_tokenizer
        self.adopt(tokenizer, None)

    def adopt(self, tokenizer: Tokenizer | None, classes: list[Label] | None) -> None:
        if tokenizer is not None and tokenizer is not self._tokenizer:
            self._tokenizer, self._ids = tokenizer, {}
        self._classes = classes or self._classes

    def own_classes(self) -> list[Label]:
        """Those of the training rows, whatever an earlier model imposed."""
        return self.labelled("train").classes()

    def own_tokenizer(self, vectors: WordVectors | None = None) -> Tokenizer:
        """Adopt the tokenizer for a new model, whatever an earlier one imposed."""
        if self.given_tokenizer is not None:
            self.adopt(self.given_tokenizer, None)
            return self.given_tokenizer
        if vectors is None or vectors.tokenizer is None:
            return self.learn(vectors)
        if replace(self._rules, normalize=True) != DEFAULT_RULES:
            raise InputError("These vectors come with their model's tokenizer; pass --drop none, and no --keep-case.")
        self.adopt(vectors.tokenizer, None)
        return vectors.tokenizer

    def learn(self, vectors: WordVectors | None, base: Tokenizer | None = None) -> Tokenizer:
        """Adopt a tokenizer of the training rows' words, after any that `base` has."""
        vocabulary = Vocabulary(vectors, self._rules, base, sides=1 + self.is_paired)
        self._tokenizer, ids = token_cache.learned(vocabulary, self.split("train").sides())
        # These ids have one unknown id for a word that the tokenizer would spell out.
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
        """Those of each row's text, followed by those of its pair if it has one."""
        tokenizer = self.tokenizer()
        if name not in self._ids:
            self._ids[name] = token_cache.encoded(tokenizer, self.splits[name].sides())
        return self._ids[name]

    def word_ids(self, name: str) -> Ragged:
        """`ids`, with the unknown id for each word that the tokenizer spells out."""
        return self.tokenizer().whole_words(self.ids(name))

    def _training_texts(self) -> Sequence[str]:
        """Those of the training rows, and then the unlabeled ones."""
        texts = self.splits["train"].sides()
        return joined(texts, self.splits["unlabeled"].sides()) if "unlabeled" in self.splits else texts

    def training_ids(self) -> Ragged:
        if "unlabeled" not in self.splits:
            return self.word_ids("train")
        return self.running_text(self.tokenizer())[1]

    def running_text(self, tokenizer: Tokenizer | None) -> tuple[Tokenizer, Ragged]:
        """A tokenizer and its `training_ids`. If none is given, one is learned that covers the unlabeled texts too."""
        if tokenizer := tokenizer or self.given_tokenizer:
            return tokenizer, tokenizer.whole_words(token_cache.encoded(tokenizer, self._training_texts()))
        return token_cache.learned(Vocabulary(rules=self._rules, sides=1 + self.is_paired), self._training_texts())

    def targets(self, name: str) -> Targets:
        split = self.labelled(name)
        if name not in self._targets or self._targets[name][0] != self.classes():
            self._targets[name] = list(self.classes()), split.targets(self.classes())
        targets = self._targets[name][1]
        if targets.unseen and name == "train":
            advice = "to add labels to a saved model, load it with from_pretrained"
            unseen, classes = listing(targets.unseen), listing(self.classes())
            raise InputError(f"{split.name} has the label {unseen}, which is not one of {classes}; {advice}.")
        if targets.unseen:
            self.notice_once(unseen_notice(split, targets))
        if name not in self._checked and "train" in self._ids:
            self._checked.add(name)
            self._check(name, targets)
        return targets

    def training_targets(self) -> Targets | SoftTargets:
        """With the probabilities of any row that has them."""
        targets = self.targets("train")
        return self.splits["train"].soft_targets(self.classes()) or targets

    def _check(self, name: str, targets: Targets) -> None:
        """Say where the scores will tell less than they seem to."""
        split = self.splits[name]
        is_cut_from_train = name == "whole" or (name == "validation" and self.has_held_out)
        if name == "train":
            split.require_texts()
            if self._validation_fraction * len(split) >= 1 and "validation" not in self.splits:
                notice(f"{split.name} has too few different texts to hold any out, so the model is not validated.")
        elif not is_cut_from_train and (repeats := count_repeats(split, self.splits["train"], self._tokenizing)):
            rows = f"{repeats:,} of the {len(split):,} {name} rows ({repeats / len(split):.1%})"
            effect = "its scores and --precision" if name == "validation" else "its scores"
            notice(f"{rows} of {split.name} repeat a training row, so {effect} may be too good for new texts.")
        counts = targets.counts() if name == "validation" and split.task.has_classes else ()
        if missing := [label for label, rows in zip(self.classes(), counts, strict=False) if not rows]:
            cause = "are too rare to hold any row out" if self.has_held_out else "have no validation row"
            classes = f"{len(missing):,} of the classes of {split.name} {cause}"
            notice(f"{classes}, so the validation scores say nothing of them: {listing(missing, 20)}.")

    def notice_once(self, message: str) -> None:
        """Lightning sets a run up more than once."""
        if message not in self._said:
            self._said.add(message)
            notice(message)


def unseen_notice(split: Split, targets: Targets) -> str:
    rows = int(targets.counts()[-len(targets.unseen) :].sum())
    return f"The model never saw the labels {listing(targets.unseen)} of {split.name}; they count as wrong ({rows:,})."
