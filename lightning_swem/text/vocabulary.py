"""Learning the default tokenizer from a corpus, in the same pass that tokenizes it."""

import hashlib
from collections.abc import Iterable
from dataclasses import astuple
from typing import Any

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
UNSEEN_WORDS = 50_000
MOST_WORDS = 500_000  # of a corpus; without a bound, the word table would grow with the data
_COMMON_REPEATS = 5  # fewer equal rows may be one that was exported twice; so many are a stock phrase


class Vocabulary:
    """Chooses the words of one corpus, after those that any `base` tokenizer has.

    A vocabulary is saved and shared, so it must not give a row away. It takes a word only if several rows have
    it, or the `vectors` do. The commonest come first, and ties go by spelling, not by where they were first seen.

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
        self._rules = (base and Rules.of(base.definition)) or rules
        self._vectors, self._base, self._sides = vectors, base, sides
        self._known = base.words if base else [PAD, UNKNOWN]
        self._scanner = Scanner(self._known, rules=self._rules)

    def settings(self) -> list[Any]:
        """All that decides the result, beside the texts."""
        pretrained = "\n".join(self._vectors.words if self._vectors else ())
        digest = hashlib.sha256(pretrained.encode(errors="surrogatepass")).hexdigest()
        return [astuple(self._rules), digest, self._base and self._base.to_dict(), self._sides, MOST_WORDS]

    def learn(self, texts: Iterable[str]) -> tuple[Tokenizer, Ragged]:
        """The tokenizer and the texts' ids, for a corpus that fits in memory."""
        corpus = self.scan(texts)
        tokenizer, final_ids = self.settle(corpus)
        return tokenizer, Ragged(final_ids[corpus.ids], corpus.offsets)

    def scan(self, texts: Iterable[str]) -> Ragged:
        """The texts' provisional ids, which tell all words apart."""
        return Ragged.join([self._scanner(run) for run in chunks(as_texts(texts))])

    def settle(self, corpus: Ragged) -> tuple[Tokenizer, np.ndarray]:
        """From the whole corpus in provisional ids: the tokenizer, and its id for each provisional one."""
        pretrained = self._common_pretrained_ids()
        words, known = self._scanner.words, len(self._known)
        counts = corpus.counts(len(words))
        is_allowed = self._is_shared(corpus, len(words))
        if self._vectors:
            is_allowed |= self._vectors.find(words) >= 0
            is_allowed[pretrained] = True
        is_allowed[:known] = False

        by_spelling = np.array(sorted(np.flatnonzero(is_allowed & (counts > 0)).tolist(), key=words.__getitem__), int)
        common = by_spelling[np.argsort(-counts[by_spelling], kind="stable")][:MOST_WORDS]
        kept = [index for index in dict.fromkeys([*common.tolist(), *pretrained.tolist()]) if index >= known]

        new = [words[index] for index in kept]
        tokenizer = self._base.with_words(new) if self._base else Tokenizer.from_words(new, self._rules)
        final_ids = np.full(len(words), tokenizer.unknown_id, np.int32)
        final_ids[:known] = np.arange(known)
        final_ids[kept] = np.arange(known, known + len(kept))
        return tokenizer, final_ids

    def _is_shared(self, corpus: Ragged, words: int) -> np.ndarray:
        """(words,) bool: whether each is in two rows that differ, or in many that do not."""
        ids, row_offsets = np.asarray(corpus.ids), corpus.offsets[:: self._sides].copy()
        rows, is_varied = document_counts(ids, row_offsets, fingerprints(ids, row_offsets, len(ids)), words)
        return is_varied | (rows >= _COMMON_REPEATS)

    def _common_pretrained_ids(self) -> np.ndarray:
        """The provisional ids of the vectors' first words, in their order. A saved model has its own already."""
        common = self._vectors.words[:UNSEEN_WORDS] if self._vectors and not self._base else []
        if self._rules.keep_case:  # a file of small letters serves capitalised words too
            common = common + [word.capitalize() for word in common]
        scanned = self._scanner(common)
        # A pretrained word that we would split, such as "e-mail", can never be looked up.
        return scanned.ids[scanned.offsets[:-1][np.diff(scanned.offsets) == 1]]
