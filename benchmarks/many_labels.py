"""Compare with Omikuji on `library_subjects`, and train on ten times as many synthetic rows and labels. Linux only.

Each job is a process of its own with one thread, so that its CPU time and peak memory are its own.
"""

import argparse
import json
import logging
import os
import random
import resource
import string
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.peers.sets import add_data_argument, read_split
from benchmarks.stored import RESULTS, JsonObject
from lightning_swem.core.environment import processor

Rows = list[JsonObject]
TopFive = Callable[[list[str]], list[list[str]]]
SYNTHETIC_SIZES = ((90_000, 25_000), (900_000, 250_000))  # rows and labels
_TOP = 5


def _ours(rows: Rows, scratch: Path) -> TopFive:
    from lightning_swem import Predictor, train

    train(rows, scratch / "model")
    predictor = Predictor.from_pretrained(scratch / "model", threads=1)
    return lambda texts: [[str(label) for label, _ in top] for top in predictor.top_k(texts, _TOP)]


def _omikuji(rows: Rows, scratch: Path) -> TopFive:
    import omikuji
    from sklearn.datasets import dump_svmlight_file
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import MultiLabelBinarizer

    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    binarizer = MultiLabelBinarizer(sparse_output=True)
    features = vectorizer.fit_transform([row["text"] for row in rows]).sorted_indices()
    labels = binarizer.fit_transform([row["label"] for row in rows])
    with (scratch / "rows.txt").open("wb") as file:
        file.write(f"{len(rows)} {features.shape[1]} {labels.shape[1]}\n".encode())
        dump_svmlight_file(features, labels, file, multilabel=True)
    model = omikuji.Model.train_on_data(str(scratch / "rows.txt"), n_threads=1)
    model.save(str(scratch / "model"))

    def top_five(texts: list[str]) -> list[list[str]]:
        if len(texts) == 1:  # the untimed first call
            model.densify_weights(0.05)
        tops = (
            model.predict(zip(row.indices, row.data, strict=True), top_k=_TOP) for row in vectorizer.transform(texts)
        )
        return [[binarizer.classes_[label] for label, _ in top] for top in tops]

    return top_five


def _synthetic(count: int, labels: int, seed: int) -> Rows:
    """Return rows with three labels. Each gives two of its four words, and four more words are mostly frequent ones."""
    generator = random.Random(0)
    words = ["".join(generator.choices(string.ascii_lowercase, k=generator.randint(3, 9))) for _ in range(labels)]
    topics = [generator.sample(words, 4) for _ in range(labels)]
    generator.seed(seed)
    rows = []
    for row in range(count):
        own = {row % labels, *(int(labels * generator.random() ** 3) for _ in range(2))}
        text = [word for label in own for word in generator.sample(topics[label], 2)]
        text += [words[int(labels * generator.random() ** 3)] for _ in range(4)]
        rows.append({"text": " ".join(generator.sample(text, len(text))), "label": [f"c{label}" for label in own]})
    return rows


def _job(fit: Callable[[Rows, Path], TopFive], source: Path | tuple[int, int]) -> JsonObject:
    """Train and save, and then score. The time includes the imports, and the memory the rows."""
    logging.disable(logging.WARNING)
    if isinstance(source, Path):
        rows, test = (
            [{key: row[key] for key in ("text", "label")} for row in read_split(source, name)]
            for name in ("train", "test")
        )
    else:
        rows, test = _synthetic(*source, 1), _synthetic(10_000, source[1], 2)
    texts = [row["text"] for row in test]
    with tempfile.TemporaryDirectory() as scratch:
        start = time.process_time()
        top_five = fit(rows, Path(scratch))
        seconds = time.process_time() - start
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        size = sum(path.stat().st_size for path in Path(scratch, "model").iterdir())
        top_five(texts[:1])
        top_five(texts[:1000])
        start = time.process_time()
        tops = top_five(texts)
        speed = len(texts) / (time.process_time() - start)
    hits = [[label in row["label"] for label in top] for top, row in zip(tops, test, strict=True)]
    return {
        "rows": len(rows),
        "labels": len({label for row in rows for label in row["label"]}),
        **{f"precision_at_{k}": sum(sum(row[:k]) for row in hits) / k / len(hits) for k in (1, _TOP)},
        "cpu_seconds": seconds,
        "peak_bytes": peak,
        "model_bytes": size,
        "texts_per_second": speed,
    }


def _in_new_process(fit: Callable[[Rows, Path], TopFive], source: Path | tuple[int, int]) -> JsonObject:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_job, fit, source).result()


def main() -> None:
    parts = ("subjects", "synthetic")
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    _in_new_process(_ours, (3000, 1000))  # which compiles the kernels
    for part in arguments.parts:
        if part == "subjects":
            folder = arguments.data / "library_subjects"
            runs = [_in_new_process(fit, folder) for fit in (_ours, _omikuji)]
        else:
            runs = [_in_new_process(_ours, size) for size in SYNTHETIC_SIZES]
        (RESULTS / f"many-labels-{part}.json").write_text(json.dumps({"processor": processor(), "runs": runs}) + "\n")


if __name__ == "__main__":
    main()
