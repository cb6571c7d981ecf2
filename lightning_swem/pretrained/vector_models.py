"""Word vectors and their tokenizer from a Hugging Face model: a static model's table, or a transformer's, distilled."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from safetensors import safe_open

from lightning_swem.artifact.downloads import fetch
from lightning_swem.artifact.folder import CONFIG_FILE, MODEL_TYPE, WEIGHTS_FILE, is_imported, refuse_imported
from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.notices import notice, progress
from lightning_swem.pretrained.tokenizers import resolve_tokenizer
from lightning_swem.text.tokenizer import DEFINITION_FILE, Tokenizer
from lightning_swem.text.vectors import WordVectors, cached_vectors

_NESTED = "0_StaticEmbedding"  # where sentence-transformers may keep a static model
_TABLES = ("embeddings", "embedding.weight")  # model2vec's name, and sentence-transformers'
_WANTED = [
    *("*.json", "*.txt", "*.model", "*.codes", "*.spm", "*.jinja", WEIGHTS_FILE, "model-*.safetensors"),
    *("[0-9]*_*/*.json", f"[0-9]*_*/{WEIGHTS_FILE}"),  # sentence-transformers' modules, such as 2_Dense
]
_UNWANTED = ["onnx/*", "openvino/*", "coreml/*"]

_DISTILLING_VERSION = 1
_MOST_DIMENSIONS, _TOKENS_AT_ONCE = 256, 512
_DEVIATION = 0.4  # of a number, as in GloVe


def model_vectors(source: str | os.PathLike[str], name: str | None = None) -> WordVectors:
    """From a folder or a Hub id. No code or pickle of the model's is run."""
    folder = model_folder(source, "pass --vectors with a local file or folder")
    if is_imported(folder):
        raise refuse_imported(source, "--vectors")
    folder = folder / _NESTED if (folder / _NESTED / WEIGHTS_FILE).exists() else folder
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"{source} has no {WEIGHTS_FILE}, so it cannot give word vectors.")
    try:
        vectors = _static(folder) or _distilled(folder, name or str(source))
    except InputError:
        raise
    except Exception as error:  # `tokenizers` and `safetensors` raise the bare class
        raise InputError(f"{source} cannot give word vectors: {first_line(error)}.") from error
    if vectors.width > limits.VECTOR_WIDTH or not np.isfinite(vectors.table).all():
        raise InputError(f"The vectors of {source} hold NaN or infinity, or over {limits.VECTOR_WIDTH:,} numbers each.")
    return vectors


def model_folder(source: str | os.PathLike[str], advice: str) -> Path:
    """The folder itself, or a Hub model's configs, tokenizer and safetensors."""
    if Path(source).is_dir():
        return Path(source)
    from huggingface_hub import snapshot_download

    def download(offline: bool) -> str:
        wanted: dict[str, Any] = {"allow_patterns": _WANTED, "ignore_patterns": _UNWANTED}
        return snapshot_download(str(source), local_files_only=offline, **wanted)

    return Path(fetch(str(source), "model", download, advice))


def stamps_of(folder: Path) -> list[tuple[str, int, int]]:
    """What changes when its model does. The Hub's cache links each file to one that is named by its content."""
    files = sorted(path.resolve() for pattern in _WANTED for path in folder.glob(pattern))
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]


@contextmanager
def loading_quietly() -> Iterator[None]:
    """Without the reports of `transformers`, and without drawing random numbers that a cached run would not."""
    import torch
    from transformers.utils import logging

    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error(), logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def _static(folder: Path) -> WordVectors | None:
    if not (folder / WEIGHTS_FILE).exists():
        return None
    with safe_open(folder / WEIGHTS_FILE, "pt") as file:
        names = set(file.keys())
        if (name := next((name for name in _TABLES if name in names), None)) is None:
            return None
        table = file.get_tensor(name).float()
        if "mapping" in names:  # model2vec's tokens may share rows
            table = table[file.get_tensor("mapping").long()]
        if "weights" in names:
            table = table * file.get_tensor("weights").float()[:, None]
    backend = tokenizers.Tokenizer.from_file(str(folder / DEFINITION_FILE))
    if table.dim() != 2 or 0 in table.shape or len(table) < backend.get_vocab_size(with_added_tokens=False):
        raise ValueError(f"its table is {tuple(table.shape)}, for {backend.get_vocab_size():,} tokens")
    tokenizer = Tokenizer.from_hugging_face(backend).without_template()
    words = tokenizer.words[: len(table)]
    return WordVectors(words, table[: len(words)].numpy(), tokenizer)


def _distilled(folder: Path, name: str) -> WordVectors:
    from transformers import AutoConfig

    if json.loads((folder / CONFIG_FILE).read_bytes()).get("model_type") == MODEL_TYPE:
        raise InputError(f"{name} is a lightning-swem model; to start from it, use --from-model (from_pretrained).")
    config, framing = AutoConfig.from_pretrained(folder, trust_remote_code=False), resolve_tokenizer(folder)
    assert framing is not None
    tokenizer, width = framing.without_template(), min(_MOST_DIMENSIONS, config.hidden_size)

    def blocks() -> Iterator[tuple[list[str], np.ndarray]]:
        notice(f"Distilling {name} into word vectors. This is done once, and then cached.")
        yield tokenizer.words, _principal_components(_token_states(folder, framing), width)

    return replace(cached_vectors((_DISTILLING_VERSION, stamps_of(folder)), width, blocks), tokenizer=tokenizer)


def _token_states(folder: Path, tokenizer: Tokenizer) -> np.ndarray:
    """(tokens, hidden): the mean of the last states, for each token as a text of its own. The method is model2vec's."""
    import torch
    from transformers import AutoModel

    with loading_quietly():
        model: Any = AutoModel.from_pretrained(folder, trust_remote_code=False, use_safetensors=True, dtype="float32")
    model = (model.get_encoder() if model.config.is_encoder_decoder else model).eval()
    before, after = (torch.tensor(ids, dtype=torch.long) for ids in tokenizer.template_ids())
    count, states = tokenizer.vocab_size, []
    tokens = torch.arange(count).clamp(max=model.get_input_embeddings().num_embeddings - 1)  # we may have added a pad
    with torch.inference_mode(), progress("Distilling", count) as bar:
        for ids in tokens.split(_TOKENS_AT_ONCE):
            framed = torch.cat([before.expand(len(ids), -1), ids[:, None], after.expand(len(ids), -1)], dim=1)
            states.append(model(input_ids=framed, attention_mask=torch.ones_like(framed)).last_hidden_state.mean(1))
            bar.update(len(ids))
    return torch.cat(states).numpy()


def _principal_components(states: np.ndarray, width: int) -> np.ndarray:
    centred = states - states.mean(0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, : -width - 1 : -1]
    reduced = centred @ axes
    return np.ascontiguousarray(reduced * (_DEVIATION / reduced.std()), np.float32)
