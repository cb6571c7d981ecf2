"""The default tokenizer's rules, as `tokenizers` states them and as a table for the compiled scanner."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import tokenizers

from lightning_swem.kernels.scan import LETTER, MARK, SINGLE, SPACE

PAD, UNKNOWN = "[PAD]", "[UNK]"  # no text yields these: brackets are split off

# Scripts without spaces give a token a character. Marks and joiners stay with the character before them.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[\p{{L}}\p{{N}}_&&[^{_UNSPACED}]]"
_MARKS = r"[\p{M}\x{200C}\x{200D}]"
_PATTERN = rf"{_LETTERS}[{_LETTERS}{_MARKS}]*|\S{_MARKS}*"


def rules(keep_case: bool) -> dict[str, Any]:
    return {
        "normalizer": None if keep_case else {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Split", "pattern": {"Regex": _PATTERN}, "behavior": "Removed", "invert": True},
    }


def word_level_definition(words: Iterable[str], keep_case: bool) -> dict[str, Any]:
    """The content of a `tokenizer.json` that gives these words the ids from 2 on."""
    vocabulary = {word: index for index, word in enumerate([PAD, UNKNOWN, *words])}
    # With no added tokens, a literal "[PAD]" in a text is read like any other text.
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": UNKNOWN}
    return {"version": "1.0", "added_tokens": [], **rules(keep_case), "model": model}


class CharacterTable:
    """Each character's cells (see `kernels/scan.py`), asked of `tokenizers` when the character is first met.

    Python's own case and class tables differ from those of `tokenizers`, and both change between releases.
    """

    def __init__(self, keep_case: bool) -> None:
        self._reference = tokenizers.Tokenizer.from_str(json.dumps(word_level_definition([], keep_case)))
        self.cells = np.zeros((0x110000, 4), np.uint16)  # pages that are never touched cost no memory
        self.learn(range(0x80))

    def learn(self, code_points: Iterable[int]) -> None:
        normalizer = self._reference.normalizer
        for point in code_points:
            cells = []
            for character in chr(point) if normalizer is None else normalizer.normalize_str(chr(point)):
                kind = self._kind(character)
                lead, *trailing = character.encode()
                cells += [kind << 8 | lead, *((SPACE if kind == SPACE else MARK) << 8 | byte for byte in trailing)]
            # The first cell goes in last: another thread may be scanning, and takes it to mean that all are there.
            self.cells[point, 1 : len(cells)] = cells[1:]
            self.cells[point, 0] = cells[0]

    def _kind(self, character: str) -> int:
        split = self._reference.pre_tokenizer.pre_tokenize_str
        if not split(character):
            return SPACE
        if len(split("!" + character)) == 1:
            return MARK
        return LETTER if len(split("a" + character)) == 1 else SINGLE


@cache
def character_table(keep_case: bool) -> CharacterTable:
    return CharacterTable(keep_case)
