"""The two kinds of model behind fastText's calls: one of its own, and one of ours."""

import json
import os
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import IO, Any, NoReturn

import numpy as np

from lightning_swem.artifact.archive import NOTES_FILE, write_archive
from lightning_swem.artifact.fasttext_file import Quantised
from lightning_swem.artifact.folder import IMPORTED_FILE
from lightning_swem.artifact.imported import ImportedArtifact
from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError
from lightning_swem.data.readers.decoding import as_text
from lightning_swem.data.readers.lines import split_labels
from lightning_swem.fasttext.arguments import PREFIX
from lightning_swem.fasttext.labelled import existing, lines_of, with_usual_prefix
from lightning_swem.inference.engine import OwnEngine
from lightning_swem.inference.imported import WORD, ImportedEngine, Ranking
from lightning_swem.inference.predictor import checked_network
from lightning_swem.kernels.fasttext_labels import NOT_FINITE, SIGMOID, SOFTMAX, rank_own_text, rank_row, rank_scores
from lightning_swem.kernels.fasttext_words import END_OF_LINE
from lightning_swem.kernels.runtime import can_interpret, small_job, without_dispatch

EOS, BOW, EOW = END_OF_LINE.decode(), "<", ">"

Row = tuple[list[int], str]  # the labels that the model knows, and the text


class TheirModel:
    """Every answer is the one that fastText gives."""

    prefix = PREFIX

    def __init__(self, saved: ImportedArtifact) -> None:
        self.artifact, self._file, self._engine = saved, saved.file, ImportedEngine(saved, threads=1)
        self.rank, self.rank_one = self._engine.rank, self._engine.rank_one
        self.vectors, self.word_vectors = self._engine.vectors, self._engine.word_vectors
        self.settings, self.is_quantised = self._file.arguments._asdict(), self._file.is_quantised

    def names(self, of_labels: bool, errors: str) -> list[str]:
        return self._file.names(self._entries(of_labels), errors)

    def counts(self, of_labels: bool) -> np.ndarray:
        return self._file.counts[self._entries(of_labels)].copy()

    def _entries(self, of_labels: bool) -> slice:
        return slice(self._file.words, None) if of_labels else slice(self._file.words)

    def word_id(self, word: str) -> int:
        return self._engine.look_up(word)[0]

    def label_id(self, label: str) -> int:
        return max(self.word_id(label) - self._file.words, -1)

    def rows(self, path: str | os.PathLike[str]) -> Iterator[Row]:
        labels = {name: place for place, name in enumerate(self.names(True, "surrogateescape"))}
        with existing(path).open("rb") as stream, as_text(stream, "utf-8", str(path)) as file:
            for line in file:
                if words := WORD.findall(line):
                    yield [labels[word] for word in words if word in labels], line

    def write(self, file: IO[bytes]) -> None:
        file.write(self.artifact.files[IMPORTED_FILE])

    def input_rows(self, rows: slice) -> np.ndarray:
        if isinstance(saved := self._file.input, Quantised):
            return saved._replace(codes=saved.codes[rows], norms=saved.norms[rows]).dense()
        return saved[rows].copy()

    def output_rows(self) -> np.ndarray:
        return self._file.output.copy()

    def subword_id(self, letters: str) -> int:
        if not self.settings["bucket"]:
            raise InputError("This model has no n-grams.")
        return self._file.words + self._engine.look_up(letters)[1] % self.settings["bucket"]

    def subwords(self, word: str) -> tuple[list[str], list[int]]:
        """Of a pruned model's runs of letters, only some have a row."""
        marked, lengths = BOW + word + EOW, range(max(self.settings["minn"], 1), self.settings["maxn"] + 1)
        spans = ((start, start + length) for start in range(len(marked) * (word != EOS)) for length in lengths)
        marks = (0, 1), (len(marked) - 1, len(marked))
        runs = [marked[start:stop] for start, stop in spans if stop <= len(marked) and (start, stop) not in marks]
        rows = list(map(self.subword_id, runs))
        if self._file.kept is not None:
            rows = [self._kept_rows[row] for row in rows if row in self._kept_rows]
        return ([word, *runs], [entry, *rows]) if (entry := self.word_id(word)) >= 0 else (runs, rows)

    @cached_property
    def _kept_rows(self) -> dict[int, int]:
        return dict((np.asarray(self._file.kept, np.int64) + self._file.words).tolist())


