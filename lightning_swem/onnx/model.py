"""Writes the whole graph: the encoder, the channels, their weighted sum and its calibration."""

import json

from onnx import TensorProto, helper

from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError
from lightning_swem.inference.engine import load_network
from lightning_swem.inference.network import Network
from lightning_swem.onnx.channels import CHANNEL_GRAPHS
from lightning_swem.onnx.compression import keep_compressed
from lightning_swem.onnx.encoders import encode
from lightning_swem.onnx.graph import Graph, Value, concat, node
from lightning_swem.onnx.texts import Batch, Padded

# These are of 2022, so that older runtimes load the file.
_OPSET = 17
_IR_VERSION = 8
_MAX_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the nodes


def to_onnx(artifact: Artifact) -> bytes:
    """Return the content of the model's ONNX file."""
    network = load_network(artifact)
    config = artifact.config
    if sum(4 * array.size for array in artifact.arrays().values()) > _MAX_BYTES:
        raise InputError(f"The model in {artifact.folder} is too large for an ONNX file, which holds 2 GB at most.")
    graph = Graph()
    keep_compressed(graph, artifact, network)
    inputs = []
    outputs = []

    def add_input(name: str) -> Value:
        inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "length"]))
        return Value(graph, name)

    def add_output(name: str, value: Value, width: int) -> None:
        graph.nodes.append(helper.make_node("Identity", [value.name], [name]))
        outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width]))

    ids = add_input("input_ids")
    keep = (~add_input("attention_mask").equals(0)).integers()
    if config.pair_features:  # all first texts, and then all second ones
        is_first = keep * add_input("token_type_ids").equals(0).integers()
        ids = concat([ids, ids])
        keep = concat([is_first, keep - is_first])
    batch = Batch(Padded.compact(ids, keep), network.encoder)
    vectors = encode(network.encoder, batch.words)
    if config.labels:
        logits = _logits(network, batch, vectors)
        add_output("logits", logits, len(config.labels))
        if config.task.activation:
            add_output("probabilities", node(config.task.activation, logits), len(config.labels))
    if not config.pair_features:
        add_output("pooler_output", vectors, config.pooled_dim)

    model = helper.make_model(
        helper.make_graph(graph.nodes, config.encoder, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="lightning-swem",
    )
    metadata = {"labels": json.dumps(config.labels)}
    if config.thresholds:
        metadata["thresholds"] = json.dumps(config.thresholds)
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def _logits(network: Network, batch: Batch, vectors: Value) -> Value:
    def sum_by_row(values: Value) -> Value:
        sums = values.sum([1], keepdims=1)
        return node("Add", *sums.halves()) if network.sides == 2 else sums

    words = sum_by_row(batch.words.lengths).at_least(1).floats()  # (rows, 1)
    parts = []
    for name, scorer in network.channels.items():
        if name not in CHANNEL_GRAPHS:
            raise InputError(f"This model cannot be written as ONNX, which lacks its channel {name!r}.")
        logits, coverage = CHANNEL_GRAPHS[name](batch, vectors, scorer)
        if network.shrinks:
            root = (sum_by_row(coverage) * 2.0 / words).at_most(1.0)
            logits *= root * root
        parts.append(logits * network.channel_weights[name])
    logits = node("Sum", *parts, network.bias)
    if network.damping:
        lead = node("ReduceMax", logits, axes=[1]) - node("ReduceMean", logits, axes=[1])
        logits /= lead * network.damping + 1.0
    return logits
