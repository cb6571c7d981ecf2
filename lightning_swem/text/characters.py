"""How the default tokenizer lowers and classes each character, as a table for the compiled scanner."""

import json
from collections.abc import Iterable
from functools import cache

import numpy as np
import tokenizers

from lightning_swem.kernels.scan import LETTER, MARK, SINGLE, SPACE
from lightning_swem.text.rules import Rules


class CharacterTable:
    """Each character's cells (see `kernels/scan.py`), asked of `tokenizers` when the character is first met.

    Python's own case and class tables differ from those of `tokenizers`, and both change between releases.
    """

    def __init__(self, rules: Rules) -> None:
        self._reference = tokenizers.Tokenizer.from_str(json.dumps(rules.definition([])))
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
def character_table(keep_case: bool, normalize: bool) -> CharacterTable:
    """With `normalize`, it is for texts that `normalising.py` has seen."""
    return CharacterTable(Rules(keep_case, normalize=normalize))
