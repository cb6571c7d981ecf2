"""The other classifiers, each set up as well as its users would."""

import json
import random
import re
from itertools import product
from pathlib import Path
from typing import Any

import fasttext
import numpy as np
import tokenizers
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.peers.sets import Rows
from benchmarks.stored import JsonObject
from lightning_swem.pretrained.vectors import resolve_vectors

THREADS = 2
TRANSFORMER = "sentence-transformers/all-MiniLM-L6-v2"
_TOKEN = re.compile(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+|\S")
_LARGE_BYTES = 5_000_000


def cleaned(texts: list[str]) -> list[str]:
    """Lower-case the texts, and put spaces around punctuation and Chinese characters."""
    return [" ".join(_TOKEN.findall(text.lower())) for text in texts]


class FastText:
    """A fastText classifier of `cleaned` texts. Its training file is written beforehand, so `fit` can be timed."""

    def __init__(self, train: Rows, scratch: Path) -> None:
        self._classes = sorted(set(train.labels))
        self.file = scratch / "fasttext.txt"
        rows = zip(train.labels, cleaned(train.texts), strict=True)
        lines = [f"__label__{self._classes.index(label)} {text}\n" for label, text in rows]
        random.Random(0).shuffle(lines)  # fastText reads them in order, and many sets are sorted by label
        self.file.write_text("".join(lines), encoding="utf-8", errors="replace")
        self.model: Any = None

    @classmethod
    def tuned_settings(cls, train: Rows, scratch: Path) -> JsonObject:
        """Return the learning rate and epochs that do best on a tenth of the training rows."""
        kept, held_out = train.tenths()
        trial = cls(kept, scratch)
        texts = cleaned(held_out.texts)
        epochs = (5, 15) if trial.file.stat().st_size > _LARGE_BYTES else (5, 25, 50)
        grid = [{"lr": rate, "epoch": count} for count, rate in product(epochs, (0.25, 0.5, 1.0))]
        return max(grid, key=lambda point: held_out.accuracy(trial.fit(**point).predict(texts)))

    def arguments(self, **settings: float) -> JsonObject:
        shape = {"wordNgrams": 2, "dim": min(100, max(10, len(self._classes)))}
        return {"thread": THREADS, "verbose": 0, **shape, **settings}

    def fit(self, **settings: float) -> "FastText":
        self.model = fasttext.train_supervised(str(self.file), **self.arguments(**settings))
        return self

    def predict(self, texts: list[str]) -> list[str]:
        return [self._classes[int(best.removeprefix("__label__"))] for (best,) in self.model.predict(texts)[0]]


def tfidf(train: Rows) -> Pipeline:
    """Fit TF-IDF and a linear SVM, which take `cleaned` texts."""
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\S+")
    return make_pipeline(vectorizer, LinearSVC(C=0.5)).fit(cleaned(train.texts), train.labels)


def static_model(name: str | None, scratch: Path) -> str:
    """Return `name` or, without one, the folder of a model2vec model that holds our distillation of `TRANSFORMER`.

    model2vec's own `distill` needs an older `transformers` than this package does.
    """
    if name is None and not (scratch / "static").exists():
        from model2vec import StaticModel

        vectors: Any = resolve_vectors(TRANSFORMER)
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(vectors.tokenizer.definition))
        StaticModel(np.array(vectors.table), tokenizer, normalize=True).save_pretrained(scratch / "static")
    return name or str(scratch / "static")


def model2vec(train: Rows, static: str) -> Any:
    from model2vec.train import StaticModelForClassification

    return StaticModelForClassification.from_pretrained(model_name=static).fit(train.texts, train.labels).to_pipeline()
