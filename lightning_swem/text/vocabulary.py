"""Learning the default tokenizer from a corpus, in the same pass that tokenizes it."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from lightning_swem.text.ragged import Ragged
from lightning_swem.text.rules import DEFAULT_RULES, PAD, UNKNOWN, Rules
from lightning_swem.text.scanner import Scanner
from lightning_swem.text.strings import as_texts, chunks
from lightning_swem.text.tokenizer import Tokenizer

# This many of a vector file's first words (its commonest) join the vocabulary even if the corpus lacks them, so that
# they mean something at prediction time. At 300 dimensions they add at most 60 MB, or twice that if case is kept.
UNSEEN_WORDS = 50_000
MOST_WORDS = 500_000  # of a corpus; without a bound, the word table would grow with the data


class Vocabulary:
    """Counts the words of one corpus. The commonest come first, after those that any `base` tokenizer has."""

    def __init__(
        self, pretrained_words: Sequence[str] = (), rules: Rules = DEFAULT_RULES, base: Tokenizer | None = None
    ) -> None:
        self._rules = (base and Rules.of(base.definition)) or rules
        self._pretrained, self._base = list(pretrained_words[:UNSEEN_WORDS]), base
        self._known = base.words if base else [PAD, UNKNOWN]
        self._scanner, self._counts = Scanner(self._known, rules=self._rules), np.zeros(0, np.int64)

    def settings(self) -> list[Any]:
        """All that decides the result, beside the texts."""
        return [astuple(self._rules), self._pretrained, self._base and self._base.to_dict(), MOST_WORDS]

    def learn(self, texts: Iterable[str]) -> tuple[Tokenizer, Ragged]:
        """The tokenizer and the texts' ids, for a corpus that fits in memory."""
        corpus = self.scan(texts)
        tokenizer, final_ids = self.settle()
        return tokenizer, Ragged(final_ids[corpus.ids], corpus.offsets)

    def scan(self, texts: Iterable[str]) -> Ragged:
        """Count more texts, and give their provisional ids."""
        part = Ragged.join([self._scanner(run) for run in chunks(as_texts(texts))])
        counts = part.counts(len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._counts = counts
        return part

    def settle(self) -> tuple[Tokenizer, np.ndarray]:
        """The tokenizer, and its id for each provisional one."""
        common, known = self._pretrained, len(self._known)
        # A file of small letters serves capitalised words too.
        unseen = self._scanner(common + [word.capitalize() for word in common] if self._rules.keep_case else common)
        words = self._scanner.words
        counts = np.pad(self._counts, (0, len(words) - len(self._counts)))
        counts[:known] = 0
        order = np.argsort(-counts, kind="stable")
        keep = np.zeros(len(words), bool)
        keep[order[: min(MOST_WORDS, np.count_nonzero(counts))]] = True
        # A pretrained word that we would split, such as "e-mail", can never be looked up.
        keep[unseen.ids[unseen.offsets[:-1][np.diff(unseen.offsets) == 1]]] = True
        keep[:known] = False

        kept = order[keep[order]]
        new = [words[index] for index in kept.tolist()]
        tokenizer = self._base.with_words(new) if self._base else Tokenizer.from_words(new, self._rules)
        final_ids = np.full(len(words), tokenizer.unknown_id, np.int32)
        final_ids[:known], final_ids[kept] = np.arange(known), np.arange(known, known + len(kept))
        return tokenizer, final_ids
