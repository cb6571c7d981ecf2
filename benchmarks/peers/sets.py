"""The datasets that the classifiers are compared on."""

import gzip
import json
from dataclasses import dataclass
from pathlib import Path

TWELVE = (
    *("yelp_polarity", "yelp_full", "imdb", "ag_news", "dbpedia", "yahoo"),
    *("mr", "subj", "trec", "sst1", "sst2", "tweeteval_emotion"),
)
OTHERS = ("clinc150", "waimai")  # many classes, and Chinese; they are in no mean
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
        """All rows but every tenth, and every tenth."""
        rest = [row for row in range(len(self.texts)) if row % 10]
        kept = Rows([self.texts[row] for row in rest], [self.labels[row] for row in rest])
        return kept, Rows(self.texts[::10], self.labels[::10])

    def accuracy(self, predicted: list[str]) -> float:
        return sum(ours == theirs for ours, theirs in zip(predicted, self.labels, strict=True)) / len(predicted)


def train_and_test(folder: Path) -> tuple[Rows, Rows]:
    """A set without a test file is tested on every tenth row. No classifier gets a validation file."""
    train, test = _read(folder / "train.jsonl.gz"), folder / "test.jsonl.gz"
    return (train, _read(test)) if test.exists() else train.tenths()


def _read(path: Path) -> Rows:
    with gzip.open(path) as file:
        rows = list(map(json.loads, file))
    return Rows([row["text"] for row in rows], [str(row["label"]) for row in rows])
