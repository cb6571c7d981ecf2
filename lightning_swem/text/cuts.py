"""Where a subword tokenizer lets a text be cut without any change to its ids."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import tokenizers

from lightning_swem.kernels.pieces import ALONE, SOFT, SOLID

_WORD_START = "▁"
# These see one character at a time, with its marks.
_LOCAL_NORMALIZERS = ("BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "Precompiled", "StripAccents")
_SPACE_PATTERNS = (" {2,}", r"\s+")
_DROPS_SPACES = ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")
_ONLY_SPLITS = (*_DROPS_SPACES, "Digits", "Punctuation", "Metaspace", "ByteLevel")


def _steps(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if stage is None:
        return []
    stage = {"type": None, **stage}  # `tokenizers` tells an untagged one by its other keys
    return [step for inner in stage[key] for step in _steps(inner, key)] if stage["type"] == "Sequence" else [stage]


def _is_local(step: dict[str, Any]) -> bool:
    if step["type"] != "Replace":
        return step["type"] in (*_LOCAL_NORMALIZERS, "Strip", "Prepend")
    is_one_character = len(step["pattern"].get("String", "")) == 1
    return is_one_character or step["pattern"].get("Regex") in _SPACE_PATTERNS


def can_be_cut(definition: dict[str, Any]) -> bool:
    """Whether, under this `tokenizer.json`, a space between two solid characters parts what is on its two sides."""
    model, splits = definition["model"], _steps(definition.get("pre_tokenizer"), "pretokenizers")
    if model.get("dropout") or any(" " in token["content"] for token in definition.get("added_tokens", [])):
        return False
    if not all(map(_is_local, _steps(definition.get("normalizer"), "normalizers"))):
        return False
    if any(step["type"] not in _ONLY_SPLITS for step in splits):
        return False
    if splits and splits[0].get("split", True) and splits[0].get("use_regex", True):
        return splits[0]["type"] not in ("Digits", "Punctuation")
    # A whole text is one word to the model, as in Llama's. No merge may then reach over the start of a word.
    is_plain = model.get("type") == "BPE" and not model.get("end_of_word_suffix") and not model.get("ignore_merges")
    return is_plain and _WORD_START in model["vocab"] and not any(map(re.compile("[^▁]▁").search, model["vocab"]))


class CharacterKinds:
    """Each character's kind (see `kernels/pieces.py`), asked of the tokenizer when the character is first met."""

    def __init__(self, backend: tokenizers.Tokenizer, definition: dict[str, Any]) -> None:
        self._backend, self.kinds = backend, np.zeros(0x110000, np.uint8)
        stages = [(definition.get(stage) or {}).get("type") for stage in ("normalizer", "pre_tokenizer")]
        self._is_bert = stages == ["BertNormalizer", "BertPreTokenizer"]
        self._in_added_tokens = {part for token in definition.get("added_tokens", []) for part in token["content"]}
        self.learn(range(0x80))

    def learn(self, code_points: Iterable[int]) -> None:
        for point in code_points:
            self.kinds[point] = self._kind(chr(point))

    def normalised(self, text: str) -> str:
        normalizer = self._backend.normalizer
        return text if normalizer is None else normalizer.normalize_str(text)

    def _kind(self, character: str) -> int:
        text, start = self.normalised(f"a{character}a"), len(self.normalised("a"))
        inner = text[start:-1]
        if self._is_bert and len(self._backend.pre_tokenizer.pre_tokenize_str(text)) == 3:
            return SOLID if self._in_added_tokens & {character, *inner} else ALONE
        return SOLID if inner and not re.search(rf"[\s{_WORD_START}]", inner) else SOFT
