"""Writing a model as a Hugging Face folder, and uploading it."""

import copy
import json
import shutil
import tempfile
from pathlib import Path

import torch
from huggingface_hub import HfApi
from safetensors.torch import save_file
from transformers import PreTrainedModel

from lightning_swem.errors import InputError
from lightning_swem.hub.card import model_card
from lightning_swem.hub.folder import CARD_FILE, CODE_FILES, CONFIG_FILE, METRICS_FILE, WEIGHTS_FILE, staged
from lightning_swem.hub.report import RunReport
from lightning_swem.text.tokenizer import Tokenizer

# All of them, whichever class is saved: `save_pretrained` would list that one alone, and `AutoModel` would then fail.
_AUTO_MAP = {
    "AutoConfig": "configuration_swem.SWEMConfig",
    "AutoModel": "modeling_swem.SWEMModel",
    "AutoModelForSequenceClassification": "modeling_swem.SWEMForSequenceClassification",
}


def export(model: PreTrainedModel, tokenizer: Tokenizer | None, folder: Path, report: RunReport | None = None) -> None:
    """Save the weights in float32, with the config, tokenizer, code, card and any metrics."""
    weights = {
        name: tensor.to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype).contiguous()
        for name, tensor in model.state_dict().items()
    }
    for name, tensor in weights.items():
        if not tensor.isfinite().all():
            raise InputError(f"The model was not saved, because {name} holds NaN or infinity; lower the learning rate.")
    config = copy.deepcopy(model.config)
    config.update({"architectures": [type(model).__name__], "auto_map": _AUTO_MAP, "dtype": "float32"})

    with staged(folder) as stage:
        config.to_json_file(stage / CONFIG_FILE)
        save_file(weights, stage / WEIGHTS_FILE, metadata={"format": "pt"})
        shutil.copymode(stage / CONFIG_FILE, stage / WEIGHTS_FILE)  # safetensors makes its file private
        for path in CODE_FILES:
            shutil.copyfile(path, stage / path.name)
        if tokenizer is not None:
            tokenizer.save(stage, pairs=bool(config.pair_features))
        if report is not None:
            (stage / METRICS_FILE).write_text(json.dumps(report.metrics, indent=2) + "\n")
        parameters = sum(parameter.numel() for parameter in model.parameters())
        card = model_card(config.to_dict(), parameters, report)
        (stage / CARD_FILE).write_text(card, encoding="utf-8", errors="replace")  # a label may hold half an emoji


def push(
    model: PreTrainedModel, tokenizer: Tokenizer | None, repo_id: str, private: bool | None, token: str | None
) -> str:
    """Upload what `export` writes, creating the repository if need be. Returns the commit's URL."""
    api = HfApi(token=token)
    with tempfile.TemporaryDirectory() as folder:
        export(model, tokenizer, Path(folder))
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        return api.upload_folder(repo_id=repo_id, folder_path=folder, commit_message="Upload model").commit_url
