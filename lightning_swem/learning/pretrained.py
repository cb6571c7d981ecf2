"""Starting a word table from pretrained vectors."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info

from lightning_swem.base.errors import InputError
from lightning_swem.kernels.pooling import pool
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors

_SAMPLED_TEXTS = 2000
_USUAL_DEVIATION = 0.4  # of a number in GloVe, for which the word table's rate was chosen
_FEATURE_DEVIATION = 0.35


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


def fit_to_vectors(model: Any, training_ids: Ragged | None) -> None:
    """Make training independent of the vectors' scale, and let the head see means as clearly as maxima.

    Maxima lie far from zero and vary several times as much as means. Without `training_ids`, the head stays as it is.
    Over frozen vectors, the layer that follows them takes up their scale instead.
    """
    config, table = model.config, model.get_input_embeddings().weight.detach().float().cpu().numpy()
    step = -(-len(training_ids) // _SAMPLED_TEXTS) if training_ids else 1
    texts = training_ids.take(np.arange(0, len(training_ids), step)) if training_ids else None
    rows = table[np.unique(texts.ids)] if texts else table
    if len(pretrained := rows[np.abs(rows).max(1) > 0.01]):
        config.word_scale = round(float(np.sqrt(np.mean(pretrained**2, dtype=float))) / _USUAL_DEVIATION, 3)
    if (projection := model.base_model.projection) is not None:
        projection.weight.detach().div_(config.word_scale)
    elif texts and hasattr(model, "head"):
        features = pool(table, texts.ids, texts.offsets, config.pooling, config.window)[0]
        deviations = np.sqrt(features.var(0).reshape(-1, config.embedding_dim).mean(1))  # of the means, and the maxima
        deviations = np.maximum(deviations, 0.02 * config.word_scale).repeat(config.embedding_dim)
        model.head.shift.copy_(torch.from_numpy(features.mean(0)))
        model.head.scale.copy_(torch.from_numpy(_FEATURE_DEVIATION / deviations))
