"""The whole graph: the encoder, any pair features, the head and the n-gram channel."""

import json
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from lightning_swem.errors import InputError
from lightning_swem.hub.folder import CONFIG_FILE, WEIGHTS_FILE, encoder_prefix
from lightning_swem.kernels.ngrams import MULTIPLIER, STATE_BITS
from lightning_swem.serving.decisions import per_label
from lightning_swem.serving.onnx.encoders import ENCODERS, Arrays
from lightning_swem.serving.onnx.graph import END, Graph, Padded, Value
from lightning_swem.serving.predictor import Predictor
from lightning_swem.serving.saved import SavedModel
from lightning_swem.serving.weights import Layer, arrays_in

_OPSET, _IR_VERSION = 17, 8  # of 2022, so that older runtimes load it
_MOST_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the nodes


def to_onnx(saved: SavedModel) -> bytes:
    predictor = Predictor(saved)  # which checks the config against the weights
    config, weights = json.loads(saved.files[CONFIG_FILE]), arrays_in(saved.files[WEIGHTS_FILE])
    if sum(4 * array.size for array in weights.values()) > _MOST_BYTES:
        raise InputError(f"The model in {saved.folder} is too large for an ONNX file, which holds 2 GB at most.")
    graph, names = Graph(), ["input_ids", "attention_mask", *["token_type_ids"] * predictor.takes_pairs]
    ids, keep = "input_ids", graph.integers(graph("Not", graph("Equal", "attention_mask", 0)))
    if predictor.takes_pairs:  # all first texts, and then all second ones
        first = graph("Mul", keep, graph.integers(graph("Equal", "token_type_ids", 0)))
        ids, keep = graph("Concat", ids, ids, axis=0), graph("Concat", first, graph("Sub", keep, first), axis=0)
    texts = Padded.gathered(graph, ids, keep)
    vectors, widths = _encode(texts, config, weights), {}
    if predictor.labels:
        logits = _logits(texts, vectors, config, weights, len(predictor.labels))
        bias = per_label(config, "logit_bias", len(predictor.labels), 0)
        logits = graph("Add", graph("Mul", logits, float(config.get("logit_scale", 1))), bias)
        outputs = {"logits": logits}
        if predictor.task != "regression":
            is_multi = predictor.task == "multi-label"
            outputs["probabilities"] = graph("Sigmoid", logits) if is_multi else graph("Softmax", logits, axis=1)
        for name, value in outputs.items():
            graph.name(value, name)
            widths[name] = len(predictor.labels)
    if not predictor.takes_pairs:
        graph.name(vectors, "pooler_output")
        widths["pooler_output"] = predictor.encode([]).shape[1]

    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "length"]) for name in names]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", widths[name]]) for name in widths]
    model = helper.make_model(
        helper.make_graph(graph.nodes, config["encoder"], inputs, results, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="lightning-swem",
    )
    thresholds = {"thresholds": json.dumps(config["thresholds"])} if config.get("thresholds") else {}
    helper.set_model_props(model, {"labels": json.dumps(predictor.labels), **thresholds})
    return bytes(model.SerializeToString())


def _layer(weights: Arrays, name: str) -> Layer:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


def _encode(texts: Padded, config: dict[str, Any], weights: Arrays) -> Value:
    graph, prefix = texts.graph, encoder_prefix(config)
    weights = {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}
    table = weights["embed_tokens.weight"].astype(np.float32, copy=False)
    if "projection.weight" in weights:  # it sees one word at a time, so it folds into the table
        table = np.maximum(table @ weights["projection.weight"].T + weights["projection.bias"], 0)
    words = graph("Mul", graph("Gather", table, texts.ids), graph.floats(texts.before(texts.lengths)))
    return ENCODERS[config["encoder"]](texts, words, config, weights)


def _logits(texts: Padded, features: Value, config: dict[str, Any], weights: Arrays, labels: int) -> Value:
    graph, pair_features = texts.graph, config.get("pair_features")
    if pair_features:
        u, v = graph.outputs(2, "Split", features, axis=0)
        known = {
            "u": lambda: u,
            "v": lambda: v,
            "difference": lambda: graph("Sub", u, v),
            "sum": lambda: graph("Add", u, v),
            "product": lambda: graph("Mul", u, v),
            "distance": lambda: graph("Abs", graph("Sub", u, v)),
        }
        features = graph("Concat", *(known[name]() for name in pair_features), axis=1)
    hidden = ["head.hidden", *(f"head.deeper.{index}" for index in range(config["head_layers"] - 1))]
    for name in hidden if config["head_width"] else ():
        features = graph("Relu", graph.linear(features, _layer(weights, name)))
    logits = graph.linear(features, _layer(weights, "head.output"))
    if not config["ngram_order"]:
        return logits
    extra = _ngram_logits(texts, weights["ngrams.weight"], config["ngram_order"])
    if pair_features:
        first, second = graph.outputs(2, "Split", extra, axis=0)
        extra = graph("Add", graph("Slice", first, [0], [labels], [1]), graph("Slice", second, [-labels], [END], [1]))
    return graph("Add", logits, extra)


def _ngram_logits(texts: Padded, table: np.ndarray, order: int) -> Value:
    """The state has 31 bits and so has an id, so that no product here reaches 2**63."""
    graph, modulus = texts.graph, 1 << STATE_BITS
    ids, state, buckets, inside = texts.ids, graph("Mul", texts.ids, 0), [], []
    for step in range(order):
        if step:
            ids = graph("Pad", graph("Slice", ids, [1], [END], [1]), [0, 0, 0, 1])
        state = graph("Mod", graph("Mul", graph("Add", graph("Add", state, ids), 1), MULTIPLIER), modulus)
        buckets.append(graph("Div", graph("Mul", state, len(table)), modulus))
        inside.append(graph.floats(texts.before(graph("Sub", texts.lengths, step))))
    runs = graph("Concat", *inside, axis=1)  # (texts, order * length, 1)
    rows = graph("Mul", graph("Gather", table, graph("Concat", *buckets, axis=1)), runs)
    sums, counts = (graph("ReduceSum", value, [1], keepdims=0) for value in (rows, runs))
    return graph("Div", sums, graph("Sqrt", graph("Max", counts, 1.0)))
