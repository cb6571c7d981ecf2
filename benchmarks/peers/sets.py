"""The datasets that the classifiers are compared on."""

import argparse
import gzip
import json
import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.stored import JsonObject
from lightning_swem.runs.recipes import DATA_VARIABLE

TWELVE = (
    *("yelp_polarity", "yelp_full", "imdb", "ag_news", "dbpedia", "yahoo"),
    *("mr", "subj", "trec", "sst1", "sst2", "tweeteval_emotion"),
)
OTHERS = ("clinc150", "waimai")  # many classes, and Chinese; the mean leaves them out
SPELLING = (
    *("surnames", "langid_tatoeba", "cooking", "job_titles", "hwu64", "clinc150"),
    *("rusentiment", "nsmc_ko", "tweets_ar", "trec"),
)
SPELLING_TIMED = ("langid_tatoeba", "cooking")
TIMED = ("yelp_polarity", "imdb")


@dataclass(frozen=True)
class Rows:
    texts: list[str]
    labels: list[str]

    def tenths(self) -> tuple["Rows", "Rows"]:
        """Split off every tenth row, and return the rest and those."""
        rest = [row for row in range(len(self.texts)) if row % 10]
        kept = Rows([self.texts[row] for row in rest], [self.labels[row] for row in rest])
        return kept, Rows(self.texts[::10], self.labels[::10])

    def accuracy(self, predicted: list[str]) -> float:
        return sum(ours == theirs for ours, theirs in zip(predicted, self.labels, strict=True)) / len(predicted)


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    root = os.environ.get(DATA_VARIABLE)
    description = f"a folder with a subfolder for each dataset (default: ${DATA_VARIABLE})"
    parser.add_argument("--data", type=Path, default=root, required=not root, help=description)


def read_split(folder: Path, split: str) -> list[JsonObject]:
    with gzip.open(folder / f"{split}.jsonl.gz") as file:
        return list(map(json.loads, file))


def train_and_test(folder: Path) -> tuple[Rows, Rows]:
    """Read a dataset, without any validation file. One that has no test file is tested on every tenth row."""
    train = _labelled_rows(folder, "train")
    if (folder / "test.jsonl.gz").exists():
        return train, _labelled_rows(folder, "test")
    return train.tenths()


def _labelled_rows(folder: Path, split: str) -> Rows:
    rows = read_split(folder, split)
    return Rows([row["text"] for row in rows], [str(row["label"]) for row in rows])
