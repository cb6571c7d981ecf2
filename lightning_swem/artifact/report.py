"""What is known of a model's training and scores, for the console, the card and `metrics.json`."""

from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

METRIC_TITLES = {
    **{"accuracy": "accuracy", "macro_f1": "macro-F1", "micro_f1": "micro-F1", "f1": "F1"},
    **{"map": "MAP", "mrr": "MRR", "rmse": "RMSE", "mae": "MAE", "r2": "R2"},
    **{"pearson": "correlation", "spearman": "Spearman's correlation"},
    **{f"{name}_at_{count}": f"{name} at {count}" for name in ("precision", "recall") for count in (1, 5)},
    "reconstruction_loss": "reconstruction loss",  # an embedder's
    "agreement": "agreement with the teacher",
}


def format_metric(name: str, value: float) -> str:
    if name in ("rmse", "mae"):  # in the target's own unit
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return f"{value:.2%}" if name in ("accuracy", "agreement") or name.endswith(("f1", "_1", "_5")) else f"{value:.4f}"


def class_figures(correct: float, predicted: float, actual: float) -> dict[str, float | None]:
    """A class's precision, recall and F1, or None for one that is over no rows."""
    parts = {"precision": (correct, predicted), "recall": (correct, actual), "f1": (2 * correct, predicted + actual)}
    return {name: part / whole if whole else None for name, (part, whole) in parts.items()}


def format_share(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def describe_scores(scores: dict[str, float]) -> str:
    return ", ".join(f"{METRIC_TITLES[name]} {format_metric(name, value)}" for name, value in scores.items())


# Checkpoints hold the fields of these two classes, so a new field needs a default.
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
    base_model: str | None = None  # the one that it went on from
    teacher: str | None = None
    taught_rows: int = 0  # those of the `rows` whose labels are a teacher's


@dataclass(frozen=True)
class Evaluation:
    data: str | None
    rows: int
    scores: dict[str, float]
    class_counts: list[list[float]] = field(default_factory=list)  # each class's correct, predicted and actual rows

    def as_agreement(self, score: str) -> "Evaluation":
        """For rows with a teacher's labels, which show nothing of how often a model is right."""
        return Evaluation(self.data, self.rows, {"agreement": self.scores[score]})


@dataclass(frozen=True)
class Speed:
    """`Predictor`'s, on one thread."""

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
    plan: dict[str, Any] | None = None  # the content of `plan.json`
    is_embedder: bool = False
    is_refitted: bool = False  # "validation" is then the score of a first model, which did not train on those rows
    validation_folds: int = (
        0  # if so, "validation" is the score of so many models, each on the rows that it did not see
    )
    teacher: TeacherReport | None = None

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        scores = {split: evaluation.scores for split, evaluation in self.evaluations.items()}
        extras = {name: value for name in ("folds", "search") if (value := getattr(self, name))}
        extras |= {"refit": True} if self.is_refitted else {}
        extras |= {"validation_folds": self.validation_folds} if self.validation_folds else {}
        extras |= {"teacher": asdict(self.teacher)} if self.teacher else {}
        return {**scores, **({"world_size": self.training.world_size} if self.training else {}), **extras}

    @property
    def has_only_agreement(self) -> bool:
        """Whether the validation labels were a teacher's, which calibrate nothing."""
        return "validation" in self.evaluations and "agreement" in self.evaluations["validation"].scores

    def beside_teacher(self) -> list[list[str]]:
        """A table's rows, the header first: each split's first score and the speed, of the teacher and of our model."""
        assert self.teacher is not None
        rows = [["", "Teacher", "This model"]]
        for split, theirs in self.teacher.scores.items():
            name = next(name for name in ("map", "micro_f1", "pearson", "accuracy") if name in theirs)
            values = theirs[name], self.evaluations[split].scores[name]
            rows.append(
                [f"{self.title(split).capitalize()} {METRIC_TITLES[name]}", *map(partial(format_metric, name), values)]
            )
        if self.speed:
            rows.append(["Rows a second", f"{self.teacher.rows_per_second:,.0f}", f"{self.speed.rows_per_second:,.0f}"])
            rows.append(["On", self.teacher.hardware, "one thread"])
        return rows

    def title(self, split: str) -> str:
        return f"test (mean of {len(self.folds)} folds)" if self.folds and split == "test" else split.replace("_", " ")
