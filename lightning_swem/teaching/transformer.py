"""Running someone else's transformer over many texts. None of its code, and no pickle, is run."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
import transformers

from lightning_swem.artifact.names import is_repo_id
from lightning_swem.base.errors import InputError, first_line, listing
from lightning_swem.base.notices import notice, progress
from lightning_swem.pretrained.vector_models import loading_quietly, model_folder, stamps_of
from lightning_swem.teaching.answers import Answer, AnswerCache, key_of

Question = tuple[str, ...]  # a text, or a pair
_ANSWERS_VERSION = 1
_ROWS_AT_ONCE = 512  # are tokenized, and then cached, together
_TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 16_384}
_USUAL_LENGTH, _MOST_LENGTH = 512, 8192  # tokens
_CHARACTERS_A_TOKEN = 50  # hardly any text has more, so the rest of a huge one need not be tokenized


class Transformer:
    """Gives logits if it is a classifier, or else a vector for each text. Its weights load only if the cache lacks one.

    Attributes:
        seconds: What all its answers have taken, now or when they were cached.
    """

    def __init__(self, source: str | os.PathLike[str]) -> None:
        is_on_hub = is_repo_id(source) or (isinstance(source, str) and _is_bare_name(source))
        if not is_on_hub and not Path(source).is_dir():
            raise InputError(f"There is no teacher at {source}; give a model's folder, or its Hub id as owner/name.")
        self.folder = model_folder(source, "pass --teacher with a model's folder, or its Hub id as owner/name")
        self.name = str(source) if is_on_hub else self.folder.resolve().name
        if not any(self.folder.glob("model*.safetensors")):
            raise InputError(f"{source} has no model.safetensors, so it cannot teach; other weights could run code.")
        with self._loading():
            self.config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            self._pooling, self._length = _pooling_in(self.folder), _json(self.folder / "sentence_bert_config.json")
        self.is_classifier = any(its.endswith("ForSequenceClassification") for its in self.config.architectures or ())
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._dtype = torch.bfloat16 if _has_bfloat16(self.device) else torch.float32
        self._cache = AnswerCache((_ANSWERS_VERSION, stamps_of(self.folder), self._pooling, self.hardware))
        self.seconds, self._cut = 0.0, set[bytes]()

    @property
    def hardware(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "the CPU"

    def __call__(self, questions: Sequence[Question]) -> np.ndarray:
        """(questions, outputs) float32."""
        keys = list(map(key_of, questions))
        answers = dict(self._cache.found(keys))
        missing = {key: question for key, question in zip(keys, questions, strict=True) if key not in answers}
        order = sorted(missing, key=lambda key: -sum(map(len, missing[key])))  # a lack of memory then shows at once
        with progress("Teaching", len(order)) as bar:
            for start in range(0, len(order), _ROWS_AT_ONCE):
                run, fresh = order[start : start + _ROWS_AT_ONCE], {}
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
        """Each with its question's place. They are batched by length, so that little is padding."""
        tokenizer, model, longest = self._loaded
        start, sides = perf_counter(), [[_clean(text, longest) for text in its] for its in zip(*questions, strict=True)]
        encoded = tokenizer(*sides, truncation=True, max_length=longest)
        lengths, tokenizing = np.array(list(map(len, encoded["input_ids"]))), (perf_counter() - start) / len(questions)
        order = np.argsort(-lengths, kind="stable").tolist()
        while order:
            start, size = perf_counter(), max(1, _TOKENS_AT_ONCE[self.device.type] // max(lengths[order[0]], 1))
            places, order = order[:size], order[size:]
            batch = {name: [rows[place] for place in places] for name, rows in encoded.items()}
            numbers = self._outputs(model, tokenizer.pad(batch, return_tensors="pt").to(self.device))
            seconds = tokenizing + (perf_counter() - start) / len(places)
            for place, its in zip(places, numbers, strict=True):
                yield place, Answer(its, seconds, bool(encoded.encodings[place].overflowing))

    @torch.inference_mode()
    def _outputs(self, model: Any, batch: Any) -> np.ndarray:
        if self.is_classifier:
            return model(**batch).logits.float().cpu().numpy()
        states, mask = model(**batch).last_hidden_state.float(), batch["attention_mask"]  # (texts, length, hidden)
        if self._pooling == "mean":
            return ((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)).cpu().numpy()
        places = torch.zeros_like(mask[:, 0]) if self._pooling == "cls" else mask.sum(1) - 1
        return states[torch.arange(len(states)), places].cpu().numpy()

    @cached_property
    def _loaded(self) -> tuple[Any, Any, int]:
        """The tokenizer, the model, and the most tokens that it reads."""
        kind = transformers.AutoModelForSequenceClassification if self.is_classifier else transformers.AutoModel
        safely: dict[str, Any] = {"trust_remote_code": False, "use_safetensors": True, "output_loading_info": True}
        with self._loading():
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            model, loading = kind.from_pretrained(self.folder, dtype=self._dtype, **safely)
            if model.config.is_encoder_decoder and not self.is_classifier:
                model = model.get_encoder()
            unused = () if self.is_classifier else ("pooler.", "decoder.")
            if lacking := sorted(name for name in loading["missing_keys"] if not name.startswith(unused)):
                raise ValueError(f"its weights lack {listing(lacking, 2)}")
            if len(tokenizer) <= len(tokenizer.all_special_ids):
                raise ValueError("it has no tokenizer")
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
        if getattr(model.config, "pad_token_id", None) is None:
            model.config.pad_token_id = tokenizer.pad_token_id
        positions = getattr(self.config, "max_position_embeddings", None) or _USUAL_LENGTH
        positions -= 2 * ("roberta" in self.config.model_type or self.config.model_type == "mpnet")  # they start at 2
        longest = min(self._length.get("max_seq_length") or _MOST_LENGTH, tokenizer.model_max_length, positions)
        return tokenizer, model.to(self.device).eval(), longest

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            with loading_quietly():
                yield
        except Exception as error:  # `tokenizers` and `safetensors` raise the bare class
            cause = "it needs code of its own" if "trust_remote_code" in str(error) else first_line(error)
            raise InputError(f"{self.name} cannot teach: {cause}.") from error


def _is_bare_name(source: str) -> bool:
    """The Hub's oldest models answer without their owner's name."""
    return bool(re.fullmatch(r"\w+(-[\w.]+)+", source)) and not Path(source).exists()


def _json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _pooling_in(folder: Path) -> str:
    """The one that sentence-transformers has noted, in either of its ways."""
    noted = _json(folder / "1_Pooling" / "config.json")
    older = {"cls": "pooling_mode_cls_token", "lasttoken": "pooling_mode_lasttoken"}
    return next((name for name, key in older.items() if noted.get(key) or noted.get("pooling_mode") == name), "mean")


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware, where it is about three times as fast."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    can_tell = hasattr(torch.cpu, "get_capabilities")  # older releases cannot
    return can_tell and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _clean(text: str, tokens: int) -> str:
    return text[: tokens * _CHARACTERS_A_TOKEN].encode(errors="replace").decode()  # half an emoji stops `tokenizers`
