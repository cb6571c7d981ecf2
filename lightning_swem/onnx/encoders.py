"""The encoders of `modeling/`, as ONNX nodes.

Each maps the words' vectors (texts, length, embedding_dim), which are zero past a text's end, to (texts, features).
"""

from collections.abc import Callable, Mapping

import numpy as np
from onnx import TensorProto

from lightning_swem.artifact.config import Config
from lightning_swem.onnx.graph import Padded, Value

Arrays = Mapping[str, np.ndarray]  # the encoder's weights


def _pooling(texts: Padded, words: Value, config: Config, weights: Arrays) -> Value:
    graph, pooling, window = texts.graph, config.pooling, config.window
    if pooling == "hier":
        channels = graph("Pad", graph("Transpose", words, perm=[0, 2, 1]), [0, 0, 0, 0, 0, window - 1])
        means = graph("Transpose", graph("AveragePool", channels, kernel_shape=[window]), perm=[0, 2, 1])
        sizes = graph.floats(graph("Max", graph("Min", texts.lengths, window), 1))
        return graph("Mul", texts.peak(means, texts.windows(window)), graph("Div", float(window), sizes))
    parts = [texts.mean(words)] if pooling != "max" else []
    return graph("Concat", *parts, *([texts.peak(words, texts.lengths)] if pooling != "aver" else []), axis=1)


def _aggregation(texts: Padded, words: Value, config: Config, weights: Arrays) -> Value:
    graph, pooling = texts.graph, config.pooling
    clusters = graph.column(graph("Gather", weights["word_clusters"], texts.ids))  # (texts, length, 1)
    is_member = graph("And", graph("Equal", clusters, np.arange(config.clusters)), texts.before(texts.lengths))
    members = graph("Transpose", graph.floats(is_member), perm=[0, 2, 1])  # (texts, clusters, length)
    counts = graph("ReduceSum", members, [2])  # (texts, clusters, 1)
    total = graph("ReduceSum", counts, [1])  # (texts, 1, 1)
    rows = graph("Div", graph("MatMul", members, words), graph("Max", counts, 1.0))
    if pooling == "weighted":
        rows = graph("Mul", rows, graph("Sqrt", graph("Div", counts, graph("Max", total, 1.0))))
    elif pooling == "residual":
        rows = graph("Sub", rows, graph("Mul", weights["codebook"], graph("Sign", counts)))
    features = graph("Sub", graph("Flatten", rows), weights["composition.mean"])
    has_words = graph("Flatten", graph("Sign", total))
    features = graph("Mul", graph("Mul", features, weights["composition.scale"]), has_words)
    return graph("MatMul", features, weights["composition.weight"].T) if config.code_size else features


def _convolution(texts: Padded, words: Value, config: Config, weights: Arrays) -> Value:
    graph, peaks = texts.graph, []
    channels = graph("Transpose", words, perm=[0, 2, 1])
    for index, width in enumerate(config.filter_widths or ()):
        weight, bias = (weights[f"composition.filters.{index}.{name}"] for name in ("weight", "bias"))
        kernel = weight.reshape(len(weight), width, -1).transpose(0, 2, 1)  # (filters, embedding_dim, width)
        features = graph("Conv", channels, kernel, bias, pads=[0, width - 1])
        peaks.append(texts.peak(graph("Transpose", features, perm=[0, 2, 1]), texts.windows(width)))
    return graph("Relu", graph("Concat", *peaks, axis=1))


def _recurrence(texts: Padded, words: Value, config: Config, weights: Arrays) -> Value:
    graph, size, directions = texts.graph, config.state_dim, 2 if config.bidirectional else 1

    def gates(name: str) -> np.ndarray:
        """(directions, 4 * state_dim, ...), from torch's order of gates (i, f, g, o) to ONNX's (i, o, f, g)."""
        parts = [np.split(weights[f"composition.directions.{index}.{name}_l0"], 4) for index in range(directions)]
        return np.stack([np.concatenate([enter, leave, forget, cell]) for enter, forget, cell, leave in parts])

    # One more text, of zeros, because onnxruntime's LSTM ends the process if a batch has none.
    words, lengths = graph("Pad", words, [0, 0, 0, 1, 0, 0]), graph("Pad", texts.lengths, [0, 0, 1, 0])
    steps = graph("Cast", graph("Squeeze", graph("Max", lengths, 1), [1]), to=TensorProto.INT32)
    biases = np.concatenate([gates("bias_ih"), gates("bias_hh")], axis=1)
    inputs = (graph("Transpose", words, perm=[1, 0, 2]), gates("weight_ih"), gates("weight_hh"), biases, steps)
    direction = "bidirectional" if directions == 2 else "forward"
    states, last = graph.outputs(2, "LSTM", *inputs, hidden_size=size, direction=direction)
    if config.pooling == "last":  # (directions, texts + 1, state_dim)
        last = graph("Flatten", graph("Transpose", last, perm=[1, 0, 2]))
        return texts.zero_if_empty(graph("Slice", last, [0], [-1], [0]))
    states = graph("Reshape", graph("Transpose", states, perm=[2, 0, 1, 3]), [0, 0, directions * size])
    states = graph("Slice", states, [0], [-1], [0])
    return texts.mean(graph("Where", texts.before(texts.lengths), states, 0.0))


_ENCODERS: dict[str, Callable[[Padded, Value, Config, Arrays], Value]] = {
    "swem": _pooling,
    "vlae": _aggregation,
    "cnn": _convolution,
    "lstm": _recurrence,
}


def encode(texts: Padded, config: Config, weights: Arrays) -> Value:
    graph, prefix = texts.graph, config.encoder_prefix
    weights = {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}
    table = weights["embed_tokens.weight"].astype(np.float32, copy=False)
    if "projection.weight" in weights:  # it sees one word at a time, so it folds into the table
        table = np.maximum(table @ weights["projection.weight"].T + weights["projection.bias"], 0)
    words = graph("Mul", graph("Gather", table, texts.ids), graph.floats(texts.before(texts.lengths)))
    return _ENCODERS[config.encoder](texts, words, config, weights)
