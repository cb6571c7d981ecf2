"""Compare with the two rivals that have character n-grams, on names, other languages, typos and many labels."""

import random
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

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
from benchmarks.peers.sets import SPELLING, SPELLING_TIMED, read_split
from benchmarks.stored import JsonObject
from lightning_swem import Predictor

_SEEDS = (0, 1, 2)
_FASTTEXT = {"wordNgrams": 2, "minn": 2, "maxn": 5, "dim": 50, "epoch": 25, "lr": 0.5, "bucket": 500_000}
_TYPO_RATE = 0.3
Rows = list[JsonObject]
Classify = Callable[[list[str]], Iterable[object]]  # gives each text's top label


def with_typos(texts: list[str]) -> list[str]:
    """Drop, double or swap an inner letter in some of the words of four letters or more."""
    generator = random.Random(0)

    def mistyped(match: re.Match[str]) -> str:
        word = match[0]
        if generator.random() >= _TYPO_RATE:
            return word
        at = generator.randrange(1, len(word) - 1)
        letter, following = word[at], word[at + 1]
        typo = generator.choice([following, letter + letter + following, following + letter])
        return word[:at] + typo + word[at + 2 :]

    return [re.sub(r"[^\W\d_]{4,}", mistyped, text) for text in texts]


def _labels(row: JsonObject) -> list[str]:
    return list(map(str, row["label"] if isinstance(row["label"], list) else [row["label"]]))


def _scores(classify: Classify, test: Rows) -> list[float]:
    """Return the top-1 accuracy without and with typos."""
    texts = [row["text"] for row in test]
    scores = []
    for inputs in (texts, with_typos(texts)):
        right = sum(str(label) in _labels(row) for label, row in zip(classify(inputs), test, strict=True))
        scores.append(right / len(test))
    return scores


class _FastText:
    def __init__(self, train: Rows, scratch: Path) -> None:
        self._classes = sorted({label for row in train for label in _labels(row)})
        self._file = scratch / "fasttext.txt"
        tags = {label: f"__label__{place} " for place, label in enumerate(self._classes)}
        rows = zip(train, rivals.cleaned([row["text"] for row in train]), strict=True)
        lines = [f"{''.join(map(tags.__getitem__, _labels(row)))}{text}\n" for row, text in rows]
        random.Random(0).shuffle(lines)
        self._file.write_text("".join(lines), encoding="utf-8", errors="replace")

    def fit(self) -> "_FastText":
        self.model = fasttext.train_supervised(str(self._file), thread=rivals.THREADS, verbose=0, **_FASTTEXT)
        return self

    def classify(self, texts: list[str]) -> list[str]:
        tags = self.model.predict(rivals.cleaned(texts))[0]
        return [self._classes[int(tag.removeprefix("__label__"))] for (tag,) in tags]


def _character_svm(train: Rows) -> Classify:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\S+")
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2)
    features = make_union(words, characters)
    binarizer = MultiLabelBinarizer(sparse_output=True)
    inputs = features.fit_transform(rivals.cleaned([row["text"] for row in train]))
    svm = OneVsRestClassifier(LinearSVC(C=0.5)).fit(inputs, binarizer.fit_transform(map(_labels, train)))
    return lambda texts: binarizer.classes_[svm.decision_function(features.transform(rivals.cleaned(texts))).argmax(1)]


def _top_labels(predictor: Predictor, texts: list[str]) -> list[object]:
    return np.array(predictor.labels)[predictor.logits(texts).argmax(1)].tolist()


def of_rivals(data: Path, scratch: Path) -> JsonObject:
    results = {}
    for name in SPELLING:
        train, test = read_split(data / name, "train"), read_split(data / name, "test")
        models = {"fasttext": _FastText(train, scratch).fit().classify, "svm": _character_svm(train)}
        results[name] = {rival: [_scores(classify, test)] for rival, classify in models.items()}
        print(name, results[name], file=sys.stderr)
    return {"sets": results}


def of_ours(data: Path, scratch: Path) -> JsonObject:
    results = {}
    for name in SPELLING:
        train, test = read_split(data / name, "train"), read_split(data / name, "test")
        runs = []
        for seed in _SEEDS:
            predictor = lightning_swem.train(train, scratch / name, seed=seed)
            runs.append(_scores(partial(_top_labels, predictor), test))
        results[name] = {"ours": runs, "bytes": sum(path.stat().st_size for path in (scratch / name).iterdir())}
        print(name, results[name], file=sys.stderr)
    return {"sets": results}


def speed(data: Path, scratch: Path) -> JsonObject:
    return {"sets": {name: _speed(data / name, scratch) for name in SPELLING_TIMED}}


def _speed(folder: Path, scratch: Path) -> JsonObject:
    train = read_split(folder, "train")
    texts = [row["text"] for row in read_split(folder, "test")]
    rival = _FastText(train, scratch)
    cleaned = rivals.cleaned(texts)
    ours = partial(lightning_swem.train, train, scratch / "model")
    ours()  # warms up the imports and kernels
    fitting = in_turn({"ours": ours, "fasttext": rival.fit}, 3)
    predictor = Predictor.from_pretrained(scratch / "model", threads=1)
    jobs = {"ours": partial(predictor.top_k, texts, 1), "fasttext": partial(rival.model.predict, cleaned)}
    single = {
        "ours": lambda: [predictor.predict([text]) for text in texts],
        "fasttext": lambda: list(map(rival.model.predict, cleaned)),
    }
    with threadpool_limits(1):
        one_text = {name: seconds / len(texts) for name, seconds in in_turn(single, 9).items()}
        return {"test_rows": len(texts), "fit": fitting, "scoring": in_turn(jobs, 9), "one_text": one_text}
