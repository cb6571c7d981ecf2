"""Explains a model in words: those that drove a decision, those that match in a pair, and those typical of a cluster.

A word's weight is found by leaving it out, which works for every encoder.
"""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from lightning_swem.core.labels import Label
from lightning_swem.core.options import check_options
from lightning_swem.inference.channels import AlignmentScorer, OverlapScorer
from lightning_swem.modeling.records import RESERVED, Template
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokens

_WINDOW_TOKENS = 1000  # the work grows with the square of the length, so a longer text is explained in windows
_BATCH_TOKENS = 1 << 16
_FAINTEST = 0.05  # of the strongest weight; a weaker word is not coloured
_BLUE = "0,114,178"  # colour-blind readers can tell these two apart
_ORANGE = "213,94,0"
_MIN_SIMILARITY = 0.5  # of two words that match
_MAX_COMPARED_WORDS = 1000  # distinct words of each text; the later ones match only if they are the same
_CANDIDATES = 20  # for each typical word: the very nearest to a centre are often too rare to mean anything

Locate = Callable[[str], Tokens]
WeightedWords = list[tuple[str, float]]


@dataclass(frozen=True)
class Explanation:
    """Why a text got its score for one label.

    Attributes:
        label: The label that is explained or, for a numeric target, the prediction.
        score: Its probability; None for a numeric target.
        words: Each distinct word with its weight, the highest first. That is how far the label's log-odds, or the
            number, fall when the word is left out.
        pieces: The whole text in order, cut into words with their weights and gaps with 0. A pair follows a newline.
        matched: For a model that compares a pair's words, the words that the texts share or nearly share, as the
            first text has them and as the second does. Otherwise None.
        unmatched: For such a model, the first text's other words, and the second's.
        fields: For a model of records, how far the same score falls when each field is left out. Otherwise None.
    """

    label: Label
    score: float | None
    words: WeightedWords
    pieces: WeightedWords
    matched: list[tuple[str, str]] | None = None
    unmatched: tuple[list[str], list[str]] | None = None
    fields: dict[str, float] | None = None

    def to_html(self) -> str:
        """Return one HTML element, in which the text is escaped."""
        body = ""
        for piece, strength in piece_strengths(self):
            style = f"background:rgba({_BLUE if strength > 0 else _ORANGE},{0.6 * abs(strength):.2f})"
            body += f'<span style="{style}">{html.escape(piece)}</span>' if strength else html.escape(piece)
        for line in match_lines(self):
            body += f"<br><i>{html.escape(line)}</i>"
        return f'<p style="white-space:pre-wrap"><b>{html.escape(heading(self))}</b><br>{body}</p>'

    _repr_html_ = to_html


def heading(explanation: Explanation) -> str:
    if explanation.score is None:
        return f"{explanation.label:.6g}"
    return f"{explanation.label} ({explanation.score:.1%})"


def match_lines(explanation: Explanation) -> list[str]:
    """Describe a record's fields, or a pair's matched and unmatched words with a line for each kind."""
    matched = explanation.matched or []
    first, second = explanation.unmatched or ([], [])
    kinds = {
        "fields": [f"{name} {weight:+.3g}" for name, weight in (explanation.fields or {}).items()],
        "in both": [word for word, other in matched if word.lower() == other.lower()],
        "alike": [f"{word} ~ {other}" for word, other in matched if word.lower() != other.lower()],
        "only in the first": first,
        "only in the second": second,
    }
    return [f"{kind}: {' | '.join(words)}" for kind, words in kinds.items() if words]


def piece_strengths(explanation: Explanation) -> Iterator[tuple[str, float]]:
    """Yield each piece with its weight scaled to [-1, 1], or with 0 if that is too faint to show."""
    strongest = max((abs(weight) for _, weight in explanation.words), default=0) or 1
    for piece, weight in explanation.pieces:
        strength = weight / strongest
        yield piece, strength if abs(strength) >= _FAINTEST else 0


def weigh_words(
    sides: list[str], locate: Locate, score: Callable[[Ragged], np.ndarray]
) -> tuple[WeightedWords, WeightedWords]:
    """Return an `Explanation`'s words and pieces. `score` gives a number for each row of one text, or of two."""
    texts = [Words(text, locate) for text in sides]
    context = [text.ids[:_WINDOW_TOKENS] for text in texts]
    totals: dict[str, float] = defaultdict(float)
    pieces = []
    for side, text in enumerate(texts):
        weights = np.zeros(len(text.spellings))
        for start in range(0, len(text.ids), _WINDOW_TOKENS):
            ids = text.ids[start : start + _WINDOW_TOKENS]
            owners = text.owners[start : start + _WINDOW_TOKENS]
            words = np.unique(owners[owners >= 0])
            variants = [ids, *(ids[owners != word] for word in words)]
            scores = _score_rows([[*context[:side], variant, *context[side + 1 :]] for variant in variants], score)
            weights[words] += (scores[0] - scores[1:]) * len(ids) / len(text.ids)
        for name, weight in zip(text.spellings, weights.tolist(), strict=True):
            totals[name] += weight
        if side:
            pieces.append(("\n", 0.0))
        pieces += text.pieces(weights.tolist())
    return sorted(totals.items(), key=lambda item: -item[1]), pieces


