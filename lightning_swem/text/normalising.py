"""Normalising where a character depends on its neighbours. The scanner's table does the rest."""

import json
import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import tokenizers

from lightning_swem.text.room import check_room
from lightning_swem.text.rules import INVISIBLE
from lightning_swem.text.strings import to_utf8

_INVISIBLE = re.compile(f"[{INVISIBLE}]")
_SETTLED: set[str] = set()
_LONGEST_FOR_PYTHON = 10_000  # characters; it sorts a run of marks in quadratic time
_ASCII = bytes(range(0x80))
# Latin letters and common punctuation that stay as they are, whatever of these or of ASCII stands beside them.
_LATIN = set(map(chr, [*range(0x80, 0x300), *range(0x2010, 0x2028)])) - {"İ", "\xad"}
_STAYING = frozenset(character for character in _LATIN if unicodedata.is_normalized("NFKC", character))


def normalised(texts: Sequence[str], keep_case: bool) -> Sequence[str]:
    """As `tokenizers` would leave them, which takes many times as long."""
    if all(map(str.isascii, texts)):
        return texts
    return [text if text.isascii() else _normalised(text, keep_case) for text in texts]


def _normalised(text: str, keep_case: bool) -> str:
    data = text.encode(errors="surrogatepass")
    is_mostly_ascii = 4 * len(data) < 5 * len(text)
    unusual = data.translate(None, _ASCII).decode(errors="surrogatepass") if is_mostly_ascii else text
    if _STAYING.issuperset(unusual):
        return text
    if _INVISIBLE.search(unusual):
        text, unusual = _INVISIBLE.sub("", text), _INVISIBLE.sub("", unusual)
    if len(text) > _LONGEST_FOR_PYTHON:
        form = text if _is_plain(text) else _by_reference(text)
    elif (form := unicodedata.normalize("NFKC", text)) != text and not _are_settled(unusual):
        form = _by_reference(text)
    return form if keep_case else form.replace("i\u0307", "i").replace("İ", "i")


def _are_settled(text: str) -> bool:
    """Whether every version of Unicode treats its characters alike. `tokenizers` has an older one than Python."""
    for character in set(text) - _SETTLED:
        is_inert = unicodedata.is_normalized("NFKD", character) and unicodedata.category(character)[0] != "M"
        if not is_inert and unicodedata.ucd_3_2_0.category(character) == "Cn":
            return False
        _SETTLED.add(character)
    return True


def _is_plain(text: str) -> bool:
    """Whether it is normal already, judged in overlapping parts."""
    starts = range(0, len(text), _LONGEST_FOR_PYTHON // 2)
    return all(unicodedata.is_normalized("NFKC", text[start : start + _LONGEST_FOR_PYTHON]) for start in starts)


def _by_reference(text: str) -> str:
    check_room(reference := _reference(), text)
    return reference.normalizer.normalize_str(to_utf8(text).decode())


@cache
def _reference() -> tokenizers.Tokenizer:
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    return tokenizers.Tokenizer.from_str(json.dumps({"normalizer": {"type": "NFKC"}, "model": model}))
