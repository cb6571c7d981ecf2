"""Takes tokenizers and word vectors from Hugging Face models: a static model's table, or a distilled transformer."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import tokenizers
from safetensors import safe_open

from lightning_swem.artifact.folder import CONFIG_FILE, MODEL_TYPE, WEIGHTS_FILE, is_imported, refuse_imported
from lightning_swem.artifact.hub import fetch, is_repo_id
from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.notices import notice, progress
from lightning_swem.text.tokenizer import DEFINITION_FILE, Tokenizer
from lightning_swem.text.vectors import Block, WordVectors, cached_vectors

_STATIC_FOLDER = "0_StaticEmbedding"  # where sentence-transformers may keep a static model
_TABLE_NAMES = ("embeddings", "embedding.weight")  # in model2vec, and in sentence-transformers
_MODEL_FILES = [
    "*.json",
    "*.txt",
    "*.model",
    "*.codes",
    "*.spm",
    "*.jinja",
    WEIGHTS_FILE,
    "model-*.safetensors",
    "[0-9]*_*/*.json",  # sentence-transformers' modules, such as 2_Dense
    f"[0-9]*_*/{WEIGHTS_FILE}",
]
_EXPORTS = ["onnx/*", "openvino/*", "coreml/*"]

_DISTILLATION_VERSION = 1  # part of the cache key
_MAX_DIMENSIONS = 256
_BATCH_SIZE = 512
_STANDARD_DEVIATION = 0.4  # of a distilled vector's components, as in GloVe


def resolve_tokenizer(source: object) -> Tokenizer | None:
    """Load a Hugging Face tokenizer that is given as an object, a path or a Hub id."""
    if source is None or isinstance(source, Tokenizer):
        return source
    if isinstance(source, str | os.PathLike):
        source = _load_tokenizer(source)
    return Tokenizer.from_hugging_face(source)


def _load_tokenizer(source: str | os.PathLike) -> object:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    def load(offline: bool) -> object:
        if Path(source).is_file():
            return PreTrainedTokenizerFast(tokenizer_file=str(source))
        return AutoTokenizer.from_pretrained(source, local_files_only=offline, trust_remote_code=False)

    if is_repo_id(source):
        return fetch(str(source), "model", load, "pass --tokenizer with a local folder")
    if not Path(source).exists():
        raise InputError(f"There is no tokenizer at {source}; a Hub id has the form owner/name.")
    try:
        return load(offline=True)
    except Exception as error:  # `tokenizers` raises the bare class
        raise InputError(f"{source} does not hold a Hugging Face tokenizer: {first_line(error)}.") from error


def model_vectors(source: str | os.PathLike, name: str | None = None) -> WordVectors:
    """Return the word vectors of the model in a folder or on the Hub. None of its code or pickles is run."""
    folder = model_folder(source, "pass --vectors with a local file or folder")
    if is_imported(folder):
        raise refuse_imported(source, "--vectors")
    if (folder / _STATIC_FOLDER / WEIGHTS_FILE).exists():
        folder /= _STATIC_FOLDER
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"{source} has no {WEIGHTS_FILE}, so it cannot give word vectors.")
    try:
        vectors = _read_static_model(folder) or _distil(folder, name or str(source))
    except InputError:
        raise
    except Exception as error:  # `tokenizers` and `safetensors` raise the bare class
        raise InputError(f"{source} cannot give word vectors: {first_line(error)}.") from error
    if vectors.width > limits.VECTOR_WIDTH or not np.isfinite(vectors.table).all():
        raise InputError(f"The vectors of {source} hold NaN or infinity, or over {limits.VECTOR_WIDTH:,} dimensions.")
    return vectors


def model_folder(source: str | os.PathLike, advice: str) -> Path:
    """Return a local folder as it is, or download a Hub model's configs, tokenizer and safetensors."""
    if Path(source).is_dir():
        return Path(source)
    from huggingface_hub import snapshot_download

    def download(offline: bool) -> str:
        return snapshot_download(
            str(source), local_files_only=offline, allow_patterns=_MODEL_FILES, ignore_patterns=_EXPORTS
        )

    return Path(fetch(str(source), "model", download, advice))


def file_stamps(folder: Path) -> list[tuple[str, int, int]]:
    """Return a cache key that changes with the model. The Hub's cache links each file to one named by its content."""
    files = sorted(path.resolve() for pattern in _MODEL_FILES for path in folder.glob(pattern))
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]


@contextmanager
def loading_quietly() -> Iterator[None]:
    """Silence `transformers`, and restore torch's random state, so that a cached run draws the same numbers."""
    import torch
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    has_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def _read_static_model(folder: Path) -> WordVectors | None:
    """Return the table of a model2vec or sentence-transformers static model, or None for any other model."""
    if not (folder / WEIGHTS_FILE).exists():
        return None
    with safe_open(folder / WEIGHTS_FILE, "pt") as file:
        names = file.keys()
        tables = [name for name in _TABLE_NAMES if name in names]
        if not tables:
            return None
        table = file.get_tensor(tables[0]).float()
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


def _distil(folder: Path, name: str) -> WordVectors:
    """Embed each token as a text of its own, and reduce the result by PCA. The method is model2vec's."""
    from transformers import AutoConfig

    if json.loads((folder / CONFIG_FILE).read_bytes()).get("model_type") == MODEL_TYPE:
        raise InputError(f"{name} is a lightning-swem model; to start from it, use --from-model (from_pretrained).")
    width = min(_MAX_DIMENSIONS, AutoConfig.from_pretrained(folder, trust_remote_code=False).hidden_size)
    tokenizer = Tokenizer.from_hugging_face(_load_tokenizer(folder))

    def blocks() -> Iterator[Block]:
        notice(f"Distilling {name} into word vectors. This is done once, and then cached.")
        states = _embed_tokens(folder, tokenizer)
        states -= states.mean(0)
        axes = np.linalg.eigh(states.T @ states).eigenvectors[:, : -width - 1 : -1]
        vectors = states @ axes
        yield tokenizer.words, np.ascontiguousarray(vectors * (_STANDARD_DEVIATION / vectors.std()), np.float32)

    vectors = cached_vectors((_DISTILLATION_VERSION, file_stamps(folder)), width, blocks)
    return replace(vectors, tokenizer=tokenizer.without_template())


def _embed_tokens(folder: Path, tokenizer: Tokenizer) -> np.ndarray:
    """Return (tokens, hidden size): the mean of the last hidden states of each token between the special ones."""
    import torch
    from transformers import AutoModel

    with loading_quietly():
        model = AutoModel.from_pretrained(folder, trust_remote_code=False, use_safetensors=True, dtype="float32")
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    last_id = model.get_input_embeddings().num_embeddings - 1  # we may have added a padding token after it
    before, after = tokenizer.template_ids()
    inputs = torch.tensor([[*before, min(token, last_id), *after] for token in range(tokenizer.vocab_size)])
    states = []
    with torch.inference_mode(), progress("Distilling", len(inputs)) as bar:
        for batch in inputs.split(_BATCH_SIZE):
            states.append(model(input_ids=batch, attention_mask=torch.ones_like(batch)).last_hidden_state.mean(1))
            bar.update(len(batch))
    return torch.cat(states).numpy()
