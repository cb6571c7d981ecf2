"""The whole graph: the encoder, the channels, their sum and its calibration."""

import json

import numpy as np
from onnx import TensorProto, helper

from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError
from lightning_swem.core.routes import channel_file
from lightning_swem.inference.channels import Speller
from lightning_swem.inference.network import Network
from lightning_swem.inference.predictor import checked_network
from lightning_swem.onnx.encoders import encode
from lightning_swem.onnx.graph import Graph, Padded, Value
from lightning_swem.onnx.words import count_known, trust, whole_words

_OPSET, _IR_VERSION = 17, 8  # of 2022, so that older runtimes load it
_MOST_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the nodes


def to_onnx(artifact: Artifact) -> bytes:
    network, config, is_paired = checked_network(artifact), artifact.config, bool(artifact.config.pair_features)
    arrays = artifact.arrays()
    arrays |= {name: array.astype(np.float32) for name, array in arrays.items() if array.dtype == np.float16}
    if sum(4 * array.size for array in arrays.values()) > _MOST_BYTES:
        raise InputError(f"The model in {artifact.folder} is too large for an ONNX file, which holds 2 GB at most.")

    graph, names = Graph(), ["input_ids", "attention_mask", *["token_type_ids"] * is_paired]
    ids, keep = "input_ids", graph.integers(graph("Not", graph("Equal", "attention_mask", 0)))
    if is_paired:  # all first texts, and then all second ones
        first = graph("Mul", keep, graph.integers(graph("Equal", "token_type_ids", 0)))
        ids, keep = graph("Concat", ids, ids, axis=0), graph("Concat", first, graph("Sub", keep, first), axis=0)
    texts = whole_words(Padded.gathered(graph, ids, keep), config)
    vectors, outputs = encode(texts, config, arrays), {}  # each with its width
    if config.labels:
        outputs["logits"] = (logits := _logits(texts, vectors, network)), len(config.labels)
        if config.task.activation:
            outputs["probabilities"] = graph(config.task.activation, logits), len(config.labels)
    if not is_paired:
        outputs["pooler_output"] = vectors, config.pooled_dim
    for name, (value, _) in outputs.items():
        graph.name(value, name)

    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "length"]) for name in names]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", outputs[name][1]]) for name in outputs]
    model = helper.make_model(
        helper.make_graph(graph.nodes, config.encoder, inputs, results, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="lightning-swem",
    )
    thresholds = {"thresholds": json.dumps(config.thresholds)} if config.thresholds else {}
    helper.set_model_props(model, {"labels": json.dumps(config.labels), **thresholds})
    return bytes(model.SerializeToString())


def _logits(texts: Padded, vectors: Value, network: Network) -> Value:
    graph, parts = texts.graph, []
    for name, scorer in network.channels.items():
        if (file := channel_file("lightning_swem.onnx.channels", name)) is None:
            raise InputError(f"This model cannot be written as ONNX, which lacks its channel {name!r}.")
        logits, familiar = (
            file.spell(texts, scorer) if isinstance(scorer, Speller) else (file.logits(texts, vectors, scorer), None)
        )
        if network.unknown is not None:
            logits = graph(
                "Mul", logits, trust(texts, familiar or count_known(texts, network.unknown), network.sides == 2)
            )
        parts.append(graph("Mul", logits, network.scales[name]))
    logits = graph("Sum", *parts, network.bias)
    if not network.damping:
        return logits
    leads = graph("Sub", graph("ReduceMax", logits, axes=[1]), graph("ReduceMean", logits, axes=[1]))
    return graph("Div", logits, graph("Add", graph("Mul", leads, network.damping), 1.0))
