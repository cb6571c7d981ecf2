"""A model as the files of a Hugging Face folder."""

import copy
from typing import Any

import torch
from safetensors.torch import save
from transformers import PreTrainedModel

from lightning_swem.artifact.folder import AUTO_MAP, CODE_FILES, CONFIG_FILE, WEIGHTS_FILE
from lightning_swem.base.errors import InputError
from lightning_swem.modeling.sentence_files import SENTENCE_FILES
from lightning_swem.text.tokenizer import Tokenizer


def model_files(model: PreTrainedModel, tokenizer: Tokenizer | None) -> dict[str, Any]:
    """The bytes of the weights in float32, the config, the tokenizer and the code, by their names."""
    weights = {
        name: tensor.to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype).contiguous()
        for name, tensor in model.state_dict().items()
    }
    for name, tensor in weights.items():
        if not tensor.isfinite().all():
            raise InputError(f"The model was not saved, because {name} holds NaN or infinity; lower the learning rate.")
    config = copy.deepcopy(model.config)
    config.update({"architectures": [type(model).__name__], "auto_map": AUTO_MAP, "dtype": "float32"})
    return {
        CONFIG_FILE: config.to_json_string().encode(),
        # Arrays over it are writable, like those that the kernels are already compiled for.
        WEIGHTS_FILE: bytearray(save(weights, metadata={"format": "pt"})),
        **({} if tokenizer is None else tokenizer.to_files(pairs=bool(config.pair_features))),
        **{path.name: path.read_bytes() for path in CODE_FILES},
        **SENTENCE_FILES,
    }
