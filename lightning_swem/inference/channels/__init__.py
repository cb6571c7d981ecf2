"""The compiled route's channels. Each file has a `Scorer`."""

from typing import Protocol, runtime_checkable

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.weights import Weights
from lightning_swem.inference.encoders import Encoder
from lightning_swem.text.ragged import Ragged


class ChannelScorer(Protocol):
    def __init__(self, config: Config, weights: Weights, encoder: Encoder) -> None:
        """`weights` are the channel's own. Kernels check no bounds, so whatever does not fit must raise here."""

    def __call__(self, texts: Ragged) -> np.ndarray:
        """(rows, labels) float32. In a pair model, a row is two texts."""


@runtime_checkable
class Speller(Protocol):
    """A scorer that takes the ids of words that are spelled out. The others get one unknown id for each."""

    def spell(self, texts: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """The logits, and the summed familiarity of each text's words (texts,)."""


@runtime_checkable
class Comparer(Protocol):
    """A scorer that matches the words of a pair, and can tell an explanation how."""

    def likeness(self, words: Ragged, others: Ragged) -> np.ndarray:
        """(words, others), up to 1. Each item has one word's ids, as the tokenizer gives them."""
