"""Learns the default tokenizer's vocabulary from a corpus, in the same pass that tokenizes it."""

import hashlib
from collections.abc import Iterable
from dataclasses import astuple

import numpy as np

from lightning_swem.kernels.ragged import document_counts, fingerprints
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.rules import DEFAULT_RULES, PAD, UNKNOWN, Rules
from lightning_swem.text.scanner import Scanner
from lightning_swem.text.strings import as_texts, chunks
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors

# This many of a vector file's first words (its commonest) join the vocabulary even if the corpus lacks them, so that
# they mean something at prediction time. At 300 dimensions they add at most 60 MB, or twice that if case is kept.
_PRETRAINED_WORDS = 50_000
MAX_WORDS = 500_000  # from a corpus; without a bound, the embedding table would grow with the data
_COMMON_REPEATS = 5  # this many equal rows are a stock phrase; fewer may be one row that was exported twice


class Vocabulary:
    """Chooses the words of one corpus. They follow the words of any `base` tokenizer.

    A vocabulary is saved and shared, so it must not give a row away. It takes a word only if several rows have it, or
    the `vectors` do. The commonest words come first, and ties go by spelling, not by where they were first seen.

    Args:
        sides: The texts in a row: 2 for pairs.
    """

    def __init__(
        self,
        vectors: WordVectors | None = None,
        rules: Rules = DEFAULT_RULES,
        base: Tokenizer | None = None,
        sides: int = 1,
    ) -> None:
        self._vectors = vectors
        self._rules = (base and Rules.from_definition(base.definition)) or rules
        self._base = base
        self._sides = sides
        self._base_words = base.words if base else [PAD, UNKNOWN]
        self._scanner = Scanner(self._base_words, self._rules)

    def cache_key(self) -> list:
        """Return all that decides the result apart from the texts, as a cache key."""
        pretrained = "\n".join(self._vectors.words if self._vectors else ())
        digest = hashlib.sha256(pretrained.encode(errors="surrogatepass")).hexdigest()
        return [astuple(self._rules), digest, self._base and self._base.to_dict(), self._sides, MAX_WORDS]

    def learn(self, texts: Iterable[str]) -> tuple[Tokenizer, Ragged]:
        """Return the tokenizer and the texts' ids, for a corpus that fits in memory."""
        corpus = self.scan(texts)
        tokenizer, final_ids = self.choose_words(corpus)
        return tokenizer, Ragged(final_ids[corpus.ids], corpus.offsets)

    def scan(self, texts: Iterable[str]) -> Ragged:
        """Return the texts' provisional ids, which tell all words apart."""
        return Ragged.join(list(map(self._scanner, chunks(as_texts(texts)))))

    def choose_words(self, corpus: Ragged) -> tuple[Tokenizer, np.ndarray]:
        """Choose the words from the whole corpus. Return the tokenizer, and its id for each provisional id."""
        pretrained = self._pretrained_ids()
        words = list(map(bytes.decode, self._scanner.table.words()))
        base_size = len(self._base_words)
        counts = corpus.counts(len(words))
        is_allowed = self._is_shared(corpus, len(words))
        if self._vectors:
            is_allowed |= self._vectors.find(words) >= 0
            is_allowed[pretrained] = True
        is_allowed[:base_size] = False

        by_spelling = np.array(sorted(np.flatnonzero(is_allowed & (counts > 0)).tolist(), key=words.__getitem__), int)
        common = by_spelling[np.argsort(-counts[by_spelling], kind="stable")][:MAX_WORDS]
        kept = [index for index in dict.fromkeys(common.tolist() + pretrained.tolist()) if index >= base_size]

        new_words = [words[index] for index in kept]
        tokenizer = self._base.with_words(new_words) if self._base else Tokenizer.from_words(new_words, self._rules)
        final_ids = np.full(len(words), tokenizer.unknown_id, np.int32)
        final_ids[[*range(base_size), *kept]] = np.arange(base_size + len(kept))
        return tokenizer, final_ids

    def _is_shared(self, corpus: Ragged, size: int) -> np.ndarray:
        """Return (size,) bool: whether each word is in two different rows, or in many equal ones."""
        ids = np.asarray(corpus.ids)
        row_offsets = corpus.offsets[:: self._sides].copy()
        rows, is_varied = document_counts(ids, row_offsets, fingerprints(ids, row_offsets), size)
        return is_varied | (rows >= _COMMON_REPEATS)

    def _pretrained_ids(self) -> np.ndarray:
        """Return the provisional ids of the vectors' first words, in order. A base tokenizer has them already."""
        words = self._vectors.words[:_PRETRAINED_WORDS] if self._vectors and not self._base else []
        if self._rules.keep_case:  # lower-case vectors serve capitalised words too
            words += [word.capitalize() for word in words]
        tokens = self._scanner(words)
        # A pretrained word that we would split, such as "e-mail", can never be looked up.
        return tokens.ids[tokens.offsets[:-1][np.diff(tokens.offsets) == 1]]
