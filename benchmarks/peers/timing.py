"""Measure speed and size on one dataset. Values are seconds, unless their names say otherwise."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from threadpoolctl import threadpool_limits

from benchmarks.peers import rivals
from benchmarks.peers.clock import busy_process, in_turn
from benchmarks.peers.scoring import CALLS, SHORT_TEXT
from benchmarks.peers.sets import Rows, train_and_test
from benchmarks.stored import JsonObject
from lightning_swem import Predictor, SWEMClassifier
from lightning_swem.inference.engine import load_network
from lightning_swem.kernels.pooling import pool
from lightning_swem.pretrained.models import resolve_tokenizer
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer

SUBWORD_TOKENIZERS = (
    rivals.TRANSFORMER,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "FacebookAI/roberta-base",
)
_FIRST_PREDICTION = {
    "ours": "from lightning_swem import Predictor as Model",
    "model2vec": "from model2vec.inference import StaticModelPipeline as Model",
}
_COMMAND = str(Path(sys.executable).with_name("lightning-swem"))


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def measure(folder: Path, settings: JsonObject, vectors: Any, static: str, scratch: Path) -> JsonObject:
    """Time every classifier. `settings` are fastText's tuned arguments."""
    train, test = train_and_test(folder)
    fasttext = rivals.FastText(train, scratch)
    fitted: dict[str, Any] = {}

    def fit(name: str, **options: Any) -> None:
        fitted[name] = SWEMClassifier(threads=rivals.THREADS, **options).fit(train.texts, train.labels)

    def fit_beside_a_busy_process() -> None:
        with busy_process():
            fit("ours")

    fit("ours")  # warms up the imports and kernels
    quick: dict[str, Any] = {
        "ours": partial(fit, "ours"),
        "fasttext": partial(fasttext.fit, **settings),
        "one_epoch": partial(fit, "one_epoch", epochs=1),
        "vectors": partial(fit, "vectors", vectors=vectors),
        "busy": fit_beside_a_busy_process,
    }
    slow = {
        "tfidf": lambda: fitted.update(tfidf=rivals.tfidf(train)),
        "model2vec": lambda: fitted.update(model2vec=rivals.model2vec(train, static)),
    }
    fitting = in_turn(quick, 7) | in_turn(slow, 1)
    for name in ("ours", "vectors", "model2vec"):
        fitted[name].save_pretrained(str(scratch / name))
    return {
        "test_rows": len(test.texts),
        "fit": fitting,
        "one_epoch_accuracy": test.accuracy(fitted["one_epoch"].predict(test.texts).tolist()),
        **_scoring(test, fasttext, fitted, scratch),
        "first_prediction": _first_prediction(scratch),
        "compressed": {name: _compressed(scratch / name, test) for name in ("ours", "vectors")},
        "subwords": {name: _subwords(name, train.texts) for name in SUBWORD_TOKENIZERS},
        "bytes_per_second": _bandwidth(Predictor.from_pretrained(scratch / "vectors"), test),
    }


def _scoring(test: Rows, fasttext: rivals.FastText, fitted: dict[str, Any], scratch: Path) -> JsonObject:
    one, two = (Predictor.from_pretrained(scratch / "ours", threads=threads) for threads in (1, 2))
    wide = Predictor.from_pretrained(scratch / "vectors", threads=1)
    cleaned = rivals.cleaned(test.texts)
    quick = {
        "ours": partial(one.predict, test.texts),
        "two_threads": partial(two.predict, test.texts),
        "vectors": partial(wide.predict, test.texts),
        "fasttext": partial(fasttext.model.predict, cleaned),
    }
    slow = {
        "tfidf": partial(fitted["tfidf"].predict, cleaned),
        "model2vec": partial(fitted["model2vec"].predict, test.texts),
    }
    single = {
        "ours": lambda: [two.predict([SHORT_TEXT]) for _ in range(CALLS)],
        "vectors": lambda: [wide.predict([SHORT_TEXT]) for _ in range(CALLS)],
        "fasttext": lambda: [fasttext.model.predict(SHORT_TEXT) for _ in range(CALLS)],
    }
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    with threadpool_limits(1):
        scoring = in_turn(quick, 21) | in_turn(slow, 3)
    del os.environ["TOKENIZERS_PARALLELISM"]
    return {"scoring": scoring, "one_text": {name: total / CALLS for name, total in in_turn(single, 11).items()}}


def _first_prediction(scratch: Path) -> dict[str, float]:
    def start(name: str) -> None:
        code = f"{_FIRST_PREDICTION[name]}; Model.from_pretrained({str(scratch / name)!r}).predict([{SHORT_TEXT!r}])"
        _run(sys.executable, "-c", code)

    return in_turn({name: partial(start, name) for name in _FIRST_PREDICTION}, 5)


def _compressed(model: Path, test: Rows) -> JsonObject:
    small = model.with_name(f"{model.name}-compressed")
    _run(_COMMAND, "export", model, "--compress", "--output", small)
    return {
        "bytes": [sum(path.stat().st_size for path in folder.iterdir()) for folder in (model, small)],
        "accuracy": [test.accuracy(Predictor.from_pretrained(folder).predict(test.texts)) for folder in (model, small)],
    }


def _subwords(name: str, texts: list[str]) -> dict[str, float]:
    """Time a subword tokenizer on one thread. Our word cache is empty for "first", and full for "again"."""
    ours: Any = resolve_tokenizer(name)
    theirs = tokenizers.Tokenizer.from_str(json.dumps(ours.definition))
    results: dict[str, Any] = {}
    Tokenizer.from_dict(ours.to_dict()).encode(texts[:9])  # loads the kernels
    ours.encode([""])  # loads the tokenizer, which is not timed for `tokenizers` either
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    jobs = {
        "first": lambda: results.update(ours=ours.encode(texts)),
        "again": lambda: ours.encode(texts),
        "tokenizers": lambda: results.update(theirs=theirs.encode_batch_fast(texts)),
    }
    seconds = in_turn(jobs, 1)
    del os.environ["TOKENIZERS_PARALLELISM"]
    if not np.array_equal(results["ours"].ids, Ragged.from_lists([text.ids for text in results["theirs"]]).ids):
        raise AssertionError(f"our ids are not those of {name}")
    return seconds


def _bandwidth(predictor: Predictor, test: Rows) -> dict[str, float]:
    """Return the bytes per second of reading 1 GB, pooling real texts, and pooling random rows of a 1 GB table."""
    table = load_network(predictor.artifact).encoder.table
    texts = predictor.artifact.tokenizer.encode(test.texts)
    large = np.ones((2**30 // table[0].nbytes, table.shape[1]), np.float32)
    random_ids = np.random.default_rng(0).integers(len(large), size=len(texts.ids), dtype=np.int32)
    jobs: dict[str, Any] = {
        "memory": large.max,
        "real_texts": partial(pool, table, texts.ids, texts.offsets, "concat", 1),
        "random_rows": partial(pool, large, random_ids, texts.offsets, "concat", 1),
    }
    read = {"memory": large.nbytes} | dict.fromkeys(("real_texts", "random_rows"), len(random_ids) * table[0].nbytes)
    return {name: read[name] / seconds for name, seconds in in_turn(jobs, 5).items()}
