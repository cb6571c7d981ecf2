"""The toy channel's kernel backend. This is added to the end of `inference/channels.py`."""

import numpy as np

from lightning_swem.inference.channels import SCORERS, Scorer


class LengthScorer(Scorer):
    def load(self, weights):
        self.table = weights.array("rows.weight", 8, self.labels)

    def __call__(self, batch):
        return self.table[np.minimum(np.diff(batch.words.offsets), len(self.table) - 1)], batch.known


SCORERS["length"] = LengthScorer
