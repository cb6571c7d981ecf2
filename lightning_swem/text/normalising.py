"""Normalising where a character depends on its neighbours. The scanner's table does the rest."""

import json
import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import tokenizers

from lightning_swem.text.room import check_room
from lightning_swem.text.rules import INVISIBLE, UNKNOWN
from lightning_swem.text.strings import to_utf8

_INVISIBLE = re.compile(f"[{INVISIBLE}]")
_SETTLED: set[str] = set()
_LONGEST_FOR_PYTHON = 10_000  # characters; it sorts a run of marks in quadratic time
# Latin, Greek, Cyrillic, Thai consonants, kana, Han and Hangul syllables: none joins the character before it.
_STARTERS = "\0-\u02af\u0391-\u0481\u0e01-\u0e2e\u3041-\u3096\u4e00-\u9fff\uac00-\ud7a3"
_PIECE = re.compile(f".{{1,5000}}[^{_STARTERS}]*", re.DOTALL)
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
        text = _INVISIBLE.sub("", text)
    form = _nfkc(text) if len(text) <= _LONGEST_FOR_PYTHON else "".join(map(_nfkc, _PIECE.findall(text)))
    return form if keep_case else form.replace("i\u0307", "i").replace("İ", "i")


def _nfkc(text: str) -> str:
    if len(text) <= _LONGEST_FOR_PYTHON:
        form = unicodedata.normalize("NFKC", text)
        if form == text or _are_settled(text):
            return form
    text = to_utf8(text).decode()
    check_room(_reference(), text)
    return _reference().normalizer.normalize_str(text)


def _are_settled(text: str) -> bool:
    """Whether every version of Unicode treats its characters alike. `tokenizers` has an older one than Python."""
    for character in set(text) - _SETTLED:
        is_inert = unicodedata.is_normalized("NFKD", character) and unicodedata.category(character)[0] != "M"
        if not is_inert and unicodedata.ucd_3_2_0.category(character) == "Cn":
            return False
        _SETTLED.add(character)
    return True


@cache
def _reference() -> tokenizers.Tokenizer:
    model = {"type": "WordLevel", "vocab": {UNKNOWN: 0}, "unk_token": UNKNOWN}
    return tokenizers.Tokenizer.from_str(json.dumps({"normalizer": {"type": "NFKC"}, "model": model}))
