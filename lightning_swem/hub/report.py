"""What a finished run knows of itself, for the console, the card and `metrics.json`."""

from dataclasses import dataclass, field
from typing import Any

METRIC_TITLES = {
    **{"accuracy": "accuracy", "macro_f1": "macro-F1", "f1": "F1", "map": "MAP", "mrr": "MRR"},
    "reconstruction_loss": "reconstruction loss",  # an embedder's
}


def format_metric(name: str, value: float) -> str:
    return f"{value:.4f}" if name in ("map", "mrr", "reconstruction_loss") else f"{value:.2%}"


def describe_scores(scores: dict[str, float]) -> str:
    return ", ".join(f"{METRIC_TITLES[name]} {format_metric(name, value)}" for name, value in scores.items())


@dataclass(frozen=True)
class RunReport:
    data: str
    rows: dict[str, int]  # by split
    vectors: str | None
    vector_coverage: dict[str, float] | None  # the share of training "tokens" and distinct "words"
    seed: int
    epochs: int
    best_epoch: int  # from 1
    scores: dict[str, dict[str, float]]  # by split; under cross-validation, "test" is the folds' mean
    world_size: int
    folds: list[dict[str, float]] = field(default_factory=list)  # each one's test scores
    search: dict[str, Any] | None = None  # the "best" point of the grid, and all "trials"
    is_embedder: bool = False

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        extras = {name: value for name in ("folds", "search") if (value := getattr(self, name))}
        return {**self.scores, "world_size": self.world_size, **extras}

    def title(self, split: str) -> str:
        return f"test (mean of {len(self.folds)} folds)" if self.folds and split == "test" else split.replace("_", " ")