def field_variants(text: str, template: Template) -> dict[str, str]:
    """Return a record's string without each of its fields in turn, by that field's name."""
    parts = re.split(f"(?={RESERVED.pattern})", text)[1:]  # each opens with a marker, or is a feature's token
    variants = {}
    for place, part in enumerate(parts):
        name, value = template.describe(part[0])
        rest = "" if value else f"{part[0]} "  # a text field keeps its marker, as an empty one does
        if name:
            variants[name] = "".join([*parts[:place], rest, *parts[place + 1 :]])
    return variants


def with_fields(explanation: Explanation, template: Template, fields: dict[str, float]) -> Explanation:
    """Add the fields' weights, and spell out the markers and features. A marker is no word, and gets no weight."""
    pieces = []
    for piece, weight in explanation.pieces:
        if piece not in template.markers:
            pieces += (
                [("\n", 0.0), (template.readable(piece), weight)] if RESERVED.fullmatch(piece) else [(piece, weight)]
            )
        elif name := template.readable(piece).strip():
            pieces.append((f"\n{name}" if pieces else name, 0.0))
    words = [(template.readable(word), weight) for word, weight in explanation.words if word not in template.markers]
    return replace(explanation, words=words, pieces=pieces, fields=fields)


def _score_rows(rows: list[list[np.ndarray]], score: Callable[[Ragged], np.ndarray]) -> np.ndarray:
    size = max(1, _BATCH_TOKENS // (1 + sum(map(len, rows[0]))))
    batches = ([text for row in rows[start : start + size] for text in row] for start in range(0, len(rows), size))
    return np.concatenate([score(Ragged.from_arrays(texts)) for texts in batches])


class Words:
    """Groups a text's tokens into distinct words, whatever their case.

    All of a word's occurrences are left out at once, since under max pooling any one would stand in for the others.

    Attributes:
        ids: (tokens,).
        owners: (tokens,): the index of each token's word, or -1 for a special token.
        spellings: Each word's ids, by the word as it is first written.
    """

    def __init__(self, text: str, locate: Locate) -> None:
        ids, word_numbers, spans = locate(text)
        self.ids = np.array(ids, np.int32)
        self.owners = np.full(len(ids), -1)
        self.spellings: dict[str, tuple] = {}
        self._text = text
        self._occurrences = []
        indices: dict[str, int] = {}
        for number, group in groupby(range(len(ids)), word_numbers.__getitem__):
            if number is None:
                continue
            tokens = list(group)
            start = spans[tokens[0]][0]
            stop = spans[tokens[-1]][1]
            word = text[start:stop].strip()
            index = indices.setdefault(word.lower(), len(indices))
            if index == len(self.spellings):
                self.spellings[word] = tuple(self.ids[tokens].tolist())
            self.owners[tokens] = index
            self._occurrences.append((start, stop, index))

    def pieces(self, weights: list[float]) -> WeightedWords:
        """Cut the whole text into words with their weights, and gaps with 0."""
        pieces = []
        done = 0
        for start, stop, index in self._occurrences:
            pieces += [(self._text[done:start], 0.0), (self._text[max(start, done) : stop], weights[index])]
            done = max(done, stop)
        pieces.append((self._text[done:], 0.0))
        return [piece for piece in pieces if piece[0]]


def match_words(sides: list[str], locate: Locate, channels: Iterable) -> tuple:
    """Return an `Explanation`'s `matched` and `unmatched`, as the overlap and alignment channels see them.

    Equal words match. Each other word matches the most similar one that is left, if that is similar enough.
    """
    scorers = [channel for channel in channels if isinstance(channel, OverlapScorer | AlignmentScorer)]
    if not scorers:
        return None, None
    first, second = ({ids: name for name, ids in Words(text, locate).spellings.items()} for text in sides)
    pairs = [(ids, ids) for ids in first if ids in second]
    only_first = [ids for ids in first if ids not in second]
    only_second = [ids for ids in second if ids not in first]
    if only_first and only_second:
        words = [[np.array(ids, np.int32) for ids in side[:_MAX_COMPARED_WORDS]] for side in (only_first, only_second)]
        similarity = np.maximum.reduce([scorer.similarity(*words) for scorer in scorers])
        is_best = np.zeros(similarity.shape, bool)
        for axis in range(2):
            np.put_along_axis(is_best, similarity.argmax(axis, keepdims=True), True, axis)
        rows, columns = np.nonzero(is_best & (similarity >= _MIN_SIMILARITY))
        pairs += [(only_first[row], only_second[column]) for row, column in zip(rows, columns, strict=True)]
        only_first = [ids for row, ids in enumerate(only_first) if row not in rows]
        only_second = [ids for column, ids in enumerate(only_second) if column not in columns]
    unmatched = [first[ids] for ids in only_first], [second[ids] for ids in only_second]
    return [(first[ids], second[other_ids]) for ids, other_ids in pairs], unmatched


def typical_words(
    words: list[str], table: np.ndarray, word_clusters: np.ndarray, codebook: np.ndarray, count: int
) -> list[list[str]]:
    """For each cluster, return those of its commonest words whose vectors have the highest cosine with its centre."""
    check_options({"count": count})
    typical = []
    for cluster, centre in enumerate(codebook):
        members = np.flatnonzero(word_clusters[: len(words)] == cluster)[: _CANDIDATES * count]
        closeness = table[members] @ centre / np.linalg.norm(table[members], axis=1)
        typical.append([words[index] for index in members[np.argsort(-closeness, kind="stable")[:count]]])
    return typical
