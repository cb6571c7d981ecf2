"""Writes `artifact/weights.py`'s `dequantise` as ONNX nodes, so that a compressed model's graph is small too.

Their inputs are all constants, so a runtime computes them once, when it loads the graph.
"""

import numpy as np

from lightning_swem.artifact.folder import WEIGHTS_FILE
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.weights import arrays_in, table_names
from lightning_swem.inference.network import Network
from lightning_swem.modeling.model_config import CENTRES
from lightning_swem.onnx.graph import Graph, node


def keep_compressed(graph: Graph, artifact: Artifact, network: Network) -> None:
    """Have the graph compute those of the network's arrays that the saved model holds in fewer bytes."""
    config = artifact.config
    arrays = arrays_in(artifact.files[WEIGHTS_FILE])
    parts: dict = {"words": network.encoder, **network.channels}
    for key, (_, width, _, groups) in (config.compression or {}).items():
        kept, codes, centres = (arrays[f"{table_names(config)[key]}.{name}"] for name in ("kept", "codes", "centres"))
        bits = (graph.value(kept).column() // 2 ** np.arange(8) % 2).flat()  # for each row, and a few more
        places = graph.value(codes) + np.arange(groups) * CENTRES  # (kept rows, groups)
        decoded = node("Flatten", node("Gather", centres.reshape(groups * CENTRES, -1), places))[:, :width]
        # A row that is not kept reads the zeros that are put first.
        graph.define(parts[key].table, node("Gather", decoded.pad([1, 0, 0, 0]), bits.cumsum(0) * bits))
    if config.standardised and config.labels:  # the product would not fit half precision
        weight = graph.value(arrays["head.hidden.weight" if config.head_width else "head.output.weight"])
        graph.define(parts["head"].layers[0][0], weight * arrays["head.scale"])
