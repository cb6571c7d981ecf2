"""A toy channel: a row of logits for each length of text."""

from torch import nn

from .channel import Channel

LONGEST = 7


class LengthChannel(Channel):
    def __init__(self, config):
        super().__init__(config)
        self.rows = nn.Embedding(LONGEST + 1, config.num_labels)

    @staticmethod
    def is_wanted(config):
        return True

    def logits(self, encoder, ids, offsets):
        return self.rows(offsets.diff().clamp(max=LONGEST))
