"""Starting from pretrained vectors, so that their scale makes no difference to training."""

import logging
import math
from typing import Any

import numpy as np
import torch

from lightning_swem.core.errors import InputError
from lightning_swem.core.launch import is_first_process
from lightning_swem.kernels.pooling import pool
from lightning_swem.modeling.convolution import Convolution
from lightning_swem.modeling.recurrence import Recurrence
from lightning_swem.tasks import task_of
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors

_LIGHTNINGS_LOG = logging.getLogger("lightning.pytorch.utilities.rank_zero")  # by name, which spares its import
_SAMPLED_TEXTS = 2000
_USUAL_DEVIATION = 0.4  # of a number in GloVe, for which the word table's rate was chosen
_FEATURE_DEVIATION = 0.35


def copy_vectors(
    table: torch.Tensor, tokenizer: Tokenizer, vectors: WordVectors, training_ids: Ragged | None, first_row: int = 0
) -> tuple[np.ndarray, dict[str, float]]:
    """Fill the rows of `table` (vocabulary, width) that `vectors` has, from `first_row` on, and leave the others.

    Returns which rows it had (vocabulary,), and its share of the training "tokens" or, without `training_ids`, of the
    vocabulary.
    """
    rows = vectors.rows_for(tokenizer)
    found = rows >= 0
    counts = np.ones(len(rows)) if training_ids is None else training_ids.counts(len(rows))
    covered = counts[found & (np.arange(len(rows)) != tokenizer.unknown_id)].sum()
    if not covered:
        raise InputError("The word vectors hold none of the training words; check their language, or leave them out.")
    with torch.no_grad():
        filled = first_row + np.flatnonzero(found[first_row:])
        table[torch.from_numpy(filled)] = torch.from_numpy(vectors.table[rows[filled]]).to(table)
    coverage = {"tokens": float(covered / counts.sum())}
    subject = "vocabulary" if training_ids is None else "training tokens"
    if is_first_process():
        _LIGHTNINGS_LOG.info(f"The word vectors cover {coverage['tokens']:.1%} of the {subject}.")
    return found, coverage


def word_readers(encoder: Any) -> list[Any]:
    """The weights that multiply the table's rows. Pooling alone has none."""
    if encoder.projection is not None:
        return [encoder.projection.weight]
    if isinstance(encoder.composition, Convolution):
        return [layer.weight for layer in encoder.composition.filters]
    if isinstance(encoder.composition, Recurrence):
        return [lstm.weight_ih_l0 for lstm in encoder.composition.directions]
    return []


def magnitude(word_scale: float) -> float:
    """The nearest power of a hundred. A word without a vector need only start small beside the others."""
    return 100.0 ** round(math.log(word_scale, 100))


def fit_encoder(encoder: Any, found: np.ndarray, training_ids: Ragged | None) -> None:
    """Measure the `found` rows of its table, and have what reads them start as it would at the usual size."""
    table, rows = encoder.embed_tokens.weight.detach(), np.flatnonzero(found)
    if training_ids and len(used := np.intersect1d(rows, _sample(training_ids).ids)):
        rows = used
    vectors = table[rows].float().cpu().numpy()
    if len(vectors := vectors[vectors.any(1)]):
        scale = float(np.sqrt(np.mean(vectors**2, dtype=float))) / _USUAL_DEVIATION
        encoder.config.word_scale = round(scale, 3) if scale >= 0.1 else float(f"{scale:.3g}")
    table[np.flatnonzero(~found)] *= magnitude(encoder.config.word_scale)
    for weight in word_readers(encoder):
        weight.detach().div_(encoder.config.word_scale)


def fit_head(model: Any, training_ids: Ragged | None) -> None:
    """Have a head over pooled vectors see them at the usual size.

    With one label for one text, and `training_ids` to measure, it also sees means as clearly as maxima, which lie far
    from zero and vary several times as much.
    """
    config = model.config
    if not training_ids or config.pair_features or not task_of(config.problem_type).is_exclusive:
        powers = torch.tensor([2.0 if name == "product" else 1.0 for name in config.pair_features or ["text"]])
        model.head.scale.copy_((config.word_scale**-powers).repeat_interleave(config.pooled_dim))
        return
    table, texts = model.swem.embed_tokens.weight.detach().float().cpu().numpy(), _sample(training_ids)
    features = pool(table, texts.ids, texts.offsets, config.pooling, config.window)[0]
    deviations = np.sqrt(features.var(0).reshape(-1, config.embedding_dim).mean(1))  # of the means, and the maxima
    deviations = np.maximum(deviations, 0.02 * config.word_scale).repeat(config.embedding_dim)
    model.head.shift.copy_(torch.from_numpy(features.mean(0)))
    model.head.scale.copy_(torch.from_numpy(_FEATURE_DEVIATION / deviations))


def _sample(texts: Ragged) -> Ragged:
    return texts.take(np.arange(0, len(texts), -(-len(texts) // _SAMPLED_TEXTS)))
