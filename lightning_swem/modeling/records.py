"""Turns a record of several fields into the one string that a tokenizer takes.

A config's `template` has "texts", the names of the text fields, and "features". Each feature has a "name", and either
the "values" of a category or the "edges" between a number's bins.

Markers and features are written as private-use characters, each of which is one token. From `FIRST_TOKEN` on, there is
a marker for each text field, one for the features, and then for each feature: a token for no value, one for a rare or
unseen value, and one for each of its values or bins.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress

from .model_config import ModelConfig

FIRST_TOKEN = 0xF0000
MAX_TOKENS = 0xFFFE
RESERVED = re.compile("[\U000f0000-\U000fffff]")
_NO_VALUE = {"", "nan", "none", "null", "n/a", "#n/a", "<na>", "nat"}


def category_of(value: object) -> str | None:
    """Return the spelling by which a feature's values are compared, or None for a missing one."""
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFKC", str(value)).strip().lower())
    return None if text in _NO_VALUE else text


def number_of(category: str) -> float | None:
    """Return the number that a value spells, if any, as in 1,200.5, 1.200,5, $ 1 200 or 12%."""
    digits = re.sub("[ '$€£¥%]", "", category)
    # A comma before three digits is for thousands, and so are the dots before a decimal comma.
    thousands = r"\." if re.search(r"\.\d{3},\d", digits) else r",(?=\d{3}(\D|$))"
    with suppress(ValueError):
        return float(re.sub(thousands, "", digits).replace(",", "."))
    return None


def _folded(name: object) -> str:
    return re.sub("[ _-]", "", str(name).lower())


def _field(record: object, name: str) -> object:
    if not isinstance(record, Mapping):
        return None
    first, dot, rest = name.partition(".")
    return _field(record.get(first), rest) if dot and name not in record else record.get(name)


class Template:
    """A config's `template`.

    Attributes:
        columns: The names of the text fields, and then those of the features.
        markers: The token that opens each text field, and the one that opens the features.
        tokens: The markers, and all the features' tokens.
    """

    def __init__(self, template: dict) -> None:
        self.texts: list[str] = template["texts"]
        self.features: list[dict] = template["features"]
        self.columns = [*self.texts, *(feature["name"] for feature in self.features)]
        self.markers = [chr(FIRST_TOKEN + place) for place in range(len(self.texts) + 1)]
        self._places = [
            {value: place for place, value in enumerate(entry.get("values", ()))} for entry in self.features
        ]
        self._starts = [FIRST_TOKEN + len(self.markers)]
        for feature in self.features:
            self._starts.append(self._starts[-1] + 2 + len(feature.get("values") or [0, *feature.get("edges", ())]))
        self.tokens = list(map(chr, range(FIRST_TOKEN, self._starts[-1])))

    def render_record(self, record: Mapping) -> str:
        """Return a record's string. A field may be None or left out, and a dotted name reaches a nested one."""
        record = dict(record)  # a pandas row is no Mapping
        lacking = [name for name in self.columns if _field(record, name) is None and name not in record]
        if lacking:
            self._check_left_out(lacking, record)
        values = [_field(record, name) for name in self.columns]
        texts = [
            value if isinstance(value, str) else "" if category_of(value) is None else str(value) for value in values
        ]
        return self.render_texts(texts[: len(self.texts)]) + self.render_features(values[len(self.texts) :])

    def _check_left_out(self, lacking: list[str], record: dict) -> None:
        """Refuse a record that has no text, or that may hold a lacking field under another name."""
        unread = {_folded(key) for key in set(record) - {name.split(".")[0] for name in self.columns}}
        has_no_text = set(self.texts) <= set(lacking)
        for name in lacking:
            is_text = name in self.texts
            if has_no_text or (is_text and unread) or _folded(name) in unread:
                raise ValueError(f"The record has no {name!r}, which the model reads; it may be None.")

    def render_texts(self, texts: Sequence[str]) -> str:
        """Texts that are not one for each field count under no field. None can hold a marker of its own."""
        texts = [text if text.isascii() else RESERVED.sub(" ", text) for text in texts]
        if len(texts) != len(self.texts):
            return "\n".join(texts)
        return " ".join(f"{marker} {text}" for marker, text in zip(self.markers, texts, strict=False))

    def render_features(self, values: Sequence[object]) -> str:
        if not values:
            return ""
        return " ".join(["", self.markers[-1], *(self._token(index, value) for index, value in enumerate(values))])

    def _token(self, index: int, value: object) -> str:
        category = category_of(value)
        start = self._starts[index]
        if category is None:
            return chr(start)
        if "edges" not in self.features[index]:
            return chr(start + 2 + self._places[index].get(category, -1))
        number = number_of(category)
        return chr(start if number is None else start + 2 + bisect_right(self.features[index]["edges"], number))

    def texts_of(self, text: str) -> list[str]:
        """Undo `render_texts`. A text of no field is taken for the first one."""
        parts = re.split(f" ?{RESERVED.pattern} ?", text)
        return [*(parts[1:] if text.startswith(self.markers[0]) else parts[:1]), *("" for _ in self.texts)][
            : len(self.texts)
        ]

    def describe(self, token: str) -> tuple[str, str]:
        """Return the name of the field that one of the `tokens` is about, and a feature's value in words."""
        index = bisect_right(self._starts, ord(token)) - 1
        if index < 0:
            return [*self.texts, ""][ord(token) - FIRST_TOKEN], ""
        feature = self.features[index]
        place = ord(token) - self._starts[index]
        if place < 2 or "edges" not in feature:
            return feature["name"], ["(none)", "(other)", *feature.get("values", ())][place]
        ends = ["", *(f"{edge:g}" for edge in feature["edges"]), ""]
        return feature["name"], f"{ends[place - 2]}..{ends[place - 1]}"

    def readable(self, text: str) -> str:
        """Return a record's string as people read it, with a line for each field."""

        def spell(match: re.Match) -> str:
            name, value = self.describe(match[1])
            return f"\n{name}: {value}" if name else ""

        return re.sub(f" ?([{self.tokens[0]}-{self.tokens[-1]}]) ?", spell, text).lstrip("\n")


def template_of(config: ModelConfig) -> Template | None:
    return Template(config.template) if config.template else None
