"""Measure every classifier's test accuracy on every dataset."""

import sys
from pathlib import Path

from benchmarks.peers import rivals
from benchmarks.peers.sets import OTHERS, TWELVE, train_and_test
from benchmarks.stored import JsonObject
from lightning_swem import SWEMClassifier
from lightning_swem.pretrained.vectors import resolve_vectors, vectors_name

_SEEDS = (0, 1, 2)


def of_rivals(data: Path, static: str, scratch: Path) -> JsonObject:
    results = {}
    for name in (*TWELVE, *OTHERS):
        train, test = train_and_test(data / name)
        texts = rivals.cleaned(test.texts)
        settings = rivals.FastText.tuned_settings(train, scratch)
        results[name] = {
            "fasttext": test.accuracy(rivals.FastText(train, scratch).fit(**settings).predict(texts)),
            "fasttext_settings": settings,
            "tfidf": test.accuracy(rivals.tfidf(train).predict(texts).tolist()),
            "model2vec": test.accuracy(rivals.model2vec(train, static).predict(test.texts).tolist()),
        }
        print(name, results[name], file=sys.stderr)
    return {"sets": results}


def of_ours(data: Path, vectors: str) -> JsonObject:
    sources = {"none": None, "vectors": resolve_vectors(vectors), "distilled": resolve_vectors(rivals.TRANSFORMER)}
    results: JsonObject = {}
    for name in (*TWELVE, *OTHERS):
        train, test = train_and_test(data / name)
        results[name] = {}
        for kind, source in sources.items():
            seeds = _SEEDS[:1] if kind == "distilled" else _SEEDS
            models = (
                SWEMClassifier(vectors=source, random_state=seed).fit(train.texts, train.labels) for seed in seeds
            )
            results[name][kind] = [test.accuracy(model.predict(test.texts).tolist()) for model in models]
        print(name, results[name], file=sys.stderr)
    return {"vectors": vectors_name(vectors), "sets": results}
