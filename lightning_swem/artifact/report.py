"""What is known of a model's training and scores, for the console, the card and `metrics.json`."""

from dataclasses import asdict, dataclass, field
from typing import Any

METRIC_TITLES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "f1": "F1",
    "hierarchical_f1": "hierarchical F1",
    "map": "MAP",
    "mrr": "MRR",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "pearson": "correlation",
    "spearman": "Spearman's correlation",
    "precision_at_1": "precision at 1",
    "precision_at_5": "precision at 5",
    "recall_at_1": "recall at 1",
    "recall_at_5": "recall at 5",
    "reconstruction_loss": "reconstruction loss",  # an embedder's
    "agreement": "agreement with the teacher",
}


def format_metric(name: str, value: float) -> str:
    if name in ("rmse", "mae"):  # in the target's own unit
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    is_percentage = name.endswith(("accuracy", "agreement", "f1", "_1", "_5"))
    return f"{value:.2%}" if is_percentage else f"{value:.4f}"


def format_share(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def describe_scores(scores: dict[str, float]) -> str:
    return ", ".join(f"{METRIC_TITLES[name]} {format_metric(name, value)}" for name, value in scores.items())


def describe_interval(name: str, interval: list[float]) -> str:
    return " to ".join(format_metric(name, end) for end in interval)


def describe_intervals(intervals: dict[str, list[float]]) -> str:
    parts = [f"{METRIC_TITLES[name]} {describe_interval(name, interval)}" for name, interval in intervals.items()]
    return f"95% {'intervals' if len(parts) > 1 else 'interval'}: {', '.join(parts) or 'none, with one group'}."


def class_scores(correct: float, predicted: float, actual: float) -> dict[str, float | None]:
    """Return a class's precision, recall and F1 from its counts of rows. A score over no rows is None."""
    return {
        "precision": correct / predicted if predicted else None,
        "recall": correct / actual if actual else None,
        "f1": 2 * correct / (predicted + actual) if predicted + actual else None,
    }


# Checkpoints and `card_data.json` hold the fields of these classes, so none is renamed, and a new one needs a default.
@dataclass(frozen=True)
class Training:
    data: str | None  # a Hub id, or a name without its local path
    rows: int | None
    unlabeled_rows: int
    epochs: int
    seconds: float
    hardware: str
    world_size: int
    vectors: str | None = None
    vector_coverage: dict[str, float] | None = None  # the share of training "tokens"
    base_model: str | None = None  # the one that it was warm-started from
    teacher: str | None = None
    taught_rows: int = 0  # how many of the `rows` are pseudo-labelled


@dataclass(frozen=True)
class Evaluation:
    data: str | None
    rows: int  # 0 if that was not saved
    scores: dict[str, float]
    class_counts: list[list[float]] = field(default_factory=list)  # (classes, 3): correct, predicted and actual rows
    intervals: dict[str, list[float]] = field(default_factory=dict)  # the two ends of each score's 95% interval

    def as_agreement(self, score: str) -> "Evaluation":
        """Keep one score, as agreement. Pseudo-labelled rows show nothing of how often a model is right."""
        intervals = {"agreement": self.intervals[score]} if score in self.intervals else {}
        return Evaluation(self.data, self.rows, {"agreement": self.scores[score]}, intervals=intervals)


@dataclass(frozen=True)
class Speed:
    """The throughput of `Predictor` on one thread."""

    rows_per_second: float
    characters_per_row: float
    processor: str


@dataclass(frozen=True)
class TeacherReport:
    scores: dict[str, dict[str, float]]  # by split, on those that have the user's own labels
    rows_per_second: float
    hardware: str


@dataclass(frozen=True)
class RunReport:
    training: Training | None = None
    evaluations: dict[str, Evaluation] = field(default_factory=dict)  # by split
    speed: Speed | None = None
    construction: str | None = None  # the call that makes such a module
    command: str | None = None
    best_epoch: int | None = None  # from 1
    resumed_step: int = 0
    folds: list[dict[str, float]] = field(default_factory=list)  # each one's test scores; "test" is then their mean
    search: dict[str, Any] | None = None  # the "best" point of the grid, and all "trials"
    plan: dict[str, object] | None = None  # the content of `plan.json`
    is_embedder: bool = False
    is_tuned_on_validation: bool = False  # the search chose its settings on those rows
    is_refitted: bool = False  # "validation" is then the score of a first model, which did not train on those rows
    validation_folds: int = 0  # "validation" is then the score of so many models, each on rows that it did not see
    teacher: TeacherReport | None = None
    calibration: Evaluation | None = None  # the rows that `calibrate` fitted the saved model on

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "RunReport":
        """Undo `asdict`."""
        kinds = {"training": Training, "speed": Speed, "teacher": TeacherReport, "calibration": Evaluation}
        parts = {name: kind(**saved[name]) for name, kind in kinds.items() if saved.get(name)}
        parts["evaluations"] = {split: Evaluation(**fields) for split, fields in saved["evaluations"].items()}
        return cls(**saved | parts)

    @classmethod
    def from_metrics(cls, metrics: dict[str, Any]) -> "RunReport":
        """Recover what `metrics.json` tells of a run, for a folder that was saved without its report."""
        splits = [key for key in metrics if key == "validation" or key.startswith("test")]
        return cls(
            evaluations={split: Evaluation(None, 0, metrics[split]) for split in splits},
            folds=metrics.get("folds", []),
            is_refitted="refit" in metrics,
            validation_folds=metrics.get("validation_folds", 0),
        )

    @property
    def metrics(self) -> dict[str, object]:
        """The content of `metrics.json`."""
        scores = {split: evaluation.scores for split, evaluation in self.evaluations.items()}
        optional = {
            "intervals": {split: entry.intervals for split, entry in self.evaluations.items() if entry.intervals},
            "world_size": self.training and self.training.world_size,
            "folds": self.folds,
            "search": self.search,
            "refit": self.is_refitted,
            "validation_folds": self.validation_folds,
            "teacher": self.teacher and asdict(self.teacher),
        }
        return scores | {name: value for name, value in optional.items() if value}

    @property
    def has_only_agreement(self) -> bool:
        """Whether the validation rows were pseudo-labelled."""
        return "validation" in self.evaluations and "agreement" in self.evaluations["validation"].scores

    def teacher_table(self) -> list[list[str]]:
        """Return a table, header first, of the teacher's and the model's main score on each split, and their speeds."""
        assert self.teacher
        rows = [["", "Teacher", "This model"]]
        for split, scores in self.teacher.scores.items():
            name = next(name for name in ("map", "micro_f1", "pearson", "accuracy") if name in scores)
            title = f"{self.title(split).capitalize()} {METRIC_TITLES[name]}"
            own_scores = self.evaluations[split].scores
            rows.append([title, format_metric(name, scores[name]), format_metric(name, own_scores[name])])
        if self.speed:
            rows.append(["Rows a second", f"{self.teacher.rows_per_second:,.0f}", f"{self.speed.rows_per_second:,.0f}"])
            rows.append(["On", self.teacher.hardware, "one thread"])
        return rows

    def title(self, split: str) -> str:
        if self.is_tuned_on_validation and split == "validation":
            return "validation (which the search tuned on)"
        return f"test (mean of {len(self.folds)} folds)" if self.folds and split == "test" else split.replace("_", " ")
