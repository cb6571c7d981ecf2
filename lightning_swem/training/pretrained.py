"""Starting a word table from pretrained vectors."""

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info

from lightning_swem.errors import InputError
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors


def copy_vectors(
    table: torch.Tensor, tokenizer: Tokenizer, vectors: WordVectors, training_ids: Ragged | None, first_row: int = 0
) -> dict[str, float]:
    """Fill the rows of `table` (vocabulary, width) that `vectors` has, from `first_row` on, and leave the others.

    Returns the share that it had of the distinct training "words" and of all training "tokens". Without
    `training_ids`, both are its share of the vocabulary.
    """
    rows = vectors.rows_for(tokenizer)
    found = rows >= 0
    counts = np.ones(len(rows)) if training_ids is None else training_ids.counts(len(rows))
    if not counts[found].any():
        raise InputError("The word vectors hold none of the training words; check their language, or leave them out.")
    with torch.no_grad():
        filled = first_row + np.flatnonzero(found[first_row:])
        table[torch.from_numpy(filled)] = torch.from_numpy(vectors.table[rows[filled]]).to(table)
    coverage = {"words": float(found[counts > 0].mean()), "tokens": float(counts[found].sum() / counts.sum())}
    subject = "vocabulary" if training_ids is None else f"training tokens and {coverage['words']:.1%} of distinct words"
    rank_zero_info(f"The word vectors cover {coverage['tokens']:.1%} of the {subject}.")
    return coverage
