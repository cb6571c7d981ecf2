"""Measure learning from few labels, with a teacher and without, and store the scores in benchmarks/results.

It takes about an hour on two cores, most of it for the teachers' outputs, which are cached. `speed` needs them idle.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import lightning_swem
from benchmarks.peers import rivals
from benchmarks.peers.clock import in_turn
from benchmarks.peers.sets import Rows, train_and_test
from benchmarks.stored import RESULTS
from lightning_swem import Predictor, SWEMClassifier
from lightning_swem.core.environment import processor
from lightning_swem.distillation.transformer import Transformer
from lightning_swem.pretrained.vectors import vectors_name
from lightning_swem.runs.recipes import DATA_VARIABLE

ENCODER = rivals.TRANSFORMER
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TAUGHT = ("ag_news", "yahoo", "clinc150")
CURVED = ("ag_news", "yahoo", "dbpedia", "trec", "sst2", "yelp_polarity", "tweeteval_emotion", "clinc150")
ROWS_A_CLASS = (10, 25, 50, 100)
_DRAWS = 3
_UNLABELLED = 10_000
_SENTENCES = 60_000  # of IMDB, for the classifier to label
_TIMED_ROWS = 2000
_FASTTEXT_EXAMPLES = 50_000  # it learns next to nothing from few rows in its usual number of epochs


def rows_of(folder: Path) -> tuple[Rows, Rows]:
    """The training rows, shuffled, and the test rows. Neither has clinc150's class for all that is out of scope."""
    train, test = ([*zip(split.texts, split.labels, strict=True)] for split in train_and_test(folder))
    random.Random(0).shuffle(train)
    train, test = ([row for row in rows if row[1] != "oos"] for rows in (train, test))
    return Rows(*map(list, zip(*train, strict=True))), Rows(*map(list, zip(*test, strict=True)))


def draw_rows(train: Rows, each: int, draw: int) -> tuple[Rows, list[str]]:
    """The first so many rows of each class, or the second or third so many; and the first texts of the other rows."""
    sizes = Counter(train.labels)
    seen = Counter[str]()
    chosen = []
    others = []
    for text, label in zip(train.texts, train.labels, strict=True):
        if (seen[label] - draw * each) % sizes[label] < each:
            chosen.append((text, label))
        else:
            others.append(text)
        seen[label] += 1
    return Rows(*map(list, zip(*chosen, strict=True))), others[:_UNLABELLED]


def _train(few: Rows | None, test: Rows, **flags: Any) -> dict[str, float]:
    """The test accuracy of the command's model, and of any teacher."""
    given = {"train": few, "test": test}
    splits = {name: {"text": rows.texts, "label": rows.labels} for name, rows in given.items() if rows}
    with tempfile.TemporaryDirectory() as folder:
        lightning_swem.train(splits, folder, **flags)
        metrics = json.loads(Path(folder, "metrics.json").read_text())
    teacher = {"teacher": metrics["teacher"]["scores"]["test"]["accuracy"]} if "teacher" in metrics else {}
    return {"student": metrics["test"]["accuracy"], **teacher}


def by_encoder(data: Path) -> dict[str, Any]:
    results = {}
    for name in TAUGHT:
        train, test = rows_of(data / name)
        draws = [draw_rows(train, 10, draw) for draw in range(_DRAWS)]
        results[name] = {
            "few": [_train(few, test, teacher=ENCODER, unlabeled=texts) for few, texts in draws],
            "none": _train(None, test, teacher=ENCODER, unlabeled=draws[0][1], classes=sorted(set(train.labels))),
        }
    return results


def by_classifier(data: Path, vectors: str) -> dict[str, Any]:
    phrases, test = train_and_test(data / "sst2_phrases")
    reviews = train_and_test(data / "imdb")[0].texts
    random.Random(0).shuffle(reviews)
    sentences = (part.strip() for review in reviews for part in re.split(r"(?<=[.!?])\s+|<br />", review))
    texts = [*phrases.texts, *islice((text for text in sentences if 4 <= len(text.split()) <= 40), _SENTENCES)]
    distil = partial(_train, None, test, teacher=CLASSIFIER, unlabeled=texts)
    starts = {"sst2": None, "with_vectors": vectors}
    runs = {name: [distil(vectors=start, seed=seed) for seed in range(_DRAWS)] for name, start in starts.items()}
    return runs | {"vectors": vectors_name(vectors)}


def curve(data: Path) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name in CURVED:
        train, test = rows_of(data / name)
        results[name] = {
            each: [_beside_rivals(*draw_rows(train, each, draw), test) for draw in range(_DRAWS)]
            for each in ROWS_A_CLASS
        }
        print(name, results[name])
    return results


def _beside_rivals(few: Rows, texts: list[str], test: Rows) -> dict[str, float]:
    def ours(**options: Any) -> list[str]:
        return SWEMClassifier(validation_fraction=0, **options).fit(few.texts, few.labels).predict(test.texts).tolist()

    with tempfile.TemporaryDirectory() as scratch:
        epochs = max(25, _FASTTEXT_EXAMPLES // len(few.texts))
        fasttext = rivals.FastText(few, Path(scratch)).fit(lr=0.5, epoch=epochs, bucket=200_000)
    cleaned = rivals.cleaned(test.texts)
    predictions = {
        "ours": ours(),
        "unlabeled": ours(unlabeled=texts),
        "tfidf": rivals.tfidf(few).predict(cleaned).tolist(),
        "fasttext": fasttext.predict(cleaned),
    }
    return {system: test.accuracy(labels) for system, labels in predictions.items()}


def speed(data: Path) -> dict[str, Any]:
    """Rows a second, both on one thread."""
    results = {}
    for name in TAUGHT:
        train, test = rows_of(data / name)
        few, texts = draw_rows(train, 10, 0)
        timed = test.texts[:: len(test.texts) // _TIMED_ROWS]
        columns = {"text": few.texts, "label": few.labels}
        artifact = lightning_swem.train(columns, teacher=ENCODER, unlabeled=texts, validation_fraction=0).artifact
        student = partial(Predictor(artifact, threads=1).predict_proba, timed)
        threads = torch.get_num_threads()
        student()
        torch.set_num_threads(1)
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, LIGHTNING_SWEM_CACHE=cache):
            teacher = Transformer(ENCODER)
            teacher([(text,) for text in timed])
        torch.set_num_threads(threads)
        seconds = {"teacher": teacher.seconds, **in_turn({"student": student}, 9)}
        results[name] = {who: len(timed) / duration for who, duration in seconds.items()}
        results[name]["bytes"] = sum(map(len, artifact.files.values()))
    return results


PARTS = ("encoder", "classifier", "curve", "speed")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.teaching", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="by default all")
    root = os.environ.get(DATA_VARIABLE)
    parser.add_argument("--data", type=Path, default=root, required=not root, help=f"default: ${DATA_VARIABLE}")
    parser.add_argument("--vectors", default="glove-840b", help="300-d ones, for `classifier` (default: %(default)s)")
    arguments = parser.parse_args()
    jobs: list[Callable[[Path], Any]] = [by_encoder, partial(by_classifier, vectors=arguments.vectors), curve, speed]
    for part in arguments.parts:
        with redirect_stdout(sys.stderr):
            result = {"processor": processor(), "sets": jobs[PARTS.index(part)](arguments.data)}
        (RESULTS / f"teaching-{part}.json").write_text(json.dumps(result) + "\n")
        print(f"Stored teaching-{part}", flush=True)


if __name__ == "__main__":
    main()
