"""Measure `Cascade` and a budget into benchmarks/results/cascade.json. A set's own labels are the teacher."""

import argparse
import io
import json
import os
import random
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean
from time import process_time
from unittest.mock import patch

from benchmarks.peers.sets import add_data_argument, read_split
from benchmarks.stored import RESULTS, JsonObject
from lightning_swem import Cascade, Predictor, train
from lightning_swem.core.environment import processor
from lightning_swem.core.notices import without_notices

PILES = {"clinc150": 15_000, "hwu64": 8_000}
BUDGET = 5000
AGREEMENT = 0.98
SEEDS = range(5)
LONG_TRAFFIC = 100_000  # rows, drawn with replacement
DRIFT_SEEDS = range(2)  # each trains a model without some classes
DRIFT_ORDERS = range(5)  # streams for each such model
NEW_SHARE = 0.15  # of the classes, and of the changed traffic
STEADY_ROWS = 2000
CHANGED_ROWS = 8000
CALL_ROWS = 100

Labels = dict[str, str]  # by text


def pooled(folder: Path) -> Labels:
    rows = [row for split in ("train", "validation", "test") for row in read_split(folder, split)]
    return {row["text"]: row["label"] for row in rows if row["label"] != "oos"}


def replay(labels: Labels) -> Callable[[list[str]], list[str]]:
    return lambda texts: [labels[text] for text in texts]


def distil(labels: Labels, pile: int, seed: int) -> tuple[Predictor, list[str]]:
    """Return a model of a shuffled pile, with an empty cache, and the other texts."""
    texts = random.Random(seed).sample(sorted(labels), len(labels))
    with (
        tempfile.TemporaryDirectory() as cache,
        patch.dict(os.environ, LIGHTNING_SWEM_CACHE=cache),
        redirect_stdout(io.StringIO()),
    ):
        classes = sorted(set(labels.values()))
        predictor = train(teacher=replay(labels), unlabeled=texts[:pile], classes=classes, budget=BUDGET, seed=seed)
    return Predictor(predictor.artifact, threads=1), texts[pile:]


def serve(cascade: Cascade, traffic: list[str], labels: Labels) -> JsonObject:
    """Return what happens on these rows, with the number that had come when the first new alarm was raised."""
    before = cascade.summary()
    answers = []
    alarm_after = None
    for start in range(0, len(traffic), CALL_ROWS):
        answers += cascade.predict(traffic[start : start + CALL_ROWS])
        if alarm_after is None and cascade.summary()["alarms"] != before["alarms"]:
            alarm_after = len(answers)
    return {
        "saved": (cascade.summary()["own"] - before["own"]) / len(traffic),
        "agreement": fmean(answer == labels[text] for answer, text in zip(answers, traffic, strict=True)),
        "alarm_after": alarm_after,
    }


def added_microseconds(predictor: Predictor, traffic: list[str], labels: Labels) -> float:
    """Return the time that a cascade adds to each row that the model is sure of, with its audit."""

    def seconds(predict: Callable[[list[str]], object]) -> float:
        start = process_time()
        predict(sure)
        return process_time() - start

    cascade = Cascade(predictor, replay(labels), AGREEMENT, seed=0)
    is_sure = predictor.predict_proba(traffic).max(1) >= cascade.summary()["threshold"]
    sure = [text for text, keep in zip(traffic, is_sure, strict=True) if keep]
    with_cascade = min(seconds(cascade.predict) for _ in range(3))
    alone = min(seconds(predictor.predict) for _ in range(3))
    return 1e6 * (with_cascade - alone) / len(sure)


def steady(labels: Labels, pile: int, seed: int) -> JsonObject:
    start = process_time()
    predictor, traffic = distil(labels, pile, seed)
    seconds = process_time() - start
    long_traffic = random.Random(seed).choices(traffic, k=LONG_TRAFFIC)
    return {
        **serve(Cascade(predictor, replay(labels), AGREEMENT, seed=seed), traffic, labels),
        "rows": len(traffic),
        "alone": fmean(ours == labels[text] for ours, text in zip(predictor.predict(traffic), traffic, strict=True)),
        "long": serve(Cascade(predictor, replay(labels), AGREEMENT, seed=seed), long_traffic, labels),
        "microseconds": added_microseconds(predictor, traffic, labels),
        "training_seconds": seconds,
    }


def drift(labels: Labels, pile: int, seed: int) -> list[JsonObject]:
    """Train without some classes, which then come. A `closed` teacher gives each of them some old class's name."""
    generator = random.Random(seed)
    classes = sorted(set(labels.values()))
    classes = generator.sample(classes, len(classes))
    count = round(NEW_SHARE * len(classes))
    stand_ins = {label: generator.choice(classes[count:]) for label in classes[:count]}
    predictor, old = distil({text: label for text, label in labels.items() if label not in stand_ins}, pile, seed)
    new = [text for text, label in labels.items() if label in stand_ins]
    closed = {text: stand_ins.get(label, label) for text, label in labels.items()}

    def run(answers: Labels, steady_rows: int, order: int) -> JsonObject:
        cascade = Cascade(predictor, replay(answers), AGREEMENT, seed=order)
        cascade.predict(generator.choices(old, k=steady_rows))
        changed = [generator.choice(new if generator.random() < NEW_SHARE else old) for _ in range(CHANGED_ROWS)]
        return {"false_alarms": cascade.summary()["alarms"], **serve(cascade, changed, answers)}

    return [
        {
            "open": run(labels, STEADY_ROWS, order),
            "closed": run(closed, STEADY_ROWS, order),
            "closed_from_start": run(closed, 0, order),
        }
        for order in DRIFT_ORDERS
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    data = parser.parse_args().data
    sets = {}
    with without_notices():
        for name, pile in PILES.items():
            labels = pooled(data / name)
            sets[name] = {
                "steady": [steady(labels, pile, seed) for seed in SEEDS],
                "drift": [run for seed in DRIFT_SEEDS for run in drift(labels, pile, seed)],
            }
    (RESULTS / "cascade.json").write_text(json.dumps({"processor": processor(), "sets": sets}) + "\n")


if __name__ == "__main__":
    main()
