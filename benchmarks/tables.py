"""Compare with scikit-learn on tables of several text fields and side columns. It takes about ten minutes."""

import argparse
import json
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder
from sklearn.svm import LinearSVC

from benchmarks.peers.sets import add_data_argument, read_split
from benchmarks.stored import RESULTS, JsonObject
from benchmarks.validation import Rows, is_right, quietly
from lightning_swem import Predictor

PRECISION = 0.85
_SIDE_WEIGHT = 0.3


class Layout(NamedTuple):
    texts: list[str]
    categories: list[str]
    numbers: list[str]
    hierarchy: str | None = None
    seeds: int = 1


LAYOUTS = {
    "github_issues": Layout(["title", "body"], ["repo"], [], seeds=3),
    "debian_packages": Layout(["description", "package"], ["architecture"], ["size"]),
    "library_classes": Layout(["title"], ["publisher", "kind"], ["year"], " > "),
}


def _ours(layout: Layout, rows: Rows, seed: int = 0) -> Predictor:
    return quietly(
        rows, text=layout.texts, features=layout.categories + layout.numbers, hierarchy=layout.hierarchy, seed=seed
    )


def _scikit_learn(layout: Layout, rows: Rows, test: Rows) -> np.ndarray:
    steps: list[tuple] = [("categories", OneHotEncoder(handle_unknown="ignore"), layout.categories)]
    if layout.numbers:
        steps.append(("numbers", KBinsDiscretizer(16, quantile_method="linear"), layout.numbers))
    weights = {name: _SIDE_WEIGHT for name, *_ in steps}
    for name in layout.texts:
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2, sublinear_tf=True)
        steps.append((f"{name} words", TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), name))
        steps.append((f"{name} characters", characters, name))
    model = make_pipeline(ColumnTransformer(steps, transformer_weights=weights), LinearSVC(C=0.5))
    blanks = dict.fromkeys(layout.texts + layout.categories, "") | dict.fromkeys(layout.numbers, 0)
    model.fit(pd.DataFrame(rows).fillna(blanks), [row["label"] for row in rows])
    return model.predict(pd.DataFrame(test).fillna(blanks))


def _abstention(model: Predictor, test: Rows, separator: str) -> JsonObject:
    answers = model.predict(test, threshold=model.threshold_for(PRECISION))
    given = [(answer, row["label"]) for answer, row in zip(answers, test, strict=True) if answer]
    depths = np.bincount([answer.count(separator) for answer, _ in given])
    hits = sum(f"{label}{separator}".startswith(f"{answer}{separator}") for answer, label in given)
    return {
        "coverage": len(given) / len(test),
        "precision": hits / len(given),
        "by_level": (depths / len(test)).tolist(),
    }


def _test_split(layout: Layout, folder: Path) -> JsonObject:
    rows = read_split(folder, "train")
    test = read_split(folder, "test")
    models = [_ours(layout, rows, seed) for seed in range(layout.seeds)]
    result: JsonObject = {"ours": [float(is_right(model, test).mean()) for model in models]}
    if layout.hierarchy:  # with hundreds of classes, the SVM takes too long
        return result | {"abstention": _abstention(models[0], test, layout.hierarchy)}
    return result | {
        "scikit_learn": float(np.mean(_scikit_learn(layout, rows, test) == [row["label"] for row in test]))
    }


def _new_repositories(folder: Path) -> JsonObject:
    """Leave each repository out in turn, of the training and test rows together. Return the means of macro-F1."""
    layout = LAYOUTS["github_issues"]
    rows = read_split(folder, "train") + read_split(folder, "test")
    scores = []
    for repo in sorted({row["repo"] for row in rows}):
        kept = [row for row in rows if row["repo"] != repo]
        test = [row for row in rows if row["repo"] == repo]
        answers = _ours(layout, kept).predict(test), _scikit_learn(layout, kept, test)
        scores.append([f1_score([row["label"] for row in test], given, average="macro") for given in answers])
    ours, theirs = np.mean(scores, axis=0).tolist()
    return {"ours": [ours], "scikit_learn": theirs}


def main() -> None:
    parts = (*LAYOUTS, "new_repositories")
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in arguments.parts:
        if part in LAYOUTS:
            result = _test_split(LAYOUTS[part], arguments.data / part)
        else:
            result = _new_repositories(arguments.data / "github_issues")
        (RESULTS / f"tables-{part}.json").write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main()
