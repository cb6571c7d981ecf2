"""The two kinds of model behind fastText's calls, which have the same members: fastText's own, and ours."""

import io
import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np

from lightning_swem.artifact.folder import IMPORTED_FILE
from lightning_swem.artifact.model import NOTES_FILE, Artifact, write_archive
from lightning_swem.core.errors import InputError
from lightning_swem.data.readers.lines import split_labels
from lightning_swem.data.readers.source import CHUNK_BYTES, Source, line_ending
from lightning_swem.data.tables import Reading
from lightning_swem.fasttext.artifact import ImportedArtifact
from lightning_swem.fasttext.engine import WORD, ImportedEngine, as_bytes
from lightning_swem.inference.engine import OwnEngine
from lightning_swem.kernels.fasttext_labels import (
    NOT_FINITE,
    SIGMOID,
    SOFTMAX,
    Ranking,
    rank_own_text,
    rank_scores,
)
from lightning_swem.kernels.fasttext_words import EOS, LABEL_PREFIX, QuantisedMatrix, dequantise, fnv_hash
from lightning_swem.kernels.runtime import can_interpret, small_job, without_dispatch

BOW = "<"
EOW = ">"

Row = tuple[list[str], str]  # the words of a line that may be labels, and its text


class ImportedModel(ImportedEngine):
    """Gives the answers that fastText gives. In `words` and `labels`, bytes that are not UTF-8 are surrogates."""

    prefix = LABEL_PREFIX

    def __init__(self, artifact: ImportedArtifact) -> None:
        super().__init__(artifact, threads=1)
        file = self.file
        self.settings = file.arguments._asdict()
        self.is_quantised = file.is_quantised
        self.labels = file.names(slice(file.word_count, None))
        self.label_counts = file.counts[file.word_count :]

    @cached_property
    def words(self) -> list[str]:
        return self.file.names(slice(self.file.word_count))

    def read_rows(self, path: Path) -> Iterator[Row]:
        with io.BufferedReader(io.FileIO(path), CHUNK_BYTES) as stream:
            newline = line_ending(stream.peek(CHUNK_BYTES).decode("latin-1"))
            file = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline)
            for line in file:
                if words := WORD.findall(line):
                    yield words, line

    def write(self, file: IO[bytes]) -> None:
        file.write(self.artifact.files[IMPORTED_FILE])

    def input_rows(self, rows: slice) -> np.ndarray:
        matrix = self.file.input
        if isinstance(matrix, QuantisedMatrix):
            return dequantise(matrix._replace(codes=matrix.codes[rows], norms=matrix.norms[rows]))
        return matrix[rows].copy()

    def subword_id(self, subword: str) -> int:
        if not self.file.arguments.bucket:
            raise InputError("This model has no n-grams.")
        return self.file.word_count + fnv_hash(np.frombuffer(as_bytes(subword), np.uint8)) % self.file.arguments.bucket

    def character_ngrams(self, word: str) -> tuple[list[str], list[int]]:
        """Return a word's character n-grams and their rows. In a pruned model, only some of them have a row."""
        if word == EOS:
            return [], []
        marked = BOW + word + EOW
        ngrams = [
            marked[start : start + length]
            for start in range(len(marked))
            for length in self.file.arguments.character_ngrams
            if start + length <= len(marked) and (length > 1 or 0 < start <= len(word))  # a mark alone is none
        ]
        rows = list(map(self.subword_id, ngrams))
        if self.file.is_pruned:
            rows = [self._kept_rows[row] for row in rows if row in self._kept_rows]
        return ngrams, rows

    @cached_property
    def _kept_rows(self) -> dict[int, int]:
        return dict((self.file.kept_buckets + self.file.word_count).tolist())


class OwnModel(OwnEngine):
    """Gives the probabilities of `Predictor`. A word's vector is that of the word as a text."""

    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact, threads=1)
        config = artifact.config
        if not config.labels or not config.task.has_classes or config.pair_features:
            raise InputError(
                f"{artifact.folder} does not give labels to single texts, as fastText does; use Predictor."
            )
        with artifact.errors_naming(NOTES_FILE):
            notes = json.loads(artifact.files.get(NOTES_FILE, "{}"))
            self.prefix = str(notes.get("prefix", LABEL_PREFIX))
            self.label_counts = notes.get("label_counts")
        self._activation = SOFTMAX if config.task.is_exclusive else SIGMOID
        self.settings: dict = {"dim": config.pooled_dim, "loss": "softmax" if config.task.is_exclusive else "ova"}
        self.is_quantised = bool(config.compression)
        self.labels = [self.prefix + str(label).removeprefix(self.prefix) for label in config.labels]

    def _strip_labels(self, texts: list[str]) -> list[str]:
        """Programs pass whole lines of a test file, since fastText skips their labels."""
        prefix = self.prefix
        return [split_labels(_use_default_prefix(text, prefix))[1] if prefix in text else text for text in texts]

    def rank(self, texts: list[str], k: int, threshold: float) -> Ranking:
        ranking = rank_scores(self.logits(self._strip_labels(texts)), self._activation, 0.0, k, threshold)
        if NOT_FINITE in ranking[2].tolist():
            raise self.artifact.not_finite()
        return ranking

    def rank_one(self, text: str, k: int, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        if not can_interpret() and self.fast_tables:
            data = self._utf8(self._strip_labels([text])[0] if self.prefix in text else text)
            labels, probabilities, size = self._rank_text(data, self._boxed_tables, self._activation, k, threshold)
            if size != NOT_FINITE:  # which it also is for a character that the tokenizer has yet to meet
                return labels, probabilities
        labels, probabilities, sizes = small_job(lambda: self.rank([text], k, threshold), len(text))
        return labels[0, : sizes[0]], probabilities[0, : sizes[0]].astype(float)

    @cached_property
    def _rank_text(self) -> Callable:
        return without_dispatch(rank_own_text, b"", self._boxed_tables, self._activation, 1, 0.0)

    def vectors(self, texts: list[str]) -> np.ndarray:
        return super().vectors(self._strip_labels(texts))

    word_vectors = vectors

    @cached_property
    def words(self) -> list[str]:
        special = (self.tokenizer.pad_token, self.tokenizer.unknown_token)
        return [word for word in dict.fromkeys(self.tokenizer.real_words) if word not in special]

    def read_rows(self, path: Path) -> Iterator[Row]:
        for labels, text in map(split_labels, read_lines(path, self.prefix)):
            if labels or text.strip():
                yield [self.prefix + label for label in labels], text

    def write(self, file: IO[bytes]) -> None:
        write_archive(file, self.artifact.files)

    def input_rows(self, rows: slice) -> np.ndarray:
        return self.vectors(self.words[rows])

    def character_ngrams(self, word: str) -> tuple[list[str], list[int]]:
        return [], []


Model = ImportedModel | OwnModel


def existing_file(path: str | Path) -> Path:
    """Refuse a missing file with a ValueError, as fastText does."""
    if not Path(path).is_file():
        raise InputError(f"There is no file at {path}.")
    return Path(path)


def read_lines(path: Path, prefix: str) -> Iterator[str]:
    """Read a labelled file in any encoding and compression, and give its labels the default prefix."""
    return (_use_default_prefix(line, prefix) for line in Source(path, Reading()).lines())


def _use_default_prefix(line: str, prefix: str) -> str:
    return line if prefix == LABEL_PREFIX else re.sub(rf"(?<!\S){re.escape(prefix)}", LABEL_PREFIX, line)
