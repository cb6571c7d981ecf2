import numpy as np


class Scorer:
    def __init__(self, config, weights, encoder):
        self.table = weights.array("rows.weight", 8, len(config.labels))

    def __call__(self, texts):
        return self.table[np.minimum(np.diff(texts.offsets), len(self.table) - 1)]