class OurModel:
    """Its probabilities are those of `Predictor`. A word's vector is that of the word as a text."""

    def __init__(self, saved: Artifact) -> None:
        self.artifact, self._engine, config = saved, OwnEngine(saved, checked_network(saved), threads=1), saved.config
        if not config.labels or not config.task.has_classes or config.pair_features:
            raise InputError(f"{saved.folder} does not give labels to single texts, as fastText does; use Predictor.")
        with saved.blamed(NOTES_FILE):
            notes = json.loads(saved.files.get(NOTES_FILE, "{}"))
            self.prefix, self._label_counts = str(notes.get("prefix", PREFIX)), notes.get("label_counts")
        self._activation = SOFTMAX if config.task.is_exclusive else SIGMOID
        self.settings: dict[str, Any] = {
            "dim": config.pooled_dim,
            "loss": "softmax" if config.task.is_exclusive else "ova",
        }
        self.is_quantised = bool(config.compression)
        self._label_ids = {str(label): place for place, label in enumerate(config.labels)}

    def _unlabelled(self, texts: list[str]) -> list[str]:
        """Programs pass whole lines of a test file, since fastText skips their labels."""
        prefix = self.prefix
        return [split_labels(with_usual_prefix(text, prefix))[1] if prefix in text else text for text in texts]

    def rank(self, texts: list[str], k: int, threshold: float) -> Ranking:
        ranking = rank_scores(self._engine.logits(self._unlabelled(texts)), self._activation, 0.0, k, threshold)
        if (ranking[2] == NOT_FINITE).any():
            raise self.artifact.not_finite()
        return ranking

    def rank_one(self, text: str, k: int, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        if self.prefix in text:
            (text,) = self._unlabelled([text])
        count = NOT_FINITE
        if not can_interpret() and (shortcut := self._engine.shortcut):
            arguments = shortcut.utf8(text), *shortcut.tables, self._activation, k, threshold
            labels, probabilities, count = self._rank_text(*arguments)
        if count == NOT_FINITE:
            labels, probabilities, count = small_job(partial(self._rank_slowly, text, k, threshold), len(text))
        if count == NOT_FINITE:
            raise self.artifact.not_finite()
        return labels, probabilities

    def _rank_slowly(self, text: str, k: int, threshold: float) -> tuple:
        return rank_row(self._engine.logits([text]), self._activation, k, threshold)

    @cached_property
    def _rank_text(self) -> Callable[..., tuple]:
        shortcut: Any = self._engine.shortcut
        return without_dispatch(rank_own_text, b"", *shortcut.tables, self._activation, 1, 0.0)

    def vectors(self, texts: list[str]) -> np.ndarray:
        return self._engine.vectors(self._unlabelled(texts))

    word_vectors = vectors

    def names(self, of_labels: bool, errors: str) -> list[str]:
        if of_labels:
            return [self.prefix + label.removeprefix(self.prefix) for label in self._label_ids]
        return list(self._word_ids)

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        tokenizer = self._engine.tokenizer
        special = {tokenizer.pad_token, tokenizer.definition["model"].get("unk_token")}
        words = dict.fromkeys(word for word in tokenizer.real_words if word not in special)
        return {word: place for place, word in enumerate(words)}

    def counts(self, of_labels: bool) -> np.ndarray:
        if not of_labels or self._label_counts is None:
            self._lacks(f"counts of its {'labels' if of_labels else 'words'}")
        return np.array(self._label_counts)

    def word_id(self, word: str) -> int:
        return self._word_ids.get(word, -1)

    def label_id(self, label: str) -> int:
        return self._label_ids.get(label.removeprefix(self.prefix), -1) if label.startswith(self.prefix) else -1

    def rows(self, path: str | os.PathLike[str]) -> Iterator[Row]:
        for labels, text in map(split_labels, lines_of(path, self.prefix)):
            if labels or text.strip():
                yield [self._label_ids[label] for label in labels if label in self._label_ids], text

    def write(self, file: IO[bytes]) -> None:
        write_archive(file, self.artifact.files)

    def input_rows(self, rows: slice) -> np.ndarray:
        return self.vectors(list(self._word_ids)[rows])

    def output_rows(self) -> NoReturn:
        self._lacks("output matrix")

    def subword_id(self, letters: str) -> NoReturn:
        self._lacks("rows for subwords")

    def subwords(self, word: str) -> tuple[list[str], list[int]]:
        return ([word], [place]) if (place := self.word_id(word)) >= 0 else ([], [])

    def _lacks(self, what: str) -> NoReturn:
        raise InputError(f"This model is lightning-swem's own, which has no {what}.")


def model_of(saved: Artifact) -> TheirModel | OurModel:
    return TheirModel(saved) if isinstance(saved, ImportedArtifact) else OurModel(saved)
