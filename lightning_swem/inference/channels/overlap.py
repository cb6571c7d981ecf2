"""The channel of `modeling/overlap.py`."""

from collections import defaultdict

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.overlap import tables_of
from lightning_swem.artifact.weights import Weights
from lightning_swem.inference.channels.head import match
from lightning_swem.inference.encoders import Encoder
from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.ngrams import ngram_logits
from lightning_swem.kernels.overlap import compare, word_keys
from lightning_swem.kernels.words import room_for_runs
from lightning_swem.modeling.model_config import MEASURES, OVERLAP_UNITS
from lightning_swem.text.ragged import Ragged


class Scorer:
    def __init__(self, config: Config, weights: Weights, encoder: Encoder) -> None:
        self.labels, self.side_features = len(config.labels), config.side_features
        self.tables = tables_of(config, weights.all())
        self.table = weights.array("weight", config.overlap_buckets, self.labels * config.ngram_sides)
        self.hidden = weights.layer("hidden", 2 * MEASURES, OVERLAP_UNITS)
        self.output = weights.layer("output", OVERLAP_UNITS, self.labels)

    def spell(self, texts: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """The logits (pairs, labels), and each text's number of words, since it doubts none."""
        rows, offsets, measures = compare(texts.ids, texts.offsets, tuple(self.tables), len(self.table))
        sums = ngram_logits(self.table, rows, offsets)
        judged = linear(np.maximum(linear(match(measures, self.side_features), *self.hidden), 0), *self.output)
        return sums[0::2, : self.labels] + sums[1::2, -self.labels :] + judged, np.diff(offsets) / np.float32(3)

    def likeness(self, words: Ragged, others: Ragged) -> np.ndarray:
        """(words, others), from 0 to 1: the share of their runs of letters that both have. A stem counts as half."""
        hits, owners = np.zeros((len(words), len(others))), defaultdict(list)
        (runs, stems), (other_runs, other_stems) = self._spelled(words), self._spelled(others)
        for other, keys in enumerate(other_runs):
            for key in keys:
                owners[key].append(other)
        for word, keys in enumerate(runs):
            for key in keys:
                hits[word, owners[key]] += 1
        shares = 2 * hits / np.add.outer([*map(len, runs)], [*map(len, other_runs)]).clip(min=1)
        return np.maximum(shares, np.equal.outer(stems, other_stems) * (hits > 0) / 2)

    def _spelled(self, words: Ragged) -> tuple[list[set[int]], list[int]]:
        """Each word's runs, and its stem."""
        (letters, starts), runs, stems = self.tables[:2], [], []
        for ids in np.split(words.ids, words.offsets[1:-1]):
            keys = np.empty(room_for_runs(ids, starts, 1), np.int32)
            count, _, stem = word_keys(ids, letters, starts, keys)
            runs.append(set(keys[:count].tolist()))
            stems.append(stem)
        return runs, stems
