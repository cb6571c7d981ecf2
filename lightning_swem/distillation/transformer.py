"""Runs a pretrained transformer over many texts, in batches of similar length, and caches its outputs.

The library that the model was made for loads and runs it. None of the model's own code, and no pickle, is executed.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
import transformers
from transformers.tokenization_utils_base import LARGE_INTEGER

from lightning_swem.artifact.hub import is_repo_id
from lightning_swem.core.errors import InputError, first_line, listing
from lightning_swem.core.notices import notice, progress
from lightning_swem.distillation.cache import Output, OutputCache, cache_key
from lightning_swem.pretrained.models import file_stamps, loading_quietly, model_folder
from lightning_swem.tasks import task_of

Input = tuple[str, ...]  # one text, or a pair

_CACHE_VERSION = 2
_CHUNK_ROWS = 512  # are tokenized, and then cached, together
_BATCH_TOKENS = {"cpu": 1024, "cuda": 16_384}
_MAX_TOKENS = 8192  # attention's memory may grow with their square
_DEFAULT_MAX_TOKENS = 2048  # for a model that states no limit
_CHARACTERS_PER_TOKEN = 50  # hardly any text has more, so the rest of a huge one need not be tokenized


class Transformer:
    """A classifier, which gives logits, or an encoder, which gives vectors. Its weights load only on a cache miss.

    Attributes:
        labels: The names of a classifier's outputs. An encoder has none.
        activation: The name of the function that its library applies to a single output, or None for a regression.
        hardware: The name of the device that runs it.
        seconds: The time that all its outputs so far have taken, now or when they were cached.
    """

    def __init__(self, source: str | os.PathLike[str], accelerator: object = "cpu") -> None:
        is_on_hub = is_repo_id(source) or _is_ownerless_id(source)
        if not is_on_hub and not Path(source).is_dir():
            raise InputError(f"There is no teacher at {source}; give a model's folder, or its Hub id as owner/name.")
        self.folder = model_folder(source, "pass --teacher with a model's folder, or its Hub id as owner/name")
        self.name = str(source) if is_on_hub else self.folder.resolve().name
        if not any(self.folder.glob("model*.safetensors")):
            raise InputError(f"{source} has no model.safetensors, so it cannot teach; other weights could run code.")
        with self._library_call():
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            activation = _cross_encoder_activation(self.folder, config)
        self.config = config
        self._is_cross_encoder = bool(activation)
        self._suits_pipeline = any(name.endswith("SequenceClassification") for name in config.architectures or ())
        self.activation = activation or ("Sigmoid" if task_of(config.problem_type).has_classes else None)
        self.labels = ["LABEL_0"] if self._is_cross_encoder else []
        if self._suits_pipeline:
            self.labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        self.gives_logits = len(self.labels) > 1 or self.activation in ("Sigmoid", "Identity")

        self._device = "cuda" if accelerator == "cuda" and torch.cuda.is_available() else "cpu"
        self.hardware = torch.cuda.get_device_name() if self._device == "cuda" else "the CPU"
        self.seconds = 0.0
        self._cache = OutputCache((_CACHE_VERSION, file_stamps(self.folder), self.hardware))
        self._truncated: set[bytes] = set()  # the inputs that a notice has counted
        self._runner: Any = None  # a pipeline, a CrossEncoder or a SentenceTransformer

    def __call__(self, inputs: Sequence[Input]) -> np.ndarray:
        """Return (inputs, outputs) float32."""
        keys = list(map(cache_key, inputs))
        outputs = self._cache.load(keys)
        missing = {key: texts for key, texts in zip(keys, inputs, strict=True) if key not in outputs}
        order = sorted(missing, key=lambda key: -sum(map(len, missing[key])))  # a lack of memory then shows at once
        with progress("Running the teacher", len(order)) as bar:
            for start in range(0, len(order), _CHUNK_ROWS):
                chunk = order[start : start + _CHUNK_ROWS]
                with self._library_call():
                    for index, output in self._compute([missing[key] for key in chunk]):
                        outputs[chunk[index]] = output
                        bar.update()
                self._cache.store({key: outputs[key] for key in chunk})
        truncated = {key for key in outputs if outputs[key].is_truncated} - self._truncated
        if truncated:
            notice(
                f"{self.name} has a limit on length, so {len(truncated):,} of {len(outputs):,} texts were truncated."
            )
        self._truncated |= truncated
        self.seconds += sum(outputs[key].seconds for key in keys)
        values = np.stack([outputs[key].values for key in keys])
        if not np.isfinite(values).all():
            raise InputError(f"{self.name} cannot teach: it gives NaN or infinity.")
        return values

    def _compute(self, inputs: list[Input]) -> Iterator[tuple[int, Output]]:
        """Yield each input's index and output. Batches are sized in tokens, which is faster than sizing in rows."""
        if self._runner is None:
            self._load(is_paired=len(inputs[0]) == 2)
        tokenizer = self._runner.tokenizer
        limit = tokenizer.model_max_length
        start = perf_counter()
        characters = limit * _CHARACTERS_PER_TOKEN
        kept = slice(-characters, None) if tokenizer.truncation_side == "left" else slice(characters)
        # A lone surrogate, such as half an emoji, would stop `tokenizers`.
        inputs = [tuple(text[kept].encode(errors="replace").decode() for text in texts) for texts in inputs]
        encoded = tokenizer(*map(list, zip(*inputs, strict=True)), truncation=True, max_length=limit + 1)
        lengths = list(map(len, encoded["input_ids"]))
        tokenizing_seconds = (perf_counter() - start) / len(inputs)
        # Other padding would move the tokens' positions, or be read as text.
        may_pad = tokenizer.padding_side == "right" and "attention_mask" in encoded
        for indices in _batches(lengths, _BATCH_TOKENS[self._device], may_pad):
            start = perf_counter()
            batch = [inputs[index] for index in indices]
            try:
                outputs = self._predict(batch)
            except Exception:  # some models fail only in batches, as BART does if one text holds a literal "</s>"
                outputs = np.concatenate([self._predict([texts]) for texts in batch])
            seconds = tokenizing_seconds + (perf_counter() - start) / len(batch)
            for index, values in zip(indices, outputs.astype(np.float32), strict=True):
                yield index, Output(values, seconds, lengths[index] > limit)

    def _predict(self, batch: list[Input]) -> np.ndarray:
        """Run one batch through the library, and return (inputs, outputs)."""
        runner = self._runner
        size = len(batch)
        if isinstance(runner, transformers.Pipeline):
            named = [dict(zip(("text", "text_pair"), texts, strict=False)) for texts in batch]
            results = runner(named, batch_size=size, truncation=True, top_k=None, function_to_apply="none")
            in_order = [sorted(result, key=lambda output: int(output["label"])) for result in results]
            return np.array([[output["score"] for output in result] for result in in_order])
        if self._is_cross_encoder:
            activation = torch.nn.Identity() if self.gives_logits else None  # None applies the saved one
            scores = runner.predict(batch, batch_size=size, activation_fn=activation, show_progress_bar=False)
            return scores.reshape(size, -1)
        return runner.encode([text for (text,) in batch], batch_size=size, show_progress_bar=False)

    def _load(self, is_paired: bool) -> None:
        """Load the weights and the tokenizer, or raise ValueError with the reason why the model cannot teach."""
        dtype = torch.bfloat16 if _has_bfloat16(self._device) else torch.float32
        options: dict = {
            "device": self._device,
            "trust_remote_code": False,
            "model_kwargs": {"dtype": dtype, "use_safetensors": True},
        }
        runner: Any
        if self._suits_pipeline and not (self._is_cross_encoder and is_paired):
            runner = transformers.pipeline("text-classification", str(self.folder), **options)
            model = runner.model
            # The pipeline gives its outputs by name, and names may repeat.
            model.config.id2label = {index: str(index) for index in model.config.id2label}
            model.config.use_mems_eval = False  # the pipeline cannot split XLNet's memories by row
        elif self._is_cross_encoder and not is_paired:
            raise ValueError("it reads only pairs of texts")
        else:
            from sentence_transformers import CrossEncoder, SentenceTransformer

            for pickle in self.folder.glob("[0-9]*_*/pytorch_model.bin"):
                if not pickle.with_name("model.safetensors").exists():
                    raise ValueError(f"its {pickle.parent.name} has no model.safetensors, and a pickle could run code")
            kind = CrossEncoder if self._is_cross_encoder else SentenceTransformer
            runner = kind(str(self.folder), local_files_only=True, **options)
            model = runner.transformers_model
            if set(runner.modalities) - {"text", "message"}:  # it would open any text that looks like a path or URL
                raise ValueError("it is not a model of text alone")

        _require_weights(model, optional=() if self.labels else ("pooler.",))
        tokenizer = runner.tokenizer
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no tokenizer")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        if getattr(model.config, "pad_token_id", None) is None:
            model.config.pad_token_id = tokenizer.pad_token_id
        tokenizer.model_max_length = _max_tokens(model, tokenizer.model_max_length)
        self._runner = runner

    @contextmanager
    def _library_call(self) -> Iterator[None]:
        """Silence the libraries, and turn whatever they raise into a sentence."""
        try:
            with loading_quietly():
                yield
        except Exception as error:  # `tokenizers` and `safetensors` raise the bare class
            cause = "it needs code of its own" if "trust_remote_code" in str(error) else first_line(error)
            raise InputError(f"{self.name} cannot teach: {cause}.") from error


