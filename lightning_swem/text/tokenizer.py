"""The one tokenizer of training and serving: a `tokenizer.json`, which kernels run where its rules allow."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import tokenizers

from lightning_swem.core.errors import InputError, first_line
from lightning_swem.kernels.runtime import map_threads
from lightning_swem.kernels.words import whole_words
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.rules import (
    BYTE_FALLBACK_MODEL,
    BYTE_TOKENS,
    DEFAULT_RULES,
    PAD,
    JsonObject,
    Rules,
    word_model,
)
from lightning_swem.text.scanner import Scanner, check_memory
from lightning_swem.text.strings import as_texts, chunks
from lightning_swem.text.subwords import SubwordScanner, encode_with_backend, subword_scanner, template_ids

DEFINITION_FILE = "tokenizer.json"
OPTIONS_FILE = "tokenizer_config.json"
# `transformers` saves the truncation and padding of its last call, and ignores them when it loads.
_WHOLE_TEXTS = {"truncation": None, "padding": None}
# `transformers` writes this template in place of no post-processor, when it saves a tokenizer again.
_EMPTY_TEMPLATE = [{"Sequence": {"id": "A", "type_id": 0}}]

# For each token of a text: its id, the number of the word that it is part of, and its span of characters.
Tokens = tuple[Sequence[int], Sequence[int | None], Sequence[tuple[int, int]]]


@dataclass(eq=False, repr=False)
class Tokenizer:
    """Turns texts into the ids that `AutoTokenizer` gives for the same two files.

    Args:
        definition: The content of `tokenizer.json`.
        pad_token: The token that `AutoTokenizer` pads with.
        split_special_tokens: Whether a special token that is written in a text is read as ordinary text.
    """

    definition: JsonObject
    pad_token: str
    split_special_tokens: bool

    @classmethod
    def from_words(cls, words: Iterable[str], rules: Rules = DEFAULT_RULES) -> Self:
        """Make the default tokenizer over these distinct words."""
        return cls(rules.definition(words), PAD, split_special_tokens=True)

    @classmethod
    def from_hugging_face(cls, source: object) -> Self:
        """Copy a `tokenizers` or `transformers` tokenizer, without its truncation and padding."""
        backend = getattr(source, "backend_tokenizer", source)
        if not isinstance(backend, tokenizers.Tokenizer):
            raise InputError(f"A {type(source).__name__} cannot be the tokenizer: it needs to have a tokenizer.json.")
        backend = tokenizers.Tokenizer.from_str(backend.to_str())
        special = [token.content for _, token in sorted(backend.get_added_tokens_decoder().items()) if token.special]
        pad_token = getattr(source, "pad_token", None) or next(iter(special), PAD)
        if pad_token not in special:
            backend.add_special_tokens([pad_token])
        definition = json.loads(backend.to_str()) | _WHOLE_TEXTS
        return cls(definition, pad_token, getattr(source, "split_special_tokens", False))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.from_files({name: (folder / name).read_bytes() for name in (DEFINITION_FILE, OPTIONS_FILE)})

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        """Load it from the contents of a model folder's files, by their names."""
        options = json.loads(files[OPTIONS_FILE])
        definition = json.loads(files[DEFINITION_FILE]) | _WHOLE_TEXTS
        return cls(definition, options["pad_token"], options.get("split_special_tokens", False))

    def to_files(self, *, pairs: bool = False) -> dict[str, bytes]:
        inputs = ["input_ids", "token_type_ids", "attention_mask"] if pairs else ["input_ids", "attention_mask"]
        options = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": inputs,
            "pad_token": self.pad_token,
            "split_special_tokens": self.split_special_tokens,
        }
        if self.unknown_token:
            options["unk_token"] = self.unknown_token
        return {
            DEFINITION_FILE: json.dumps(self.definition, ensure_ascii=False).encode(),
            OPTIONS_FILE: json.dumps(options, indent=2).encode() + b"\n",
        }

    @classmethod
    def from_dict(cls, state: JsonObject) -> Self:
        return cls(json.loads(state["definition"]), state["pad_token"], state["split"])

    def to_dict(self) -> JsonObject:
        """Return plain values for a checkpoint. One JSON string loads far faster than a pickled vocabulary."""
        return {
            "definition": json.dumps(self.definition),
            "pad_token": self.pad_token,
            "split": self.split_special_tokens,
        }

    def __reduce__(self) -> tuple:
        return type(self), (self.definition, self.pad_token, self.split_special_tokens)

    def without_template(self) -> Self:
        """Drop the special tokens around a text, so that it has the same ids on either side of a pair."""
        if self.definition.get("post_processor") is None:
            return self
        return self._replace(post_processor=None)

    def with_words(self, words: list[str]) -> Self:
        """Append new words to a compiled tokenizer."""
        return self._with_vocabulary(self.words + words, self.first_byte_id is not None)

    def with_tokens(self, characters: list[str]) -> Self:
        """Give each of these characters an id of its own, if it lacks one."""
        missing = [character for character in characters if self.id_of(character) is None]
        if not missing or self.is_compiled:
            return self.with_words(missing) if missing else self
        backend = tokenizers.Tokenizer.from_str(self._backend.to_str())
        backend.add_tokens([tokenizers.AddedToken(character, normalized=False) for character in missing])
        return self._replace(added_tokens=json.loads(backend.to_str())["added_tokens"])

    def id_of(self, token: str) -> int | None:
        return self.definition["model"]["vocab"].get(token) if self.is_compiled else self._backend.token_to_id(token)

    def keep_first_words(self, count: int) -> Self:
        """Keep only the first `real_words` of a compiled tokenizer. They must reach the `highest_special_id`."""
        words = self.real_words[:count]
        first = self.first_byte_id
        if first is not None:
            words[first:first] = BYTE_TOKENS
        return self._with_vocabulary(words, first is not None)

    def with_byte_fallback(self) -> Self:
        """Add byte fallback, if the tokenizer is compiled and lacks it. Words keep their ids."""
        if not self.is_compiled or self.first_byte_id is not None:
            return self
        return self._with_vocabulary(self.words + BYTE_TOKENS, byte_fallback=True)

    def _with_vocabulary(self, words: list[str], byte_fallback: bool) -> Self:
        return self._replace(model=word_model(words, self.unknown_token, byte_fallback))

    def _replace(self, **parts: object) -> Self:
        return type(self)(self.definition | parts, self.pad_token, self.split_special_tokens)

    @cached_property
    def is_compiled(self) -> bool:
        """Whether the `Scanner` gives exactly this tokenizer's ids."""
        model = self.definition["model"]
        post_processor = self.definition.get("post_processor")
        return (
            (model.get("type") == "WordLevel" or _has_byte_fallback(model))
            and Rules.from_definition(self.definition) is not None
            and (post_processor is None or post_processor.get("single") == _EMPTY_TEMPLATE)
            and model["unk_token"] in model["vocab"]
            and sorted(model["vocab"].values()) == list(range(len(model["vocab"])))
            and all(
                self.split_special_tokens and token["special"] and token["content"] in model["vocab"]
                for token in self.definition.get("added_tokens", [])
            )
        )

    @cached_property
    def words(self) -> list[str]:
        """What each id stands for, without a subword tokenizer's word-start marks."""
        if self.is_compiled:
            vocabulary = self.definition["model"]["vocab"]
            return sorted(vocabulary, key=vocabulary.get)
        singles = [[index] for index in range(self.vocab_size)]
        return [word.strip() for word in self._backend.decode_batch(singles, skip_special_tokens=False)]

    @property
    def real_words(self) -> list[str]:
        """The `words` without the byte tokens."""
        first = self.first_byte_id
        return self.words if first is None else self.words[:first] + self.words[first + len(BYTE_TOKENS) :]

    @cached_property
    def vocab_size(self) -> int:
        """One more than the highest id."""
        return len(self.words) if self.is_compiled else max(self._backend.get_vocab().values()) + 1

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what the ids stand for. Byte tokens at the end change no other id, so they do not count."""
        words = self.real_words if self.first_byte_id == len(self.words) - len(BYTE_TOKENS) else self.words
        return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:16]

    @property
    def unknown_token(self) -> str | None:
        return self.definition["model"].get("unk_token")

    @cached_property
    def unknown_id(self) -> int:
        """The id of an out-of-vocabulary word, or -1 if there is no such id."""
        model = self.definition["model"]
        if isinstance(model["vocab"], dict):
            return int(model["vocab"].get(self.unknown_token, -1))
        return -1 if model.get("unk_id") is None else int(model["unk_id"])

    @cached_property
    def first_byte_id(self) -> int | None:
        """The first of the 256 ids that stand for bytes, or None without byte fallback."""
        model = self.definition["model"]
        return model["vocab"][BYTE_TOKENS[0]] if self.is_compiled and model["type"] == "BPE" else None

    @property
    def highest_special_id(self) -> int:
        return max([self.unknown_id, *(token["id"] for token in self.definition.get("added_tokens", []))])

    def template_ids(self) -> tuple[list[int], list[int]]:
        """Return the special ids that stand before every text, and those after it."""
        return template_ids(self._backend)

    def encode(self, texts: Iterable[str], threads: int = 1) -> Ragged:
        """Return the ids of every token of every text."""
        return Ragged.join(map_threads(self.encode_chunk, chunks(as_texts(texts)), threads))

    def encode_chunk(self, texts: list[str]) -> Ragged:
        """Encode one of `strings.chunks`, on this thread."""
        if self.is_compiled:
            return self.scanner(texts)
        subwords = self._subwords
        with _reporting_damage():
            if subwords:
                return subwords(texts)
            return Ragged.from_lists([encode_with_backend(self._backend, text) for text in texts])

    def whole_words(self, texts: Ragged) -> Ragged:
        """Replace each word's byte fallback by the unknown id."""
        if self.first_byte_id is None:
            return texts
        return Ragged(*whole_words(np.asarray(texts.ids), texts.offsets, self.first_byte_id, self.unknown_id))

    def locate(self, text: str) -> Tokens:
        """Tokenize a text that has no lone surrogate, and tell where each token is."""
        check_memory(text, self._backend)
        encoding = self._backend.encode(text)
        if self.first_byte_id is None:
            return encoding.ids, encoding.word_ids, encoding.offsets
        # `tokenizers` counts the prefix between a word's bytes as text, which would shift the spans.
        _, _, spans = self._without_byte_fallback.locate(text)
        return encoding.ids, encoding.word_ids, [spans[word or 0] for word in encoding.word_ids]

    @cached_property
    def _without_byte_fallback(self) -> Self:
        return self._with_vocabulary(self.words, byte_fallback=False)

    @cached_property
    def scanner(self) -> Scanner:
        """The implementation of a tokenizer that `is_compiled`."""
        rules = Rules.from_definition(self.definition) or DEFAULT_RULES
        return Scanner(self.words, rules, self.unknown_id, self.first_byte_id)

    @cached_property
    def _subwords(self) -> SubwordScanner | None:
        return subword_scanner(self._backend, self.definition, self.unknown_id)

    @cached_property
    def _backend(self) -> tokenizers.Tokenizer:
        with _reporting_damage():
            backend = tokenizers.Tokenizer.from_str(json.dumps(self.definition))
            backend.encode_special_tokens = self.split_special_tokens
        return backend


def _has_byte_fallback(model: JsonObject) -> bool:
    """Tell whether `word_model` made this model with byte fallback. `tokenizers` may have added keys since."""
    if not model.items() >= BYTE_FALLBACK_MODEL.items() or model.get("dropout") or model.get("end_of_word_suffix"):
        return False
    vocabulary = model["vocab"]
    first = vocabulary.get(BYTE_TOKENS[0], -1)
    has_bytes = list(map(vocabulary.get, BYTE_TOKENS)) == list(range(first, first + len(BYTE_TOKENS)))
    return has_bytes and " " not in "".join(vocabulary)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # `tokenizers` raises the bare class
        raise InputError(f"{DEFINITION_FILE} is damaged: {first_line(error)}.") from error
