"""Pair models: their speed beside a cross-encoder, and their use in a search for duplicates."""

import argparse
import gzip
import json
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors

import lightning_swem
from benchmarks.peers.clock import in_turn
from benchmarks.stored import RESULTS
from lightning_swem import Predictor
from lightning_swem.core.hardware import processor
from lightning_swem.pretrained.vectors import resolve_vectors
from lightning_swem.runs.recipes import DATA_VARIABLE

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CANDIDATES, _TIMED_PAIRS = 10, 2000


def _rows(folder: Path, split: str) -> list[dict[str, Any]]:
    with gzip.open(folder / f"{split}.jsonl.gz") as file:
        return list(map(json.loads, file))


def _speed(models: dict[str, Path], rows: list[dict[str, Any]]) -> dict[str, float]:
    """Pairs a second, on one thread."""
    from sentence_transformers import CrossEncoder

    pairs = [(row["text"], row["text_pair"]) for row in rows[:: len(rows) // _TIMED_PAIRS]]
    predictors = {name: Predictor.from_pretrained(folder, threads=1) for name, folder in models.items()}
    jobs: dict[str, Any] = {name: partial(its.predict, *zip(*pairs, strict=True)) for name, its in predictors.items()}
    jobs["cross_encoder"] = partial(CrossEncoder(CROSS_ENCODER, device="cpu").predict, pairs)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    return {name: len(pairs) / seconds for name, seconds in in_turn(jobs, 3).items()}


def _task(rows: list[dict[str, Any]]) -> tuple[list[str], dict[str, set[str]]]:
    """All second questions, and for each other question that has duplicates among them, those."""
    known, wanted = dict.fromkeys(row["text_pair"] for row in rows), dict[str, set[str]]()
    for row in rows:
        if row["label"] == "duplicate" and row["text"] not in known:
            wanted.setdefault(row["text"], set()).add(row["text_pair"])
    return list(known), wanted


def _nearest(known: list[str], queries: list[str], encode: Any = None) -> np.ndarray:
    """Texts (queries, CANDIDATES), by default by TF-IDF."""
    encode = encode or TfidfVectorizer(sublinear_tf=True).fit(known).transform
    index = NearestNeighbors(n_neighbors=CANDIDATES, metric="cosine").fit(encode(known))
    return np.array(known, object)[index.kneighbors(encode(queries), return_distance=False)]


def _from_the_search(rows: list[dict[str, Any]]) -> list[dict[str, str]]:
    """As in the guide. A candidate that nobody labelled counts as no duplicate."""
    known, wanted = _task(rows)
    return [
        {"text": query, "text_pair": text, "label": "duplicate" if text in wanted[query] else "other"}
        for query, fetched in zip(wanted, _nearest(known, [*wanted]), strict=True)
        for text in fetched
    ]


def _search(models: dict[str, Path], rows: list[dict[str, Any]]) -> dict[str, Any]:
    """How often a question's duplicate comes first."""
    known, wanted = _task(rows)
    fetched = _nearest(known, queries := list(wanted))

    def hits(found: np.ndarray) -> float:
        return float(np.mean([bool(its & {*row}) for its, row in zip(wanted.values(), found, strict=True)]))

    result = {"queries": len(queries), "known": len(known), "tfidf": hits(fetched[:, :1]), "fetched": hits(fetched)}
    for name, folder in models.items():
        model = Predictor.from_pretrained(folder)
        soft_labels = model.predict_proba(
            [query for query in queries for _ in range(CANDIDATES)], fetched.ravel().tolist()
        )
        best = soft_labels[:, model.labels.index("duplicate")].reshape(fetched.shape).argmax(1, keepdims=True)
        result[f"embed_{name}"] = hits(_nearest(known, queries, model.encode)[:, :1])
        result[f"reranked_{name}"] = hits(np.take_along_axis(fetched, best, 1))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", default="glove-840b", help="a file or an alias (default: %(default)s)")
    folder, vectors = Path(os.environ[DATA_VARIABLE], "quora"), resolve_vectors(parser.parse_args().vectors)
    with tempfile.TemporaryDirectory() as scratch:
        models = {name: Path(scratch, name) for name in ("default", "vectors")}
        train = partial(lightning_swem.train, folder, pair_features="symmetric")
        train(models["default"])  # imports and kernels
        jobs = {
            "default": partial(train, models["default"]),
            "vectors": partial(train, models["vectors"], vectors=vectors),
        }
        result = {"processor": processor(), "training_seconds": in_turn(jobs, 1)}
        rows = _rows(folder, "test")
        result["pairs_per_second"] = _speed(models, rows)
        models["searched"] = Path(scratch, "searched")
        lightning_swem.train(_from_the_search(_rows(folder, "train")), models["searched"], pair_features="symmetric")
        result["search"] = _search(models, rows)
    (RESULTS / "pairs.json").write_text(json.dumps(result) + "\n")
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
