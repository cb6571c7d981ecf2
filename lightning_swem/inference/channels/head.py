"""The channel of `modeling/heads.py`."""

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.weights import Weights
from lightning_swem.core.options import pair_features
from lightning_swem.inference.encoders import Encoder
from lightning_swem.kernels.dense import linear
from lightning_swem.modeling.model_config import PAIR_FEATURES
from lightning_swem.text.ragged import Ragged


class Scorer:
    """A ReLU follows each `hidden` layer. Any standardising is folded into the first layer."""

    def __init__(self, config: Config, weights: Weights, encoder: Encoder) -> None:
        self._encoder, self.pair_features = encoder, pair_features(config.pair_features) if config.pair_features else []
        features, width = config.pooled_dim * (len(self.pair_features) or 1), config.head_width
        deeper = [weights.layer(f"deeper.{at}", width, width) for at in range(config.head_layers - 1 if width else 0)]
        hidden = [weights.layer("hidden", features, width), *deeper] if width else []
        (weight, bias), *later = [*hidden, weights.layer("output", width or features, len(config.labels))]
        if config.standardised:
            weight = weight * weights.array("scale", features)
            bias = bias - (weight * weights.array("shift", features)).sum(1, dtype=float).astype(np.float32)
        *self.hidden, self.output = [(weight, bias), *later]

    def __call__(self, texts: Ragged) -> np.ndarray:
        features = self._encoder(texts)
        if self.pair_features:
            features = match(features, self.pair_features)
        for layer in self.hidden:
            features = np.maximum(linear(features, *layer), 0)
        return linear(features, *self.output)


def match(vectors: np.ndarray, features: list[str]) -> np.ndarray:
    """That of `modeling/pairs.py`."""
    return np.concatenate([PAIR_FEATURES[name](vectors[0::2], vectors[1::2]) for name in features], axis=1)
