"""Learning the default tokenizer from a corpus, in the same pass that tokenizes it."""

from collections.abc import Iterable, Sequence

import numpy as np

from lightning_swem.text.ragged import Ragged
from lightning_swem.text.rules import DEFAULT_RULES, Rules
from lightning_swem.text.scanner import Scanner
from lightning_swem.text.strings import as_texts, chunks
from lightning_swem.text.tokenizer import Tokenizer

# This many of a vector file's first words (its commonest) join the vocabulary even if the corpus lacks them, so that
# they mean something at prediction time. At 300 dimensions they add at most 60 MB, or twice that if case is kept.
UNSEEN_WORDS = 50_000


def learn_tokenizer(
    texts: Iterable[str], pretrained_words: Sequence[str] = (), rules: Rules = DEFAULT_RULES
) -> tuple[Tokenizer, Ragged]:
    """A tokenizer over all the corpus's words, commonest first, and the corpus's ids."""
    scanner = Scanner(rules=rules)
    corpus = Ragged.join([scanner(run) for run in chunks(as_texts(texts))])
    common = list(pretrained_words[:UNSEEN_WORDS])
    # A file of small letters serves capitalised words too.
    unseen = scanner(common + [word.capitalize() for word in common] if rules.keep_case else common)
    words = scanner.words

    counts = np.bincount(corpus.ids, minlength=len(words))
    keep = counts > 0
    # A pretrained word that we would split, such as "e-mail", can never be looked up.
    keep[unseen.ids[unseen.offsets[:-1][np.diff(unseen.offsets) == 1]]] = True

    kept = np.flatnonzero(keep)
    kept = kept[np.argsort(-counts[kept], kind="stable")]
    tokenizer = Tokenizer.from_words((words[index] for index in kept.tolist()), rules)
    new_ids = np.zeros(len(words), np.int32)
    new_ids[kept] = np.arange(tokenizer.vocab_size - len(kept), tokenizer.vocab_size)
    return tokenizer, Ragged(new_ids[corpus.ids], corpus.offsets)
