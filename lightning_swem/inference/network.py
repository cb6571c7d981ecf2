"""A saved model's forward pass, on the kernels."""

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.weights import Weights
from lightning_swem.core.routes import channel_file
from lightning_swem.inference.channels import ChannelScorer, Speller
from lightning_swem.inference.encoders import Encoder
from lightning_swem.kernels.dense import damp
from lightning_swem.kernels.words import count_known, trust_by_row
from lightning_swem.tasks.decisions import per_label
from lightning_swem.text.ragged import Ragged


class Network:
    """The numbers of `SWEMForSequenceClassification` in eval mode. An embedder has only the `encoder`.

    Attributes:
        scales: What each channel's logits are multiplied by, calibration included.
    """

    def __init__(self, config: Config, weights: Weights) -> None:
        self.encoder = Encoder(config, weights.under(config.encoder_prefix))
        self.channels: dict[str, ChannelScorer] = {}
        for name in () if config.is_embedder else config.channel_names:
            if (file := channel_file("lightning_swem.inference.channels", name)) is None:
                raise ValueError(f"it has the unknown channel {name!r}; upgrade lightning-swem")
            self.channels[name] = file.Scorer(config, weights.under(f"{name}."), self.encoder)
        scale, self.damping = float(config.logit_scale), float(config.logit_damping or 0)
        if not 0 < scale < np.finfo(np.float32).max or not 0 <= self.damping < np.finfo(np.float32).max:
            raise ValueError("its logit_scale and any logit_damping must be positive numbers")
        factors = per_label(config.channel_factors, "channel_weights", len(config.channel_names), 1)
        self.scales = dict(zip(config.channel_names, factors * np.float32(scale), strict=True))
        self.bias = per_label(config.logit_bias, "logit_bias", len(config.labels), 0)
        self.unknown = config.unknown_id if config.doubts else None  # without one, it has no doubt
        if config.doubts:
            self.bias += np.float32(scale) * per_label(config.tie_breaks, "tie_breaks", len(config.labels), 0)
        self.sides = 2 if config.pair_features else 1
        self._spellers = {name: its for name, its in self.channels.items() if isinstance(its, Speller)}

    def logits(self, texts: Ragged) -> np.ndarray:
        """(rows, labels), where a row is one text or, in a pair model, two."""
        words, total = self.encoder.words(texts), self.bias
        known = count_known(words.ids, words.offsets, -1 if self.unknown is None else self.unknown)
        for name, channel in self.channels.items():
            logits, familiar = self._spellers[name].spell(texts) if name in self._spellers else (channel(words), known)
            trust = 1 if self.unknown is None else trust_by_row(familiar, words.offsets, self.sides)
            total = total + logits * (self.scales[name] * trust)
        return self.damped(total)

    def familiarity(self, texts: Ragged) -> float:
        """The mean over their words, by their spelling. 0 if no channel reads that."""
        total = float(self._spellers["lexicon"].spell(texts)[1].sum()) if "lexicon" in self._spellers else 0.0
        return total / max(len(self.encoder.words(texts).ids), 1)

    def damped(self, logits: np.ndarray) -> np.ndarray:
        return damp(logits, self.damping) if self.damping else logits
