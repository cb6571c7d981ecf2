"""The default tokenizer's rules, written as the content of a `tokenizer.json`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product, starmap
from typing import Any, Self

from lightning_swem.core.options import dropped

JsonObject = dict[str, Any]

# No text yields these two, because brackets are split off.
PAD = "[PAD]"
UNKNOWN = "[UNK]"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]  # as `tokenizers` names them
# With no merges, a known word is one id, and any other word falls back to its bytes.
BYTE_FALLBACK_MODEL = {
    "type": "BPE",
    "merges": [],
    "ignore_merges": True,
    "byte_fallback": True,
    "continuing_subword_prefix": " ",
}

# In scripts without spaces, each character is a token. Marks and joiners stay with the character before them.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[\p{{L}}\p{{N}}_&&[^{_UNSPACED}]]"
_MARKS = r"[\p{M}\x{200C}\x{200D}]"
_WORD = rf"{_LETTERS}[{_LETTERS}{_MARKS}]*"
_TOKEN = rf"{_WORD}|\S{_MARKS}*"

# Soft hyphens, zero-width spaces, direction marks, variation selectors and byte-order marks are removed. The two
# joiners stay, since they tell words apart in Persian and the scripts of India.
INVISIBLE = "\xad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u206f\ufe00-\ufe0f\ufeff"
_LOOK_ALIKES = {"[\u2018\u2019]": "'", "[\u201c\u201d]": '"', "[\u2010\u2212]": "-"}

# The kernel `blank_spans` finds the same spans. None starts inside a word, so "awww." and "me@home" stay.
_SPAN_START = "(?<![A-Za-z0-9_])"
_URL = r"(?:[Hh][Tt][Tt][Pp][Ss]?://|[Ww][Ww][Ww]\.)\S*"
_USER_NAME = rf"(?:@|/?u/){_WORD}"

# Articles, pronouns, auxiliaries, and the commonest conjunctions and prepositions. Words that negate or grade ("not",
# "but", "too") are kept, since they carry sentiment.
_ENGLISH_STOP_WORDS = """
    a an the this that these those i me my mine myself we us our ours ourselves you your yours yourself yourselves he
    him his himself she her hers herself it its itself they them their theirs themselves who whom whose which what when
    where am is are was were be been being do does did doing have has had having s m re ve ll d and or as if so than
    then there here of to in on at by for from with about into onto through during between"""


@dataclass(frozen=True)
class Rules:
    """How the default tokenizer normalises a text, and what it drops."""

    keep_case: bool = False
    drop_urls: bool = False
    drop_user_names: bool = False
    stop_words: tuple[str, ...] = ()
    normalize: bool = False

    @classmethod
    def from_options(
        cls, keep_case: bool | None, drop: str | Iterable[str] | None, normalize: str | None = None
    ) -> Self:
        """Make the rules from the options of the same names."""
        kinds = dropped(drop)
        words = _ENGLISH_STOP_WORDS.split() if "stop-words" in kinds else []
        if keep_case:
            words += [word.capitalize() for word in words]
        return cls(bool(keep_case), "urls" in kinds, "user-names" in kinds, tuple(words), normalize != "none")

    @classmethod
    def from_definition(cls, definition: JsonObject) -> Self | None:
        """Return the rules that a `tokenizer.json` states, or None if it is another kind of tokenizer."""
        stages = {stage: definition.get(stage) for stage in ("normalizer", "pre_tokenizer")}
        # The stop words are read from the file, so that a model stays compiled if our list ever changes.
        match = re.search(r"\\\\A\(\?:([A-Za-z|]+)\)\\\\z", repr(stages["pre_tokenizer"]))
        stop_words = tuple(dict.fromkeys(filter(None, match[1].split("|")))) if match else ()
        for keep_case, urls, user_names, normalize in product((False, True), repeat=4):
            rules = cls(keep_case, urls, user_names, stop_words, normalize)
            if rules._stages() == stages:
                return rules
        return None

    def definition(self, words: Iterable[str]) -> JsonObject:
        """Return the content of a `tokenizer.json` that gives these words the ids from 2 on."""
        # With no added tokens, a literal "[PAD]" in a text is read like any other text.
        return {"version": "1.0", "added_tokens": [], **self._stages(), "model": word_model([PAD, UNKNOWN, *words])}

    def _stages(self) -> JsonObject:
        normalizers: list[JsonObject] = [] if self.keep_case else [{"type": "Lowercase"}]
        if self.normalize:
            if not self.keep_case:
                # Lower-casing would give Turkish İ a second dot, and leave a final Greek sigma unlike a capital one.
                normalizers = [_replace("İ|i\u0307", "i"), *normalizers, _replace("ς", "\u03c3")]
            normalizers = [_replace(f"[{INVISIBLE}]", ""), {"type": "NFKC"}, *normalizers]
            normalizers += starmap(_replace, _LOOK_ALIKES.items())
        spans = [_URL] if self.drop_urls else []
        if self.drop_user_names:
            spans.append(_USER_NAME)
        if spans:
            normalizers.append(_replace(f"{_SPAN_START}(?:{'|'.join(spans)})", " "))
        splits = [_split(_TOKEN, keep_matches=True)]
        if self.stop_words:  # this split sees one token at a time
            splits.append(_split(rf"\A(?:{'|'.join(self.stop_words)})\z", keep_matches=False))
        return {
            "normalizer": _sequence("normalizers", normalizers),
            "pre_tokenizer": _sequence("pretokenizers", splits),
        }


DEFAULT_RULES = Rules(normalize=True)


def word_model(words: Iterable[str], unknown: str | None = UNKNOWN, byte_fallback: bool = False) -> JsonObject:
    """Return the "model" of a `tokenizer.json`. For byte fallback, the words must include the `BYTE_TOKENS`."""
    model = BYTE_FALLBACK_MODEL if byte_fallback else {"type": "WordLevel"}
    return model | {"vocab": {word: index for index, word in enumerate(words)}, "unk_token": unknown}


def _replace(pattern: str, content: str) -> JsonObject:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _split(pattern: str, keep_matches: bool) -> JsonObject:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": keep_matches}


def _sequence(key: str, steps: list[JsonObject]) -> JsonObject | None:
    if len(steps) > 1:
        return {"type": "Sequence", key: steps}
    return steps[0] if steps else None
