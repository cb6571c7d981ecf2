"""The toy channel's ONNX backend. This is added to the end of `onnx/channels.py`."""

from lightning_swem.onnx.channels import CHANNEL_GRAPHS
from lightning_swem.onnx.graph import node


def _length(batch, vectors, scorer):
    return node("Gather", scorer.table, batch.words.lengths.at_most(len(scorer.table) - 1).flat()), batch.known


CHANNEL_GRAPHS["length"] = _length
