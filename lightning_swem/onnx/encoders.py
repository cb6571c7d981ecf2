"""Writes the encoders of `modeling/` as ONNX nodes, from the weights that `inference/encoders.py` has checked.

Each composition maps the words' vectors (texts, length, embedding_dim), which are zero past a text's end, to
(texts, pooled_dim).
"""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from lightning_swem.inference.encoders import Aggregation, Convolution, Encoder, Pooling, Recurrence
from lightning_swem.onnx.graph import Value, concat, node, nodes
from lightning_swem.onnx.texts import Padded


def encode(encoder: Encoder, texts: Padded) -> Value:
    """Return the texts' vectors (texts, pooled_dim)."""
    words = node("Gather", encoder.table, texts.ids)
    if encoder.projection:
        words = words.linear(encoder.layer).relu()
    return _COMPOSITIONS[type(encoder.composition)](encoder.composition, texts, texts.zero_padding(words))


def _pool(swem: Pooling, texts: Padded, words: Value) -> Value:
    if swem.pooling == "hier":
        window = swem.window
        means = node("AveragePool", words.transpose().pad([0, 0, 0, 0, 0, window - 1]), kernel_shape=[window])
        sizes = texts.lengths.at_most(window).at_least(1).floats()  # a short text's window is averaged with zeros
        return texts.max(means.transpose(), window) * float(window) / sizes
    if swem.pooling == "concat":
        return concat([texts.mean(words), texts.max(words)], 1)
    return texts.mean(words) if swem.pooling == "aver" else texts.max(words)


def _aggregate(vlae: Aggregation, texts: Padded, words: Value) -> Value:
    clusters = node("Gather", vlae.word_clusters, texts.ids).column()  # (texts, length, 1)
    is_member = clusters.equals(np.arange(len(vlae.codebook)))
    members = texts.zero_padding(is_member.floats()).transpose()  # (texts, clusters, length)
    counts = members.sum([2], keepdims=1)
    total = counts.sum([1])  # (texts, 1)
    rows = members @ words / counts.at_least(1.0)
    if vlae.pooling == "weighted":
        rows *= (counts / total.at_least(1.0).column()).sqrt()
    elif vlae.pooling == "residual":
        rows -= counts.at_most(1.0) * vlae.codebook
    features = (node("Flatten", rows) - vlae.mean) * vlae.scale * total.at_most(1.0)
    return features if vlae.weight is None else features @ vlae.weight.T


def _convolve(cnn: Convolution, texts: Padded, words: Value) -> Value:
    channels = words.transpose()
    maxima = []
    for width, (weight, bias) in cnn.filters:
        kernel = weight.reshape(len(weight), width, -1).transpose(0, 2, 1)  # (filters, embedding_dim, width)
        features = node("Conv", channels, kernel, bias, pads=[0, width - 1])
        maxima.append(texts.max(features.transpose(), width))
    return concat(maxima, 1).relu()


def _recur(lstm: Recurrence, texts: Padded, words: Value) -> Value:
    size = lstm.state_dim
    # Stack the directions, and go from torch's order of gates (i, f, g, o) to ONNX's (i, o, f, g).
    order = np.arange(4 * size).reshape(4, size)[[0, 3, 1, 2]].ravel()
    weight, bias = (np.stack(arrays)[:, order] for arrays in zip(*lstm.directions, strict=True))
    parameters = (weight[..., :-size], weight[..., -size:], np.hstack([bias, 0 * bias]))
    # One more text, of zeros, because onnxruntime's LSTM ends the process if a batch has none.
    inputs = words.pad([0, 0, 0, 1, 0, 0]).transpose(perm=[1, 0, 2])
    steps = node("Cast", texts.lengths.pad([0, 0, 1, 0]).at_least(1).flat(), to=TensorProto.INT32)
    direction = "bidirectional" if len(weight) == 2 else "forward"
    states, last = nodes(2, "LSTM", inputs, *parameters, steps, hidden_size=size, direction=direction)
    if lstm.pooling == "last":  # (directions, texts + 1, state_dim)
        return texts.zero_if_empty(node("Flatten", last.transpose(perm=[1, 0, 2]))[:-1])
    states = node("Reshape", states.transpose(perm=[2, 0, 1, 3]), [0, 0, len(weight) * size])[:-1]
    return texts.mean(texts.mask.column().where(states, 0.0))


_COMPOSITIONS: dict[type, Callable] = {
    Pooling: _pool,
    Aggregation: _aggregate,
    Convolution: _convolve,
    Recurrence: _recur,
}
