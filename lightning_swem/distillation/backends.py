"""Loading a teacher with the library that it was made for. None of its code, and no pickle, is run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

Question = tuple[str, ...]  # a text, or a pair


class Backend(NamedTuple):
    tokenizer: Any
    model: Any
    predict: Callable[[list[Question]], np.ndarray]  # one batch, as (questions, outputs)


def load_pipeline(folder: Path, device: torch.device, dtype: torch.dtype) -> Backend:
    """It gives logits."""
    options: dict[str, Any] = {"trust_remote_code": False, "model_kwargs": {"use_safetensors": True}}
    classify: Any = transformers.pipeline("text-classification", str(folder), device=device, dtype=dtype, **options)
    config = classify.model.config
    config.id2label = {index: str(index) for index in config.id2label}  # answers come by name, and names may repeat
    config.use_mems_eval = False  # the pipeline cannot split XLNet's memories by row

    def predict(questions: list[Question]) -> np.ndarray:
        inputs = [dict(zip(("text", "text_pair"), question, strict=False)) for question in questions]
        answers = classify(inputs, batch_size=len(inputs), truncation=True, top_k=None, function_to_apply="none")
        in_order = [sorted(answer, key=lambda output: int(output["label"])) for answer in answers]
        return np.array([[output["score"] for output in answer] for answer in in_order])

    return Backend(classify.tokenizer, classify.model, predict)


def load_cross_encoder(folder: Path, device: torch.device, dtype: torch.dtype, *, as_logits: bool) -> Backend:
    """It gives logits, or else what its own activation makes of them."""
    from sentence_transformers import CrossEncoder

    model = _load_modules(CrossEncoder, folder, device, dtype)
    activation = torch.nn.Identity() if as_logits else None

    def predict(pairs: list[Question]) -> np.ndarray:
        scores = model.predict(pairs, batch_size=len(pairs), activation_fn=activation, show_progress_bar=False)
        return scores.reshape(len(pairs), -1)

    return Backend(model.tokenizer, model.transformers_model, predict)


def load_encoder(folder: Path, device: torch.device, dtype: torch.dtype) -> Backend:
    from sentence_transformers import SentenceTransformer

    model = _load_modules(SentenceTransformer, folder, device, dtype)

    def predict(questions: list[Question]) -> np.ndarray:
        return model.encode([text for (text,) in questions], batch_size=len(questions), show_progress_bar=False)

    return Backend(model.tokenizer, model.transformers_model, predict)


def _load_modules(kind: type, folder: Path, device: torch.device, dtype: torch.dtype) -> Any:
    for pickle in folder.glob("[0-9]*_*/pytorch_model.bin"):
        if not pickle.with_name("model.safetensors").exists():
            raise ValueError(f"its {pickle.parent.name} has no model.safetensors, and other weights could run code")
    options = {"dtype": dtype, "use_safetensors": True}
    model = kind(str(folder), device=str(device), trust_remote_code=False, local_files_only=True, model_kwargs=options)
    if set(model.modalities) - {"text", "message"}:  # it would open any text that looks like a path or URL
        raise ValueError("it is not a model of text alone")
    return model
