"""Measure pair models' speed against a cross-encoder, and their use in a search for duplicates."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors

import lightning_swem
from benchmarks.peers.clock import in_turn
from benchmarks.peers.sets import read_split
from benchmarks.stored import RESULTS, JsonObject
from lightning_swem import Predictor
from lightning_swem.core.environment import processor
from lightning_swem.pretrained.vectors import resolve_vectors
from lightning_swem.runs.recipes import DATA_VARIABLE

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CANDIDATES = 10
_TIMED_PAIRS = 2000


def _speed(models: dict[str, Path], rows: list[JsonObject]) -> dict[str, float]:
    """Return each model's pairs per second, on one thread."""
    from sentence_transformers import CrossEncoder

    pairs = [(row["text"], row["text_pair"]) for row in rows[:: len(rows) // _TIMED_PAIRS]]
    jobs: dict[str, Callable[[], object]] = {}
    for name, folder in models.items():
        predictor = Predictor.from_pretrained(folder, threads=1)
        jobs[name] = partial(predictor.predict, *zip(*pairs, strict=True))
    jobs["cross_encoder"] = partial(CrossEncoder(CROSS_ENCODER, device="cpu").predict, pairs)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    return {name: len(pairs) / seconds for name, seconds in in_turn(jobs, 3).items()}


def _search_task(rows: list[JsonObject]) -> tuple[list[str], dict[str, set[str]]]:
    """Return the questions to search (all second texts), and each query's duplicates among them."""
    known = dict.fromkeys(row["text_pair"] for row in rows)
    duplicates: dict[str, set[str]] = {}
    for row in rows:
        if row["label"] == "duplicate" and row["text"] not in known:
            duplicates.setdefault(row["text"], set()).add(row["text_pair"])
    return list(known), duplicates


def _nearest(
    known: list[str], queries: list[str], encode: Callable[[list[str]], np.ndarray] | None = None
) -> np.ndarray:
    """Return the nearest known texts (queries, CANDIDATES), by TF-IDF unless `encode` is given."""
    encode = encode or TfidfVectorizer(sublinear_tf=True).fit(known).transform
    index = NearestNeighbors(n_neighbors=CANDIDATES, metric="cosine").fit(encode(known))
    return np.array(known, object)[index.kneighbors(encode(queries), return_distance=False)]


def _candidate_pairs(rows: list[JsonObject]) -> list[dict[str, str]]:
    """Label the search's own candidates, as the guide does. An unlabelled candidate counts as a negative."""
    known, duplicates = _search_task(rows)
    return [
        {"text": query, "text_pair": text, "label": "duplicate" if text in duplicates[query] else "other"}
        for query, fetched in zip(duplicates, _nearest(known, [*duplicates]), strict=True)
        for text in fetched
    ]


def _search(models: dict[str, Path], rows: list[JsonObject]) -> JsonObject:
    """Measure how often a question's duplicate is ranked first."""
    known, duplicates = _search_task(rows)
    queries = list(duplicates)
    fetched = _nearest(known, queries)

    def hits(found: np.ndarray) -> float:
        return float(np.mean([bool(right & {*row}) for right, row in zip(duplicates.values(), found, strict=True)]))

    result = {"queries": len(queries), "known": len(known), "tfidf": hits(fetched[:, :1]), "fetched": hits(fetched)}
    for name, folder in models.items():
        model = Predictor.from_pretrained(folder)
        probabilities = model.predict_proba(
            [query for query in queries for _ in range(CANDIDATES)], fetched.ravel().tolist()
        )
        best = probabilities[:, model.labels.index("duplicate")].reshape(fetched.shape).argmax(1, keepdims=True)
        result[f"embed_{name}"] = hits(_nearest(known, queries, model.encode)[:, :1])
        result[f"reranked_{name}"] = hits(np.take_along_axis(fetched, best, 1))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", default="glove-840b", help="a file or an alias (default: %(default)s)")
    vectors = resolve_vectors(parser.parse_args().vectors)
    folder = Path(os.environ[DATA_VARIABLE], "quora")
    with tempfile.TemporaryDirectory() as scratch:
        models = {name: Path(scratch, name) for name in ("default", "vectors")}
        train = partial(lightning_swem.train, folder, pair_features="symmetric")
        train(models["default"])  # warms up the imports and kernels
        jobs = {
            "default": partial(train, models["default"]),
            "vectors": partial(train, models["vectors"], vectors=vectors),
        }
        result = {"processor": processor(), "training_seconds": in_turn(jobs, 1)}
        rows = read_split(folder, "test")
        result["pairs_per_second"] = _speed(models, rows)
        models["searched"] = Path(scratch, "searched")
        lightning_swem.train(
            _candidate_pairs(read_split(folder, "train")), models["searched"], pair_features="symmetric"
        )
        result["search"] = _search(models, rows)
    (RESULTS / "pairs.json").write_text(json.dumps(result) + "\n")
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
