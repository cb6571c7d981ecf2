"""Runs a saved model's forward pass with the kernels, one by one, or lays the model out for the fast path."""

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.weights import Weights
from lightning_swem.inference.channels import SCORERS, Batch, HeadScorer, NgramScorer, Scorer, SparseNgramScorer
from lightning_swem.inference.encoders import Encoder
from lightning_swem.kernels.dense import add_channel, damp, to_lane_layout
from lightning_swem.kernels.lanes import LANES
from lightning_swem.kernels.scoring import FastModel, SparseNgrams
from lightning_swem.kernels.words import count_known
from lightning_swem.tasks.calibration import per_label
from lightning_swem.tasks.shortlists import to_dense, to_shortlists
from lightning_swem.text.ragged import Ragged

_MAX_FLOAT = np.finfo(np.float32).max


class Network:
    """Gives the numbers of `SWEMForSequenceClassification` in eval mode. An embedder has only the `encoder`.

    Attributes:
        channel_weights: The factor for each channel's logits, calibration included.
        bias: What is added to their sum (labels,), however little of a text is covered.
        shrinks: Whether the model has OOV shrinkage.
    """

    def __init__(self, config: Config, weights: Weights) -> None:
        self._config = config
        self.encoder = Encoder(config, weights.under(config.encoder_prefix))
        self.channels: dict[str, Scorer] = {}
        names = config.channel_names
        is_count = isinstance(config.shortlist, int) and 0 <= config.shortlist < max(len(config.labels), 1)
        if not is_count or (config.shortlist and names != ["lexicon"]):
            raise ValueError("its shortlist must be shorter than its list of labels, and needs sparse n-grams alone")
        for name in () if config.is_embedder else names:
            if name not in SCORERS:
                raise ValueError(f"it has the unknown channel {name!r}; upgrade lightning-swem")
            self.channels[name] = SCORERS[name](config, weights.under(f"{name}."), self.encoder)

        scale = float(config.logit_scale)
        self.damping = float(config.logit_damping or 0)
        if not (0 < scale < _MAX_FLOAT and 0 <= self.damping < _MAX_FLOAT):
            raise ValueError("its logit_scale and any logit_damping must be positive numbers")
        factors = scale * per_label(config.channel_factors, "channel_weights", len(names), 1)
        self.channel_weights = dict(zip(names, factors.tolist(), strict=True))
        self.bias = per_label(config.logit_bias, "logit_bias", len(config.labels), 0)
        if config.doubts:
            self.bias += scale * per_label(config.tie_breaks, "tie_breaks", len(config.labels), 0)
        self.shrinks = bool(config.doubts) and config.unknown_id is not None
        self.sides = config.texts_per_row

    def logits(self, texts: Ragged) -> np.ndarray:
        """Return (rows, labels), where a row is one text or, in a pair model, two."""
        if self._config.shortlist:
            return to_dense(self.shortlists(texts), len(self.bias))
        batch = self._batch(texts)
        total = self.bias[None].repeat(len(texts) // self.sides, 0)
        for name, channel in self.channels.items():
            logits, coverage = channel(batch)
            add_channel(total, logits, self.channel_weights[name], coverage, batch.words.offsets, self.shrinks)
        if self.damping:
            damp(total, self.damping)
        return total

    def shortlists(self, texts: Ragged) -> np.ndarray:
        """Return what `tasks/shortlists.py` describes."""
        scorer = self.channels["lexicon"]
        assert isinstance(scorer, SparseNgramScorer)
        return to_shortlists(*scorer.shortlist_sums(texts), self.channel_weights["lexicon"], self.bias[0])

    def coverage(self, texts: Ragged) -> float:
        """Return the sparse n-gram channel's mean coverage of the texts' words, or 0 without that channel."""
        if "lexicon" not in self.channels:
            return 0.0
        batch = self._batch(texts)
        _, coverage = self.channels["lexicon"](batch)
        return float(coverage.sum()) / max(len(batch.words.ids), 1)

    def fast_tables(self, scanner: tuple) -> tuple:
        """Return the `model`, `sparse` and `projection` of `score_texts` for a default model, and otherwise nothing.

        Args:
            scanner: The `scanning_arrays` of the tokenizer's scanner.
        """
        config = self._config
        weights = self.channel_weights
        head, hashed, sparse = map(self.channels.get, ("head", "ngrams", "lexicon"))
        if (config.encoder, config.pooling) != ("swem", "concat") or config.pair_features or config.extra_channels:
            return ()
        if not isinstance(head, HeadScorer) or len(head.layers) != 2 or config.embedding_dim < LANES:
            return ()
        if config.field_ids or config.ancestors or (sparse is None and config.first_byte_id is not None):
            return ()

        hidden = to_lane_layout(*head.layers[0])
        output = to_lane_layout(*head.layers[1], min_features=hidden.shape[1])
        table = self.encoder.inputs
        switches = self.shrinks, self.damping, bool(config.distinct_ngrams)
        model = FastModel(scanner, table, hidden, output, weights["head"], self.bias, *switches)
        if isinstance(hashed, NgramScorer):
            model = model._replace(
                ngram_table=hashed.table, order=hashed.order, edges=hashed.edges, ngram_weight=weights["ngrams"]
            )
        tables = None
        if isinstance(sparse, SparseNgramScorer):
            tables = SparseNgrams(sparse.index, sparse.weight, sparse.cache, sparse.bias, weights["lexicon"])
        return model, tables, self.encoder.projection

    def _batch(self, texts: Ragged) -> Batch:
        words = self.encoder.words(texts)
        return Batch(texts, words, count_known(words.ids, words.offsets, self.encoder.unknown))
