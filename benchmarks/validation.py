"""Compare the scores and promises that `train` prints with what new rows show. It takes about ten minutes."""

import argparse
import io
import json
import logging
import random
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks.peers.sets import add_data_argument, read_split
from benchmarks.stored import RESULTS, JsonObject
from lightning_swem import InputError, Predictor, TextDataModule, train

DRAWN_SETS = ("ag_news", "dbpedia", "subj")
SIZES = (1000, 3000)
DRAWS = 20
PRECISION = 0.95
_NEW_ROWS = 7000
Rows = list[JsonObject]


def quietly(data: object, output: str | None = None, **flags: object) -> Predictor:
    with redirect_stdout(io.StringIO()):
        return train(data, output, **flags)


def shuffled(rows: Rows, seed: int) -> Rows:
    return random.Random(seed).sample(rows, len(rows))


def is_right(model: Predictor, rows: Rows) -> np.ndarray:
    pairs = [row["text_pair"] for row in rows] if model.takes_pairs else None
    return np.array(model.predict(rows, pairs), object) == [row["label"] for row in rows]


def _printed(model: Predictor, metric: str = "accuracy") -> JsonObject:
    metrics = json.loads(model.artifact.files["metrics.json"]) if "metrics.json" in model.artifact.files else {}
    if "validation" not in metrics:
        return {"printed": None}
    return {"printed": metrics["validation"][metric], "interval": metrics["intervals"]["validation"][metric]}


def _case(model: Predictor, new_rows: Rows) -> JsonObject:
    return _printed(model) | {"new": float(is_right(model, new_rows).mean())}


def _warm_starts(data: Path) -> Iterator[tuple[str, JsonObject]]:
    rows = shuffled(read_split(data / "ag_news", "train"), 0)
    with tempfile.TemporaryDirectory() as folder:
        quietly(rows[:1000], folder)
        for name, count in {"the same 1,000 rows": 1000, "those and 2,000 more": 3000}.items():
            yield f"ag_news, `--from-model` on {name}", _case(quietly(rows[:count], from_model=folder), rows[3000:])


def _related_rows(data: Path) -> Iterator[tuple[str, JsonObject]]:
    generator = random.Random(0)
    reviews = shuffled(read_split(data / "mr", "train"), 0)
    linked = [row | {"text": f"{row['text']} https://t.co/{generator.getrandbits(40):x}"} for row in 3 * reviews[:1000]]
    yield "mr, 1,000 rows three times with other links", _case(quietly(linked), reviews[1000:])

    pairs = []
    for number, question in enumerate(read_split(data / "trec", "train")[:1100]):
        label = generator.choice("ab")
        answers = generator.sample(reviews, 10 if number < 100 else 1)
        pairs += [{"text": question["text"], "text_pair": answer["text"], "label": label} for answer in answers]
    yield "100 questions, ten pairs and a random label each", _case(quietly(pairs[:1000]), pairs[1000:])

    folder = data / "debian_packages"
    model = quietly(read_split(folder, "train"), text="description,package", group="source", refit=False)
    yield "debian_packages, `--group source`", _case(model, read_split(folder, "test"))

    issues = read_split(data / "github_issues", "train")
    for repo in sorted({row["repo"] for row in issues}):
        model = quietly([row for row in issues if row["repo"] != repo], text="title,body", group="repo")
        yield (
            f"github_issues without {repo}, `--group repo`",
            _case(model, [row for row in issues if row["repo"] == repo]),
        )


def _thresholds(data: Path) -> Iterator[tuple[str, JsonObject]]:
    rows = shuffled(read_split(data / "goemotions", "train"), 0)
    new_rows = rows[-_NEW_ROWS:]
    for count in (150, 1000):
        model = quietly(rows[:count])
        marks = MultiLabelBinarizer().fit(row["label"] for row in rows).transform
        score = f1_score(marks(row["label"] for row in new_rows), marks(model.predict(new_rows)), average="macro")
        yield f"goemotions, {count:,} rows (macro-F1)", _printed(model, "macro_f1") | {"new": float(score)}


def _rare_labels() -> JsonObject:
    """Count the rows that are held out of made-up data."""
    generator = random.Random(0)

    def held_out(labels: list) -> int:
        texts = [" ".join(f"w{generator.randrange(10_000)}" for _ in range(6)) for _ in labels]
        return len(TextDataModule(texts, labels).corpus.splits["validation"])

    tags = [[f"t{generator.randrange(5000)}" for _ in range(2)] for _ in range(15_000)]
    return {"classes": held_out([f"c{row // 3}" for row in range(90_000)]), "tags": held_out(tags)}


def _unbounded_threshold(rows: Rows, seed: int) -> float:
    """Return the lowest threshold that reached the precision on the held-out rows, with one error added."""
    held = TextDataModule(rows, seed=seed).corpus.splits["validation"]
    model = quietly(rows, seed=seed, refit=False)
    confidence = model.predict_proba(held.texts).max(1)
    order = np.argsort(-confidence)
    hits = (np.array(model.predict(held.texts), object) == held.labels)[order].cumsum()
    return float(confidence[order][hits >= PRECISION * np.arange(2, len(hits) + 2)].min(initial=2))


def _draw(pool: Rows, size: int, seed: int) -> JsonObject:
    rows = shuffled(pool, seed)
    new_rows = rows[size : size + _NEW_ROWS]
    model = quietly(rows[:size], seed=seed)
    hits = is_right(model, new_rows)
    confidence = model.predict_proba(new_rows).max(1)

    def outcome(threshold: float) -> JsonObject | None:
        answered = hits[confidence >= threshold]
        return {"coverage": len(answered) / len(hits), "precision": float(answered.mean())} if len(answered) else None

    result = _printed(model) | {"new": float(hits.mean())}
    try:
        result["promised"] = outcome(model.threshold_for(PRECISION))
    except InputError:
        result["promised"] = None
    if size == max(SIZES):
        result["unbounded"] = outcome(_unbounded_threshold(rows[:size], seed))
    return result


def measure(part: str, data: Path) -> JsonObject:
    if part == "inputs":
        return dict(case for cases in (_warm_starts, _related_rows, _thresholds) for case in cases(data))
    if part == "rare_labels":
        return _rare_labels()
    pools = {name: read_split(data / name, "train") for name in DRAWN_SETS}
    return {
        name: {size: [_draw(pool, size, seed) for seed in range(DRAWS)] for size in SIZES}
        for name, pool in pools.items()
    }


def main() -> None:
    parts = ("inputs", "rare_labels", "draws")
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in arguments.parts:
        (RESULTS / f"validation-{part}.json").write_text(json.dumps(measure(part, arguments.data)) + "\n")


if __name__ == "__main__":
    main()
