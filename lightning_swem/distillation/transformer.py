"""Running someone else's transformer over many texts, in batches of like length, with its answers cached."""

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

from lightning_swem.artifact.names import is_repo_id
from lightning_swem.core.errors import InputError, first_line, listing
from lightning_swem.core.notices import notice, progress
from lightning_swem.distillation.answers import Answer, AnswerCache, key_of
from lightning_swem.distillation.backends import Backend, Question, load_cross_encoder, load_encoder, load_pipeline
from lightning_swem.pretrained.vector_models import loading_quietly, model_folder, stamps_of
from lightning_swem.tasks import task_of

_ANSWERS_VERSION = 2
_ROWS_AT_ONCE = 512  # are tokenized, and then cached, together
_TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 16_384}
_MOST_TOKENS, _TOKENS_IF_UNSTATED = 8192, 2048  # attention's memory may grow with their square
_CHARACTERS_A_TOKEN = 50  # hardly any text has more, so the rest of a huge one need not be tokenized


class Transformer:
    """Gives logits if it is a classifier, or else a vector for each text. Its weights load only if the cache lacks one.

    Attributes:
        labels: The names of a classifier's outputs; none for an encoder.
        activation: The name of what its library applies to a single output; None for a regression.
        seconds: What all its answers have taken, now or when they were cached.
    """

    def __init__(self, source: str | os.PathLike[str], accelerator: Any = "cpu") -> None:
        is_on_hub = is_repo_id(source) or (isinstance(source, str) and _is_bare_name(source))
        if not is_on_hub and not Path(source).is_dir():
            raise InputError(f"There is no teacher at {source}; give a model's folder, or its Hub id as owner/name.")
        self.folder = model_folder(source, "pass --teacher with a model's folder, or its Hub id as owner/name")
        self.name = str(source) if is_on_hub else self.folder.resolve().name
        if not any(self.folder.glob("model*.safetensors")):
            raise InputError(f"{source} has no model.safetensors, so it cannot teach; other weights could run code.")
        with self._library_call():
            self.config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            activation = _cross_encoder_activation(self.folder, self.config)
        self._is_cross_encoder = activation is not None
        self._suits_pipeline = any(name.endswith("SequenceClassification") for name in self.config.architectures or ())
        self.activation = activation or ("Sigmoid" if task_of(self.config.problem_type).has_classes else None)
        self.labels = ["LABEL_0"] if self._is_cross_encoder else []
        if self._suits_pipeline:
            self.labels = [str(self.config.id2label[index]) for index in range(self.config.num_labels)]
        self.device = torch.device("cuda" if accelerator == "cuda" and torch.cuda.is_available() else "cpu")
        self._backend: Backend | None = None
        self._cache = AnswerCache((_ANSWERS_VERSION, stamps_of(self.folder), self.hardware))
        self.seconds, self._cut = 0.0, set[bytes]()

    @property
    def hardware(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "the CPU"

    @property
    def gives_logits(self) -> bool:
        return len(self.labels) > 1 or self.activation in ("Sigmoid", "Identity")

    def __call__(self, questions: Sequence[Question]) -> np.ndarray:
        """(questions, outputs) float32."""
        keys = list(map(key_of, questions))
        answers = dict(self._cache.found(keys))
        missing = {key: question for key, question in zip(keys, questions, strict=True) if key not in answers}
        order = sorted(missing, key=lambda key: -sum(map(len, missing[key])))  # a lack of memory then shows at once
        with progress("Teaching", len(order)) as bar:
            for start in range(0, len(order), _ROWS_AT_ONCE):
                run, fresh = order[start : start + _ROWS_AT_ONCE], {}
                with self._library_call():
                    for place, answer in self._answers([missing[key] for key in run]):
                        fresh[run[place]] = answer
                        bar.update()
                self._cache.store(fresh)
                answers |= fresh
        if cut := {key for key, answer in answers.items() if answer.is_cut} - self._cut:
            notice(f"{self.name} has a limit on length, so {len(cut):,} of {len(answers):,} texts were cut for it.")
        self._cut |= cut
        self.seconds += sum(answers[key].seconds for key in keys)
        if not np.isfinite(numbers := np.stack([answers[key].numbers for key in keys])).all():
            raise InputError(f"{self.name} cannot teach: it gives NaN or infinity.")
        return numbers

    def _answers(self, questions: list[Question]) -> Iterator[tuple[int, Answer]]:
        """Each with its question's place. The libraries batch by rows, which is slower than by tokens."""
        self._backend = backend = self._backend or self._load(is_paired=len(questions[0]) == 2)
        tokenizer, start = backend.tokenizer, perf_counter()
        limit = tokenizer.model_max_length
        questions = [tuple(_clean(text, tokenizer) for text in question) for question in questions]
        encoded = tokenizer(*map(list, zip(*questions, strict=True)), truncation=True, max_length=limit + 1)
        lengths = list(map(len, encoded["input_ids"]))
        tokenizing = (perf_counter() - start) / len(questions)
        # Other padding would move the tokens' positions, or be read as text.
        may_pad = tokenizer.padding_side == "right" and "attention_mask" in encoded
        for places in _batches(lengths, _TOKENS_AT_ONCE[self.device.type], may_pad):
            start = perf_counter()
            outputs = _predict(backend, [questions[place] for place in places]).astype(np.float32)
            seconds = tokenizing + (perf_counter() - start) / len(places)
            for place, numbers in zip(places, outputs, strict=True):
                yield place, Answer(numbers, seconds, lengths[place] > limit)

    def _load(self, is_paired: bool) -> Backend:
        dtype = torch.bfloat16 if _has_bfloat16(self.device) else torch.float32
        if self._is_cross_encoder and is_paired:
            backend = load_cross_encoder(self.folder, self.device, dtype, as_logits=self.gives_logits)
        elif self._suits_pipeline:
            backend = load_pipeline(self.folder, self.device, dtype)
        elif self._is_cross_encoder:
            raise ValueError("it reads only pairs of texts")
        else:
            backend = load_encoder(self.folder, self.device, dtype)
        tokenizer, model = backend.tokenizer, backend.model
        if missing := _missing_weights(model, unused=() if self.labels else ("pooler.",)):
            raise ValueError(f"its weights lack {listing(missing, 2)}")
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no tokenizer")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        if getattr(model.config, "pad_token_id", None) is None:
            model.config.pad_token_id = tokenizer.pad_token_id
        tokenizer.model_max_length = _length_limit(tokenizer, model)
        return backend

    @contextmanager
    def _library_call(self) -> Iterator[None]:
        try:
            with loading_quietly():
                yield
        except Exception as error:  # `tokenizers` and `safetensors` raise the bare class
            cause = "it needs code of its own" if "trust_remote_code" in str(error) else first_line(error)
            raise InputError(f"{self.name} cannot teach: {cause}.") from error


def _is_bare_name(source: str) -> bool:
    """The Hub's oldest models answer without their owner's name."""
    return bool(re.fullmatch(r"\w+(-[\w.]+)+", source)) and not Path(source).exists()


def _cross_encoder_activation(folder: Path, config: Any) -> str | None:
    """Its class's name, if sentence-transformers has saved one. Its releases have used three places."""
    path = folder / "config_sentence_transformers.json"
    saved = json.loads(path.read_bytes()) if path.exists() else {}
    name = (
        saved.get("activation_fn")
        or getattr(config, "sentence_transformers", {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
    )
    return name and name.rpartition(".")[2]


def _missing_weights(model: torch.nn.Module, unused: tuple[str, ...]) -> list[str]:
    """Both libraries draw them at random, and only log it. A release that marks no weight as loaded reports none."""
    is_loaded = {name: hasattr(weight, "_is_hf_initialized") for name, weight in model.named_parameters()}
    missing = sorted(name for name in is_loaded if not is_loaded[name] and not name.startswith(unused))
    return missing if any(is_loaded.values()) else []


def _length_limit(tokenizer: Any, model: Any) -> int:
    """In tokens. A tokenizer often states none, and XLNet's config states -1."""
    positions = getattr(model.config, "max_position_embeddings", None) or -1
    for name, module in model.named_modules():
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
            positions = len(module.weight) - module.padding_idx - 1  # RoBERTa and its kin start after that row
    stated = [limit for limit in (tokenizer.model_max_length, positions) if 0 < limit < LARGE_INTEGER]
    return int(min(*stated, _MOST_TOKENS)) if stated else _TOKENS_IF_UNSTATED


def _batches(lengths: list[int], most_tokens: int, may_pad: bool) -> Iterator[list[int]]:
    """Indices, the longest first."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while order:
        longest = lengths[order[0]]
        size = max(1, most_tokens // max(longest, 1))
        batch = [index for index in order[:size] if may_pad or lengths[index] == longest]
        yield batch
        order = order[len(batch) :]


def _predict(backend: Backend, questions: list[Question]) -> np.ndarray:
    try:
        return backend.predict(questions)
    except Exception:  # some fail only in batches, as BART does if one text holds a literal "</s>"
        return np.concatenate([backend.predict([question]) for question in questions])


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware, where it is about three times as fast."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    can_tell = hasattr(torch.cpu, "get_capabilities")  # older releases cannot
    return can_tell and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _clean(text: str, tokenizer: Any) -> str:
    most = tokenizer.model_max_length * _CHARACTERS_A_TOKEN
    kept = text[-most:] if tokenizer.truncation_side == "left" else text[:most]
    return kept.encode(errors="replace").decode()  # half an emoji stops `tokenizers`
