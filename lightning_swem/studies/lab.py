"""What the studies share: training a model under several seeds, and summarising, printing and plotting its scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes

from lightning_swem.artifact.report import METRIC_TITLES, describe_scores
from lightning_swem.config.defaults import options_for
from lightning_swem.config.resolve import Statistics, resolve
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.options import POOLINGS
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.sampling import hold_out
from lightning_swem.data.tables import Table
from lightning_swem.modeling.networks import Classifier
from lightning_swem.pretrained.vectors import WORD2VEC_WIDTH, wants_word2vec
from lightning_swem.runs.inputs import read_tables
from lightning_swem.runs.materials import Materials, with_codebook
from lightning_swem.runs.settings import Settings

if TYPE_CHECKING:
    from lightning import Callback

Json = dict[str, Any]  # a JSON object: a study's result, or a part of it
Overrides = dict[str, Any]  # values for some fields of `Settings`
Outcomes = tuple[np.ndarray, np.ndarray]  # the true and the predicted class index of each test row

# The VLAE paper's baselines are VLAE with one cluster and no autoencoder.
_AVERAGING = {"encoder": "vlae", "clusters": 1, "code_size": 0, "codebook": None, "pooling": "mean", "search": None}
# The models that `--encoders` can name. "swem-POOLING" is the paper's SWEM, which has no n-grams.
MODELS: dict[str, Overrides] = {
    **{f"swem-{pooling}": {"encoder": "swem", "pooling": pooling, "ngram_order": 0} for pooling in POOLINGS["swem"]},
    **{encoder: {"encoder": encoder} for encoder in POOLINGS},
    "avg-small": _AVERAGING,
    "avg-large": _AVERAGING | {"vectors": "word2vec"},  # as wide as VLAE's code
}
_TEST_FRACTION = 0.1  # is held out if the data has no test split
_BATCH_TEXTS = 256  # even, so that no pair is divided


class Run(NamedTuple):
    """A trained model, on the CPU and in evaluation mode, with its corpus and its entry in the JSON file."""

    model: Classifier
    corpus: Corpus
    record: Json

    @torch.no_grad()
    def outcomes(self) -> Outcomes:
        texts = self.corpus.ids("test")
        predictions = []
        for indices in torch.arange(len(texts)).split(_BATCH_TEXTS):
            batch = texts.take(indices.numpy())
            inputs = torch.tensor(batch.ids), torch.tensor(batch.offsets)
            logits = self.model.total_logits(self.model.channels(*inputs), *inputs)
            predictions.append(logits.argmax(1))
        return np.asarray(self.corpus.targets("test").values), torch.cat(predictions).numpy()


@dataclass
class Lab:
    """Holds a study's data and the user's options, and trains the study's models."""

    tables: dict[str, Table]
    options: Overrides
    seeds: int  # how many, counting up from the seed of the settings
    announce: Callable[[str], object]  # is called with a line about each finished run
    is_first_rank: bool = True

    def refuse(self, *names: str, because: str) -> None:
        """Raise if the user has given any of these options."""
        if given := self.options.keys() & names:
            raise InputError(f"This study cannot take --{min(given).replace('_', '-')}, because {because}.")

    def settings(self, **defaults: Any) -> Settings:
        return Settings(**defaults | self.options)

    def model_settings(self, names: Sequence[str]) -> dict[str, Settings]:
        """Give each of these `MODELS` the user's options that apply to its encoder."""
        self.refuse("encoder", because="it has several; list them with --encoders")
        if isinstance(names, str):
            names = names.split(",")
        if not names or not set(names) <= MODELS.keys():
            raise InputError(f"encoders must be some of {', '.join(MODELS)}, not {listing(names)}.")
        options = {name: options_for(MODELS[name]["encoder"], self.options) for name in names}
        self.refuse(*set(self.options).difference(*options.values()), because="none of its encoders takes that")
        settings = {name: Settings(**options[name] | MODELS[name]) for name in names}
        if "avg-large" in settings:
            wants_word2vec("word2vec")  # fails before any training if gensim is missing
            settings["avg-large"] = replace(settings["avg-large"], embedding_dim=self._vlae_width())
        return settings

    def _settings_of(self, encoder: str) -> Settings:
        return Settings(**options_for(encoder, self.options) | MODELS[encoder])

    def _vlae_width(self) -> int:
        """Return the dimensions of VLAE's vector for a text, under the user's options."""
        settings = self._settings_of("vlae")
        shape = resolve(with_codebook(settings), Statistics()).shape
        vectors = self.materials.vectors
        width = vectors.width if vectors else settings.embedding_dim or WORD2VEC_WIDTH
        return width * (shape.code_size or shape.clusters)

    @cached_property
    def materials(self) -> Materials:
        self.refuse("from_model", because="it trains new models")
        settings = self._settings_of("swem")
        materials = Materials.of(settings, read_tables(settings, self.tables))
        task = materials.splits["train"].task
        if not task.is_exclusive:
            raise InputError(f"The studies need one class for each row, but this data's task is {task.name}.")
        return materials

    @property
    def has_test_split(self) -> bool:
        test = self.materials.splits.get("test")
        return test is not None and test.labels is not None

    @property
    def metric(self) -> str:
        """The score that the plots show."""
        return "map" if self.materials.splits["train"].groups else "accuracy"

    def corpus(self, settings: Settings) -> Corpus:
        """Make the corpus for one run. Without a test split, each seed holds out test rows of its own."""
        splits = dict(self.materials.splits)
        if not self.has_test_split:
            splits["train"], splits["test"] = hold_out(splits["train"], _TEST_FRACTION, settings.seed)
            if not splits["test"]:
                raise InputError("The data has no test split, and too few rows to hold some out.")
        return self.materials.with_splits(splits).corpus(settings)

    def each_seed(self, settings: Settings) -> Iterator[Settings]:
        return (replace(settings, seed=settings.seed + offset) for offset in range(self.seeds))

    def train(
        self, title: str | None, settings: Settings, corpus: Corpus | None = None, callbacks: Sequence["Callback"] = ()
    ) -> Run:
        """Train and score one model, and announce it if it has a title. Every study trains through this method."""
        corpus = corpus or self.corpus(settings)
        vectors = self.materials.loaded_vectors(settings, corpus)  # before the clock starts

        from lightning_swem.runs.search import search
        from lightning_swem.runs.trainer import TrainerFit

        fit = TrainerFit(settings, corpus, vectors)
        fit.callbacks = callbacks
        fit = search(fit) if settings.search and not callbacks else fit.run()
        self.is_first_rank = fit.is_first_rank
        record: Json = {
            "seed": settings.seed,
            "training_rows": len(corpus.splits["train"]),
            "epochs": fit.epochs,
            "best_epoch": fit.best_epoch,
            "seconds": round(fit.seconds, 3),
            "scores": {split: evaluation.scores for split, evaluation in fit.evaluations().items()},
        }
        if fit.search:
            record["searched"] = fit.search["best"]
        if title and self.is_first_rank:
            self.announce(f"{title}, seed {settings.seed}: {describe_scores(record['scores']['test'])}")
        return Run(fit.state.classifier.cpu().eval(), corpus, record)

    def repeat(self, title: str, settings: Settings) -> Json:
        """Train one model under each seed, and `summarise` the runs."""
        return summarise([self.train(title, seeded).record for seeded in self.each_seed(settings)])


