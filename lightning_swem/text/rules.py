"""The default tokenizer's rules, as `tokenizers` states them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product, starmap
from typing import Any

from lightning_swem.core.options import dropped

PAD, UNKNOWN = "[PAD]", "[UNK]"  # no text yields these: brackets are split off

# Scripts without spaces give a token a character. Marks and joiners stay with the character before them.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED_CHARACTER = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")  # roughly those
_LETTERS = rf"[\p{{L}}\p{{N}}_&&[^{_UNSPACED}]]"
_MARKS = r"[\p{M}\x{200C}\x{200D}]"
_WORD = rf"{_LETTERS}[{_LETTERS}{_MARKS}]*"
_PATTERN = rf"{_WORD}|\S{_MARKS}*"

# What shows as nothing: soft hyphens, zero-width spaces, direction marks, variation selectors and byte-order marks. The
# two joiners stay, since they tell words apart in Persian and the scripts of India.
INVISIBLE = "\xad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u206f\ufe00-\ufe0f\ufeff"
_LOOK_ALIKES = {"[\u2018\u2019]": "'", "[\u201c\u201d]": '"', "[\u2010\u2212]": "-"}
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]  # as `tokenizers` names them

# `kernels/spans.py` finds the same spans. Neither starts inside a word, so "awww." and "me@home" stay.
_START = "(?<![A-Za-z0-9_])"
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
    keep_case: bool = False
    drop_urls: bool = False
    drop_user_names: bool = False
    stop_words: tuple[str, ...] = ()
    normalize: bool = False

    @classmethod
    def chosen(cls, keep_case: bool | None, drop: str | Iterable[str] | None, normalize: str | None = None) -> "Rules":
        """From the options of those names."""
        kinds = dropped(drop)
        words = _ENGLISH_STOP_WORDS.split() if "stop-words" in kinds else []
        if keep_case:
            words = list(dict.fromkeys([*words, *map(str.capitalize, words)]))
        return cls(bool(keep_case), "urls" in kinds, "user-names" in kinds, tuple(words), normalize != "none")

    @classmethod
    def of(cls, definition: dict[str, Any]) -> "Rules | None":
        """Those that a `tokenizer.json` states, or None if it has rules of another kind."""
        stages = {stage: definition.get(stage) for stage in ("normalizer", "pre_tokenizer")}
        # The list is read from the file, so that a model keeps the fast route if ours ever changes.
        listed = re.search(r"\\\\A\(\?:([A-Za-z|]+)\)\\\\z", repr(stages["pre_tokenizer"]))
        words = tuple(dict.fromkeys(filter(None, listed[1].split("|")))) if listed else ()
        switches = product((False, True), repeat=4)
        candidates = (cls(case, urls, names, words, normal) for case, urls, names, normal in switches)
        return next((rules for rules in candidates if rules.stages() == stages), None)

    def stages(self) -> dict[str, Any]:
        normalizers: list[dict[str, Any]] = [] if self.keep_case else [{"type": "Lowercase"}]
        if self.normalize:
            # Lowering would leave Turkish İ with a second dot, and a Greek word's last Σ unlike its small form.
            cased = [] if self.keep_case else [_replace("İ|i\u0307", "i"), *normalizers, _replace("ς", "\u03c3")]
            normalizers = [
                _replace(f"[{INVISIBLE}]", ""),
                {"type": "NFKC"},
                *cased,
                *starmap(_replace, _LOOK_ALIKES.items()),
            ]
        if spans := [_URL] * self.drop_urls + [_USER_NAME] * self.drop_user_names:
            normalizers.append(_replace(f"{_START}(?:{'|'.join(spans)})", " "))
        splits = [_split(_PATTERN, keep_matches=True)]
        if self.stop_words:  # this split sees one token at a time
            splits.append(_split(rf"\A(?:{'|'.join(self.stop_words)})\z", keep_matches=False))
        return {"normalizer": _in_turn("normalizers", normalizers), "pre_tokenizer": _in_turn("pretokenizers", splits)}

    def definition(self, words: Iterable[str]) -> dict[str, Any]:
        """The content of a `tokenizer.json` that gives these words the ids from 2 on."""
        # With no added tokens, a literal "[PAD]" in a text is read like any other text.
        return {"version": "1.0", "added_tokens": [], **self.stages(), "model": word_model([PAD, UNKNOWN, *words])}


DEFAULT_RULES = Rules(normalize=True)
# With no merges, a known word is one id and any other is its bytes.
SPELLING_MODEL = {
    "type": "BPE",
    "merges": [],
    "ignore_merges": True,
    "byte_fallback": True,
    "continuing_subword_prefix": " ",
}


def word_model(words: Iterable[str], unknown: str = UNKNOWN, *, spells_out: bool = False) -> dict[str, Any]:
    """The "model" of a `tokenizer.json`. `modeling/words.py` says how one that has the `BYTES` spells words out."""
    vocabulary = {word: index for index, word in enumerate(words)}
    return (SPELLING_MODEL if spells_out else {"type": "WordLevel"}) | {"vocab": vocabulary, "unk_token": unknown}


def _replace(pattern: str, content: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _split(pattern: str, *, keep_matches: bool) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": keep_matches}


def _in_turn(key: str, steps: list[dict[str, Any]]) -> dict[str, Any] | None:
    return {"type": "Sequence", key: steps} if len(steps) > 1 else next(iter(steps), None)
