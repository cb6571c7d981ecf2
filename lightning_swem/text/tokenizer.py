"""One tokenizer for training and serving: a `tokenizer.json`, run by the compiled scanner where its rules allow."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from lightning_swem.core.errors import InputError, first_line
from lightning_swem.kernels.runtime import map_threads
from lightning_swem.kernels.words import whole_words
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.room import check_room
from lightning_swem.text.rules import BYTES, DEFAULT_RULES, PAD, SPELLING_MODEL, Rules, word_model
from lightning_swem.text.scanner import Scanner, Scanning
from lightning_swem.text.strings import as_texts, chunks
from lightning_swem.text.subwords import SubwordScanner, encode_slowly, template_ids

DEFINITION_FILE, OPTIONS_FILE = "tokenizer.json", "tokenizer_config.json"


class Tokenizer:
    """Turns texts into the ids that `AutoTokenizer` gives for the same two files.

    Args:
        definition: The content of `tokenizer.json`.
        pad_token: The token that `AutoTokenizer` pads with.
        split_special_tokens: Whether a special token that is spelled out in a text is read as ordinary text.
    """

    def __init__(self, definition: dict[str, Any], pad_token: str, split_special_tokens: bool) -> None:
        self.definition = definition
        self.pad_token = pad_token
        self.split_special_tokens = split_special_tokens

    @classmethod
    def from_words(cls, words: Iterable[str], rules: Rules = DEFAULT_RULES) -> "Tokenizer":
        """The default tokenizer over these distinct words."""
        return cls(rules.definition(words), PAD, split_special_tokens=True)

    @classmethod
    def from_hugging_face(cls, source: Any) -> "Tokenizer":
        """Take over a `tokenizers` or `transformers` tokenizer, less its truncation and padding."""
        backend = getattr(source, "backend_tokenizer", source)
        if not isinstance(backend, tokenizers.Tokenizer):
            raise InputError(f"A {type(source).__name__} cannot be the tokenizer: it needs to have a tokenizer.json.")
        backend = tokenizers.Tokenizer.from_str(backend.to_str())
        special = [token.content for _, token in sorted(backend.get_added_tokens_decoder().items()) if token.special]
        pad_token = getattr(source, "pad_token", None) or next(iter(special), PAD)
        backend.add_special_tokens([] if pad_token in special else [pad_token])
        definition = json.loads(backend.to_str()) | {"truncation": None, "padding": None}
        return cls(definition, pad_token, getattr(source, "split_special_tokens", False))

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        return cls.from_files({name: (folder / name).read_bytes() for name in (DEFINITION_FILE, OPTIONS_FILE)})

    @classmethod
    def from_files(cls, files: Mapping[str, Any]) -> "Tokenizer":
        """From the bytes of a model folder's files, by their names."""
        options, definition = json.loads(files[OPTIONS_FILE]), json.loads(files[DEFINITION_FILE])
        # `transformers` stores the truncation and padding of its last call here, and ignores them when it loads.
        definition |= {"truncation": None, "padding": None}
        return cls(definition, options["pad_token"], options.get("split_special_tokens", False))

    def without_template(self) -> "Tokenizer":
        """With no special tokens around a text, which then has the same ids on either side of a pair."""
        if self.definition.get("post_processor") is None:
            return self
        return type(self)(self.definition | {"post_processor": None}, self.pad_token, self.split_special_tokens)

    def template_ids(self) -> tuple[list[int], list[int]]:
        """Those that stand before and after every text."""
        return template_ids(self._backend)

    def with_words(self, words: list[str]) -> "Tokenizer":
        """A compiled tokenizer, with these new words after its own."""
        return self._over([*self.words, *words], self.first_byte_id is not None)

    def cut(self, count: int) -> "Tokenizer":
        """A compiled tokenizer, with only its first words. They must reach the `highest_special_id`."""
        if (first := self.first_byte_id) is None:
            return self._over(self.words[:count], False)
        words = self.real_words[:count]
        return self._over([*words[:first], *BYTES, *words[first:]], True)

    @property
    def real_words(self) -> list[str]:
        """Its `words`, without any that stand for bytes."""
        first = self.first_byte_id
        return self.words if first is None else [*self.words[:first], *self.words[first + len(BYTES) :]]

    def spelling_out(self) -> "Tokenizer":
        """One that gives an unknown word's letters, if this is compiled. Words keep their ids."""
        return self._over([*self.words, *BYTES], True) if self.is_compiled and self.first_byte_id is None else self

    @cached_property
    def _plain(self) -> "Tokenizer":
        """One that gives all unknown words the same id."""
        return self._over(self.words, False)

    @cached_property
    def first_byte_id(self) -> int | None:
        """If it spells out unknown words, the first of the 256 ids that stand for bytes."""
        model = self.definition["model"]
        return model["vocab"][BYTES[0]] if self.is_compiled and model["type"] == "BPE" else None

    @property
    def highest_special_id(self) -> int:
        return max([self.unknown_id, *(token["id"] for token in self.definition.get("added_tokens", []))])

    def _over(self, words: list[str], spells_out: bool) -> "Tokenizer":
        model = word_model(words, self.definition["model"]["unk_token"], spells_out=spells_out)
        definition = self.definition | {"model": model}
        return type(self)(definition, self.pad_token, self.split_special_tokens)

    def to_files(self, *, pairs: bool = False) -> dict[str, bytes]:
        options = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", *["token_type_ids"] * pairs, "attention_mask"],
            "pad_token": self.pad_token,
            "split_special_tokens": self.split_special_tokens,
        }
        if unknown := self.definition["model"].get("unk_token"):
            options["unk_token"] = unknown
        return {
            DEFINITION_FILE: json.dumps(self.definition, ensure_ascii=False).encode(),
            OPTIONS_FILE: json.dumps(options, indent=2).encode() + b"\n",
        }

    def to_dict(self) -> dict[str, Any]:
        """Three plain values, for checkpoints."""
        definition = json.dumps(self.definition)  # one string loads far faster than a pickled vocabulary
        return {"definition": definition, "pad_token": self.pad_token, "split": self.split_special_tokens}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "Tokenizer":
        return cls(json.loads(state["definition"]), state["pad_token"], state["split"])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.definition, self.pad_token, self.split_special_tokens)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers whose ids stand for the same words. `spelling_out` only adds ids, so it keeps this."""
        words = self.real_words if self.first_byte_id == len(self.words) - len(BYTES) else self.words
        return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:16]

    @cached_property
    def vocab_size(self) -> int:
        """One more than the highest id."""
        return len(self.words) if self.is_compiled else max(self._backend.get_vocab().values()) + 1

    @cached_property
    def unknown_id(self) -> int:
        """That of a word that it does not know, or -1 if it has none."""
        model = self.definition["model"]
        if isinstance(model["vocab"], dict):
            return int(model["vocab"].get(model.get("unk_token"), -1))
        return -1 if model.get("unk_id") is None else int(model["unk_id"])

    @cached_property
    def words(self) -> list[str]:
        """What each id stands for, without a subword tokenizer's word-start marks."""
        if self.is_compiled:
            vocabulary = self.definition["model"]["vocab"]
            return sorted(vocabulary, key=vocabulary.get)
        singles = [[index] for index in range(self.vocab_size)]
        return [word.strip() for word in self._backend.decode_batch(singles, skip_special_tokens=False)]

    @cached_property
    def is_compiled(self) -> bool:
        """Whether the scanner gives exactly this tokenizer's ids."""
        definition, model = self.definition, self.definition["model"]
        # What `transformers` writes in place of no post-processor, when it saves a tokenizer again.
        bare_template = [{"Sequence": {"id": "A", "type_id": 0}}]
        post_processor = definition.get("post_processor")
        return (
            (model.get("type") == "WordLevel" or _spells_out(model))
            and Rules.of(definition) is not None
            and (post_processor is None or post_processor.get("single") == bare_template)
            and model["unk_token"] in model["vocab"]
            and sorted(model["vocab"].values()) == list(range(len(model["vocab"])))
            and all(
                self.split_special_tokens and token["special"] and token["content"] in model["vocab"]
                for token in definition.get("added_tokens", [])
            )
        )

    def encode(self, texts: Iterable[str], threads: int = 1) -> Ragged:
        """Every token of every text."""
        runs = list(chunks(as_texts(texts)))
        return Ragged.join(map_threads(self.encode_chunk, runs, threads))

    def encode_chunk(self, texts: list[str]) -> Ragged:
        """`encode` for one of `strings.chunks`."""
        if self.is_compiled:
            return self._scanner(texts)
        subwords, backend = self._subwords, self._backend
        with _blaming_definition():
            return subwords(texts) if subwords else Ragged.from_lists([encode_slowly(backend, text) for text in texts])

    def whole_words(self, texts: Ragged) -> Ragged:
        """Its ids, with the unknown one for each word that it has spelled out."""
        if self.first_byte_id is None:
            return texts
        return Ragged(*whole_words(np.asarray(texts.ids), texts.offsets, self.first_byte_id, self.unknown_id))

    def scanning_arrays(self) -> Scanning | None:
        return self._scanner.scanning_arrays() if self.is_compiled else None

    def prepared(self, texts: Sequence[str]) -> Sequence[str]:
        """For a kernel that has the `scanning_arrays`."""
        return self._scanner.prepared(texts)

    def locate(self, text: str) -> tuple[list[int], list[int | None], list[tuple[int, int]]]:
        """Each token's id, the number of the word that it is part of, and its span. `text` has no lone surrogate."""
        check_room(self._backend, text)
        encoding = self._backend.encode(text)
        if self.first_byte_id is None:
            return encoding.ids, encoding.word_ids, encoding.offsets
        spans = self._plain.locate(text)[2]  # `tokenizers` counts the glue between letters as text
        return encoding.ids, encoding.word_ids, [spans[word or 0] for word in encoding.word_ids]

    @cached_property
    def _scanner(self) -> Scanner:
        rules = Rules.of(self.definition) or DEFAULT_RULES
        return Scanner(self.words, self.unknown_id, rules=rules, first_byte=self.first_byte_id)

    @cached_property
    def _subwords(self) -> SubwordScanner | None:
        return SubwordScanner.of(self._backend, self.definition, self.unknown_id)

    @cached_property
    def _backend(self) -> tokenizers.Tokenizer:
        with _blaming_definition():
            backend = tokenizers.Tokenizer.from_str(json.dumps(self.definition))
            backend.encode_special_tokens = self.split_special_tokens
        return backend


def _spells_out(model: dict[str, Any]) -> bool:
    """Whether it is what `word_model` gives for that, perhaps with the keys that `tokenizers` adds."""
    if any(model.get(key) != value for key, value in SPELLING_MODEL.items()):
        return False
    first = model["vocab"].get(BYTES[0], -1)
    is_bare = not any(model.get(key) for key in ("dropout", "end_of_word_suffix"))
    return (
        is_bare
        and list(map(model["vocab"].get, BYTES)) == list(range(first, first + len(BYTES)))
        and not any(" " in word for word in model["vocab"])
    )


@contextmanager
def _blaming_definition() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # `tokenizers` raises the bare class
        raise InputError(f"{DEFINITION_FILE} is damaged: {first_line(error)}.") from error
