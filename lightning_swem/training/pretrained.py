"""Initialises a model from pretrained word vectors, so that their scale makes no difference to training."""

import logging
import math

import numpy as np
import torch

from lightning_swem.core.environment import is_first_process
from lightning_swem.core.errors import InputError
from lightning_swem.kernels.pooling import pool
from lightning_swem.modeling.convolution import Convolution
from lightning_swem.modeling.networks import Classifier, Encoder
from lightning_swem.modeling.recurrence import Recurrence
from lightning_swem.tasks import task_of
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors

_LIGHTNING_LOGGER = logging.getLogger("lightning.pytorch.utilities.rank_zero")  # by name, which spares its import
_SAMPLED_TEXTS = 2000
_GLOVE_DEVIATION = 0.4  # of GloVe's values, for which the word table's learning rate was chosen
_FEATURE_DEVIATION = 0.35  # that the head's standardised inputs get


def copy_vectors(
    table: torch.Tensor, tokenizer: Tokenizer, vectors: WordVectors, training_ids: Ragged | None, first_row: int = 0
) -> tuple[np.ndarray, dict[str, float]]:
    """Fill the rows of `table` (vocabulary, width) that `vectors` has, from `first_row` on, and leave the others.

    Returns which rows have a vector (vocabulary,) and, under "tokens", the share of the training tokens that they
    cover. Without `training_ids`, that is their share of the vocabulary.
    """
    rows = vectors.rows_for(tokenizer)
    has_vector = rows >= 0
    counts = np.ones(len(rows)) if training_ids is None else training_ids.counts(len(rows))
    covered = counts[has_vector & (np.arange(len(rows)) != tokenizer.unknown_id)].sum()
    if not covered:
        raise InputError("The word vectors hold none of the training words; check their language, or leave them out.")
    filled = first_row + np.flatnonzero(has_vector[first_row:])
    table.detach()[filled] = torch.from_numpy(vectors.table[rows[filled]]).to(table)
    coverage = float(covered / counts.sum())
    if is_first_process():
        subject = "vocabulary" if training_ids is None else "training tokens"
        _LIGHTNING_LOGGER.info(f"The word vectors cover {coverage:.1%} of the {subject}.")
    return has_vector, {"tokens": coverage}


def input_weights(encoder: Encoder) -> list:
    """Return the weights that multiply the word vectors. Pooling alone has none."""
    if encoder.projection is not None:
        return [encoder.projection.weight]
    if isinstance(encoder.composition, Convolution):
        return [layer.weight for layer in encoder.composition.filters]
    if isinstance(encoder.composition, Recurrence):
        return [lstm.weight_ih_l0 for lstm in encoder.composition.directions]
    return []


def new_word_scale(word_scale: float) -> float:
    """Return the nearest power of a hundred. A word without a vector need only start small beside the others."""
    return 100.0 ** round(math.log(word_scale, 100))


def rescale_encoder(encoder: Encoder, has_vector: np.ndarray, training_ids: Ragged | None) -> None:
    """Measure the pretrained vectors' scale against GloVe's, and adapt the encoder's initial weights to it."""
    config = encoder.config
    table = encoder.embed_tokens.weight.detach()
    rows = np.flatnonzero(has_vector)
    if training_ids:
        used = np.intersect1d(rows, _sample(training_ids).ids)
        if len(used):
            rows = used
    vectors = table[rows].float().cpu().numpy()
    vectors = vectors[vectors.any(1)]
    if len(vectors):
        scale = math.sqrt(np.mean(vectors**2, dtype=float)) / _GLOVE_DEVIATION
        config.word_scale = round(scale, 3) if scale >= 0.1 else float(f"{scale:.3g}")
    table[np.flatnonzero(~has_vector)] *= new_word_scale(config.word_scale)
    for weight in input_weights(encoder):
        weight.detach().div_(config.word_scale)


def rescale_head(model: Classifier, training_ids: Ragged | None) -> None:
    """Scale the pooled vectors that the head reads to the size that GloVe's would have.

    For single texts with one label each, and with `training_ids` to measure, they are standardised instead. The head
    then sees the means as clearly as the maxima, which lie far from zero and vary several times as much.
    """
    config = model.config
    head = model.head
    assert head.scale is not None and head.shift is not None
    if not training_ids or config.pair_features or not task_of(config.problem_type).is_exclusive:
        powers = torch.tensor([2.0 if name == "product" else 1.0 for name in config.pair_features or ["text"]])
        head.scale.copy_((config.word_scale**-powers).repeat_interleave(config.pooled_dim))
        return
    table = model.swem.embed_tokens.weight.detach().float().cpu().numpy()
    texts = _sample(training_ids)
    features = pool(table, texts.ids, texts.offsets, config.pooling, config.window)[0]  # (texts, pooled_dim)
    deviations = np.sqrt(features.var(0).reshape(-1, config.embedding_dim).mean(1))  # one for each pooling
    deviations = np.maximum(deviations, 0.02 * config.word_scale).repeat(config.embedding_dim)
    head.shift.copy_(torch.from_numpy(features.mean(0)))
    head.scale.copy_(torch.from_numpy(_FEATURE_DEVIATION / deviations))


def _sample(texts: Ragged) -> Ragged:
    return texts.take(np.arange(0, len(texts), math.ceil(len(texts) / _SAMPLED_TEXTS)))
