"""The whole graph: the encoder, any pair features, the head and the n-gram channel."""

import json
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from lightning_swem.artifact.folder import CONFIG_FILE, encoder_prefix
from lightning_swem.base.errors import InputError
from lightning_swem.kernels.ngrams import EDGE, MULTIPLIER, STATE_BITS
from lightning_swem.serving.decisions import per_label
from lightning_swem.serving.head import channel_scales, head_layers, logit_damping
from lightning_swem.serving.onnx.encoders import ENCODERS, Arrays
from lightning_swem.serving.onnx.graph import END, Graph, Padded, Value
from lightning_swem.serving.predictor import Predictor
from lightning_swem.serving.saved import SavedModel
from lightning_swem.serving.weights import Weights

_OPSET, _IR_VERSION = 17, 8  # of 2022, so that older runtimes load it
_MOST_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the nodes


def to_onnx(saved: SavedModel) -> bytes:
    predictor = Predictor(saved)  # which checks the config against the weights
    config, weights = json.loads(saved.files[CONFIG_FILE]), saved.arrays()
    weights = {
        name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in weights.items()
    }
    if sum(4 * array.size for array in weights.values()) > _MOST_BYTES:
        raise InputError(f"The model in {saved.folder} is too large for an ONNX file, which holds 2 GB at most.")
    graph, names = Graph(), ["input_ids", "attention_mask", *["token_type_ids"] * predictor.takes_pairs]
    ids, keep = "input_ids", graph.integers(graph("Not", graph("Equal", "attention_mask", 0)))
    if predictor.takes_pairs:  # all first texts, and then all second ones
        first = graph("Mul", keep, graph.integers(graph("Equal", "token_type_ids", 0)))
        ids, keep = graph("Concat", ids, ids, axis=0), graph("Concat", first, graph("Sub", keep, first), axis=0)
    texts = Padded.gathered(graph, ids, keep)
    vectors, width, widths = _encode(texts, config, weights), predictor.encode([]).shape[1], {}
    if predictor.labels:
        logits = _logits(texts, vectors, config, weights, width, len(predictor.labels))
        logits = graph("Add", logits, per_label(config, "logit_bias", len(predictor.labels), 0))
        if damping := logit_damping(config):
            leads = graph("Sub", graph("ReduceMax", logits, axes=[1]), graph("ReduceMean", logits, axes=[1]))
            logits = graph("Div", logits, graph("Add", graph("Mul", leads, damping), 1.0))
        outputs = {"logits": logits}
        if predictor.task != "regression":
            is_multi = predictor.task == "multi-label"
            outputs["probabilities"] = graph("Sigmoid", logits) if is_multi else graph("Softmax", logits, axis=1)
        for name, value in outputs.items():
            graph.name(value, name)
            widths[name] = len(predictor.labels)
    if not predictor.takes_pairs:
        graph.name(vectors, "pooler_output")
        widths["pooler_output"] = width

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


def _encode(texts: Padded, config: dict[str, Any], weights: Arrays) -> Value:
    graph, prefix = texts.graph, encoder_prefix(config)
    weights = {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}
    table = weights["embed_tokens.weight"].astype(np.float32, copy=False)
    if "projection.weight" in weights:  # it sees one word at a time, so it folds into the table
        table = np.maximum(table @ weights["projection.weight"].T + weights["projection.bias"], 0)
    words = graph("Mul", graph("Gather", table, texts.ids), graph.floats(texts.before(texts.lengths)))
    return ENCODERS[config["encoder"]](texts, words, config, weights)


def _logits(texts: Padded, features: Value, config: dict[str, Any], weights: Arrays, width: int, labels: int) -> Value:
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
    *hidden, output = head_layers(config, Weights(weights), width * len(pair_features or [1]), labels)
    for layer in hidden:
        features = graph("Relu", graph.linear(features, layer))
    head_scale, ngram_scale = channel_scales(config).tolist()
    logits = graph("Mul", graph.linear(features, output), head_scale)
    if not config["ngram_order"]:
        return logits
    extra = _ngram_logits(texts, weights["ngrams.weight"], config["ngram_order"], bool(config.get("ngram_edges")))
    extra = graph("Mul", extra, ngram_scale)
    if pair_features:
        first, second = graph.outputs(2, "Split", extra, axis=0)
        extra = graph("Add", graph("Slice", first, [0], [labels], [1]), graph("Slice", second, [-labels], [END], [1]))
    return graph("Add", logits, extra)


def _ngram_logits(texts: Padded, table: np.ndarray, order: int, edges: bool) -> Value:
    """The state has 31 bits and so has an id, so that no product here reaches 2**63."""
    graph, modulus = texts.graph, 1 << STATE_BITS

    def hashed(state: Value | int, ids: Value | int) -> Value:
        return graph("Mod", graph("Mul", graph("Add", graph("Add", state, ids), 1), MULTIPLIER), modulus)

    ids, states, inside = texts.ids, list[Value](), []
    for step in range(order):
        if step:
            ids = graph("Pad", graph("Slice", ids, [1], [END], [1]), [0, 0, 0, 1])
        states.append(hashed(states[-1] if step else 0, ids))
        inside.append(graph.floats(texts.before(graph("Sub", texts.lengths, step))))
    if edges:
        last = graph("GatherElements", texts.ids, graph("Max", graph("Sub", texts.lengths, 1), 0), axis=1)
        states += [hashed(hashed(0, EDGE), graph("Slice", texts.ids, [0], [1], [1])), hashed(hashed(0, last), EDGE)]
        inside += 2 * [graph.floats(graph.column(graph("Greater", texts.lengths, 0)))]
    buckets = [graph("Div", graph("Mul", state, len(table)), modulus) for state in states]
    runs = graph("Concat", *inside, axis=1)  # (texts, runs, 1)
    rows = graph("Mul", graph("Gather", table, graph("Concat", *buckets, axis=1)), runs)
    sums, counts = (graph("ReduceSum", value, [1], keepdims=0) for value in (rows, runs))
    return graph("Div", sums, graph("Sqrt", graph("Max", counts, 1.0)))
