"""The words that drove a decision, found by leaving each out in turn. So it works for every encoder."""

import html
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from lightning_swem.core.labels import Label
from lightning_swem.text.ragged import Ragged

_WINDOW_TOKENS = 1000  # the work grows with the square of the length, so a longer text is explained in parts
_TOKENS_AT_ONCE = 1 << 16
_FAINTEST = 0.05  # of the strongest weight
TOWARDS, AGAINST = (0, 114, 178), (213, 94, 0)  # blue and orange, which colour-blind readers can tell apart

# A text's token ids, the number of the word that each is part of, and their spans.
Locate = Callable[[str], tuple[Sequence[int], Sequence[int | None], Sequence[tuple[int, int]]]]


@dataclass(frozen=True)
class Explanation:
    """Why a text got its score for one label.

    Attributes:
        label: The label that is explained or, for a numeric target, the prediction.
        score: Its probability; None for a numeric target.
        words: Each distinct word with its weight, the highest first. That is how far the label's log-odds, or the
            number, fall when the word is left out.
        pieces: The whole text in order, cut into words with their weights and gaps with 0. A pair follows a newline.
        matched: For a model that compares a pair's words, each that the texts share or nearly share, as the first
            text has it and as the second does. Otherwise None.
        unmatched: Likewise, the first text's other words, and the second's.
    """

    label: Label
    score: float | None
    words: list[tuple[str, float]]
    pieces: list[tuple[str, float]]
    matched: list[tuple[str, str]] | None = None
    unmatched: tuple[list[str], list[str]] | None = None

    def to_html(self) -> str:
        """One element, in which the text is escaped."""
        parts = []
        for piece, colour, strength in shaded(self):
            style = f"background:rgba({','.join(map(str, colour))},{0.6 * strength:.2f})"
            parts.append(f'<span style="{style}">{html.escape(piece)}</span>' if strength else html.escape(piece))
        parts += [f"<br><i>{html.escape(line)}</i>" for line in match_lines(self)]
        heading = html.escape(heading_of(self))
        return f'<p style="white-space:pre-wrap"><b>{heading}</b><br>{"".join(parts)}</p>'

    _repr_html_ = to_html


def heading_of(explanation: Explanation) -> str:
    label, score = explanation.label, explanation.score
    return f"{label:.6g}" if score is None else f"{label} ({score:.1%})"


def match_lines(explanation: Explanation) -> list[str]:
    matched, (first, second) = explanation.matched or [], explanation.unmatched or ([], [])
    kinds = {
        "in both": [word for word, other in matched if word.lower() == other.lower()],
        "alike": [f"{word} ~ {other}" for word, other in matched if word.lower() != other.lower()],
        "only in the first": first,
        "only in the second": second,
    }
    return [f"{kind}: {' | '.join(words)}" for kind, words in kinds.items() if words]


def shaded(explanation: Explanation) -> Iterator[tuple[str, tuple[int, int, int], float]]:
    """Each piece, with its colour and a strength from 0 to 1."""
    strongest = max((abs(weight) for _, weight in explanation.words), default=0) or 1
    for piece, weight in explanation.pieces:
        strength = abs(weight) / strongest
        yield piece, TOWARDS if weight > 0 else AGAINST, strength if strength >= _FAINTEST else 0


def weigh_words(
    sides: list[str], locate: Locate, score: Callable[[Ragged], np.ndarray]
) -> tuple[list[tuple[str, float]], list[tuple[str, float]]]:
    """An `Explanation`'s words and pieces. `score` gives a number for each row of one text, or of two."""
    located = [Words(text, locate) for text in sides]
    totals: defaultdict[str, float] = defaultdict(float)
    pieces: list[tuple[str, float]] = []
    for place, words in enumerate(located):
        weights = np.zeros(len(words.names))
        for start in range(0, len(words.ids), _WINDOW_TOKENS):
            ids, owners = (part[start : start + _WINDOW_TOKENS] for part in (words.ids, words.owners))
            present = np.unique(owners[owners >= 0])
            others = [its.ids[:_WINDOW_TOKENS] for its in located]
            variants = [ids, *(ids[owners != word] for word in present.tolist())]
            scores = _scores([[*others[:place], variant, *others[place + 1 :]] for variant in variants], score)
            weights[present] += (scores[0] - scores[1:]) * len(ids) / len(words.ids)
        for name, weight in zip(words.names, weights.tolist(), strict=True):
            totals[name] += weight
        pieces += [*[("\n", 0.0)] * place, *words.pieces(weights.tolist())]
    return sorted(totals.items(), key=lambda item: -item[1]), pieces


def _scores(rows: list[list[np.ndarray]], score: Callable[[Ragged], np.ndarray]) -> np.ndarray:
    step = max(1, _TOKENS_AT_ONCE // (1 + sum(map(len, rows[0]))))
    batches = ([text for row in rows[start : start + step] for text in row] for start in range(0, len(rows), step))
    return np.concatenate([score(Ragged.from_arrays(texts)) for texts in batches])


class Words:
    """A text's tokens, and the distinct word that each is part of. All of a word's occurrences are left out at once,
    since under max pooling any one would stand in for the others."""

    def __init__(self, text: str, locate: Locate) -> None:
        ids, numbers, spans = locate(text)
        self.ids, self.owners, self.names = np.array(ids, np.int32), np.full(len(ids), -1), list[str]()
        self._text, self._spans = text, list[tuple[int, int, int]]()
        self.spellings: dict[str, tuple[int, ...]] = {}  # by its name, each word's ids
        known: dict[object, int] = {}
        for number, run in groupby(range(len(ids)), numbers.__getitem__):
            if number is not None:  # a special token is no word
                tokens = list(run)
                start, stop = spans[tokens[0]][0], spans[tokens[-1]][1]
                key = text[start:stop].strip().lower()
                if known.setdefault(key, len(known)) == len(self.names):
                    self.names.append(text[start:stop].strip())
                    self.spellings[self.names[-1]] = tuple(ids[tokens[0] : tokens[-1] + 1])
                self.owners[tokens] = known[key]
                self._spans.append((start, stop, known[key]))

    def pieces(self, weights: list[float]) -> list[tuple[str, float]]:
        pieces, done = [], 0
        for start, stop, word in self._spans:
            pieces += [(self._text[done:start], 0.0), (self._text[max(start, done) : stop], weights[word])]
            done = max(done, stop)
        return [piece for piece in [*pieces, (self._text[done:], 0.0)] if piece[0]]