def _is_ownerless_id(source: object) -> bool:
    """Tell whether this is an id such as bert-base-uncased. The Hub's oldest models need no owner's name."""
    return isinstance(source, str) and bool(re.fullmatch(r"\w+(-[\w.]+)+", source)) and not Path(source).exists()


def _cross_encoder_activation(folder: Path, config: object) -> str | None:
    """Return the activation's class name, if sentence-transformers has saved one. Its releases use three places."""
    path = folder / "config_sentence_transformers.json"
    saved = json.loads(path.read_bytes()) if path.exists() else {}
    name = (
        saved.get("activation_fn")
        or getattr(config, "sentence_transformers", {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
    )
    return name and name.rpartition(".")[2]


def _require_weights(model: torch.nn.Module, optional: tuple[str, ...]) -> None:
    """Raise if the files lack a weight. Both libraries would initialise it at random, and only log that."""
    weights = dict(model.named_parameters())
    loaded = {name for name in weights if hasattr(weights[name], "_is_hf_initialized")}
    missing = sorted(name for name in weights.keys() - loaded if not name.startswith(optional))
    if missing and loaded:  # some releases of `transformers` mark no weight as loaded
        raise ValueError(f"its weights lack {listing(missing, 2)}")


def _max_tokens(model: Any, tokenizer_limit: int) -> int:
    """Return the most tokens that the model reads. A tokenizer often states no limit, and XLNet's config states -1."""
    positions = getattr(model.config, "max_position_embeddings", None) or -1
    for name, module in model.named_modules():
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
            positions = len(module.weight) - module.padding_idx - 1  # RoBERTa and its kin start after that row
    limits = [limit for limit in (tokenizer_limit, positions) if 0 < limit < LARGE_INTEGER]
    return int(min(*limits, _MAX_TOKENS)) if limits else _DEFAULT_MAX_TOKENS


def _batches(lengths: list[int], max_tokens: int, may_pad: bool) -> Iterator[list[int]]:
    """Yield lists of indices, the longest texts first. Without padding, the texts of a batch have one length."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while order:
        longest = lengths[order[0]]
        size = max(1, max_tokens // max(longest, 1))
        batch = [index for index in order[:size] if may_pad or lengths[index] == longest]
        yield batch
        del order[: len(batch)]


def _has_bfloat16(device: str) -> bool:
    """Tell whether the device has it in hardware, where it is about three times as fast as float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