def summarise(records: list[Json]) -> Json:
    """Return the `spread` of each test score, by split and metric, and the runs' records under "runs"."""
    summary = {
        split: {metric: spread([record["scores"][split][metric] for record in records]) for metric in scores}
        for split, scores in records[0]["scores"].items()
        if split != "validation"
    }
    return {**summary, "runs": records}


def spread(values: Sequence[float]) -> Json:
    """Return the mean and the sample standard deviation, which is None for a single value."""
    return {"mean": fmean(values), "deviation": stdev(values) if len(values) > 1 else None}


def format_spread(score: Json) -> str:
    """Write a `spread` in percentage points, as in "81.2 ± 0.4"."""
    deviation = "" if score["deviation"] is None else f" ± {100 * score['deviation']:.1f}"
    return f"{100 * score['mean']:.1f}{deviation}"


def score_title(metric: str, split: str = "test") -> str:
    return f"{split.replace('_', ' ').capitalize()} {METRIC_TITLES[metric]} (%)"


def _means_and_errors(scores: dict, unit: float = 100) -> np.ndarray:
    """Return (2, scores) from a dict of `spread`s."""
    return unit * np.array([[score["mean"], score["deviation"] or 0] for score in scores.values()]).T


def draw_curve(axes: Axes, scores: dict[float, Json], label: str = "", unit: float = 100) -> None:
    """Plot each `spread` with its error bar, over a logarithmic axis of the keys."""
    positions = list(scores)
    axes.errorbar(positions, *_means_and_errors(scores, unit), marker="o", markersize=4, capsize=3, label=label)
    axes.set_xscale("log")
    axes.set_xticks(positions, [f"{position:g}" for position in positions])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    if label:
        axes.legend()


def draw_rows(axes: Axes, scores: dict[str, Json], metric: str) -> None:
    """Plot each `spread` with its error bar, in a row named by its key."""
    means, errors = _means_and_errors(scores)
    axes.errorbar(means, list(scores), xerr=errors, fmt="o", capsize=3)
    for name, mean in zip(scores, means, strict=True):
        axes.annotate(f"{mean:.1f}", (mean, name), (0, 6), textcoords="offset points", ha="center")
    axes.set(xlabel=score_title(metric), ylim=(len(means) - 0.5, -0.7), xmargin=0.1)
    axes.grid(axis="x", alpha=0.3)
