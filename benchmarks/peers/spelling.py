"""Names, other languages, typos and many labels, beside the two peers that see inside words."""

import gzip
import json
import random
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import fasttext
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import lightning_swem
from benchmarks.peers import rivals
from benchmarks.peers.clock import in_turn
from benchmarks.peers.sets import SPELLING, SPELLING_TIMED
from lightning_swem import Predictor

_SEEDS = (0, 1, 2)
_FASTTEXT = {"wordNgrams": 2, "minn": 2, "maxn": 5, "dim": 50, "epoch": 25, "lr": 0.5, "bucket": 500_000}
_TYPO_RATE = 0.3
Rows = list[dict[str, Any]]


def with_typos(texts: list[str]) -> list[str]:
    """Some words of four letters or more lose an inner letter, double it, or swap it with the next."""
    generator = random.Random(0)

    def mistyped(match: re.Match[str]) -> str:
        word = match[0]
        if generator.random() >= _TYPO_RATE:
            return word
        at = generator.randrange(1, len(word) - 1)
        return (
            word[:at]
            + generator.choice([word[at + 1], 2 * word[at] + word[at + 1], word[at + 1] + word[at]])
            + word[at + 2 :]
        )

    return [re.sub(r"[^\W\d_]{4,}", mistyped, text) for text in texts]


def _rows(folder: Path, split: str) -> Rows:
    with gzip.open(folder / f"{split}.jsonl.gz") as file:
        return list(map(json.loads, file))


def _labels(row: dict[str, Any]) -> list[str]:
    return list(map(str, row["label"] if isinstance(row["label"], list) else [row["label"]]))


def _scores(best: Any, test: Rows) -> list[float]:
    """How often the `best` label is right, on the texts as they are and with typos."""
    texts = [row["text"] for row in test]
    found = (zip(best(its), test, strict=True) for its in (texts, with_typos(texts)))
    return [sum(str(label) in _labels(row) for label, row in pairs) / len(test) for pairs in found]


class _FastText:
    def __init__(self, train: Rows, scratch: Path) -> None:
        self._classes, self._file = sorted({label for row in train for label in _labels(row)}), scratch / "fasttext.txt"
        tags = {label: f"__label__{place} " for place, label in enumerate(self._classes)}
        rows = zip(train, rivals.cleaned([row["text"] for row in train]), strict=True)
        lines = [f"{''.join(map(tags.__getitem__, _labels(row)))}{text}\n" for row, text in rows]
        random.Random(0).shuffle(lines)
        self._file.write_text("".join(lines), encoding="utf-8", errors="replace")

    def fit(self) -> "_FastText":
        self.model = fasttext.train_supervised(str(self._file), thread=rivals.THREADS, verbose=0, **_FASTTEXT)
        return self

    def best(self, texts: list[str]) -> list[str]:
        tags = self.model.predict(rivals.cleaned(texts))[0]
        return [self._classes[int(tag.removeprefix("__label__"))] for (tag,) in tags]


def _character_svm(train: Rows) -> Any:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\S+")
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2)
    features, marks = make_union(words, letters), MultiLabelBinarizer(sparse_output=True)
    inputs = features.fit_transform(rivals.cleaned([row["text"] for row in train]))
    svm = OneVsRestClassifier(LinearSVC(C=0.5)).fit(inputs, marks.fit_transform(map(_labels, train)))
    return lambda texts: marks.classes_[svm.decision_function(features.transform(rivals.cleaned(texts))).argmax(1)]


def _our_best(predictor: Predictor, texts: list[str]) -> list[Any]:
    return np.array(predictor.labels)[predictor.logits(texts).argmax(1)].tolist()


def of_rivals(data: Path, scratch: Path) -> dict[str, Any]:
    results = {}
    for name in SPELLING:
        train, test = _rows(data / name, "train"), _rows(data / name, "test")
        models = {"fasttext": _FastText(train, scratch).fit().best, "svm": _character_svm(train)}
        results[name] = {rival: [_scores(best, test)] for rival, best in models.items()}
        print(name, results[name], file=sys.stderr)
    return {"sets": results}


def of_ours(data: Path, scratch: Path) -> dict[str, Any]:
    results = {}
    for name in SPELLING:
        train, test, runs = _rows(data / name, "train"), _rows(data / name, "test"), []
        for seed in _SEEDS:
            runs.append(_scores(partial(_our_best, lightning_swem.train(train, scratch / name, seed=seed)), test))
        results[name] = {"ours": runs, "bytes": sum(path.stat().st_size for path in (scratch / name).iterdir())}
        print(name, results[name], file=sys.stderr)
    return {"sets": results}


def speed(data: Path, scratch: Path) -> dict[str, Any]:
    return {"sets": {name: _speed(data / name, scratch) for name in SPELLING_TIMED}}


def _speed(folder: Path, scratch: Path) -> dict[str, Any]:
    train, texts = _rows(folder, "train"), [row["text"] for row in _rows(folder, "test")]
    rival, cleaned = _FastText(train, scratch), rivals.cleaned(texts)
    (ours := partial(lightning_swem.train, train, scratch / "model"))()  # imports and kernels
    once = partial(lightning_swem.train, train, refit=False)
    fitting = in_turn({"ours": ours, "no_refit": once, "fasttext": rival.fit}, 3)
    predictor = Predictor.from_pretrained(scratch / "model", threads=1)
    jobs = {"ours": partial(predictor.top_k, texts, 1), "fasttext": partial(rival.model.predict, cleaned)}
    with threadpool_limits(1):
        return {"test_rows": len(texts), "fit": fitting, "scoring": in_turn(jobs, 9)}
