"""What the studies share: the data, the user's options, and training a model under several seeds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_swem.artifact.report import describe_scores
from lightning_swem.config.choosing import make_plan
from lightning_swem.config.presets import options_for
from lightning_swem.config.statistics import Statistics
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.options import POOLINGS
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.sampling import hold_out
from lightning_swem.data.tables import Table
from lightning_swem.pretrained.word2vec import WORD2VEC_WIDTH, wants_word2vec
from lightning_swem.runs.materials import Materials
from lightning_swem.runs.settings import Settings
from lightning_swem.training.codebook import SavedCodebook

if TYPE_CHECKING:
    from lightning import Callback

    from lightning_swem.runs.fit import Fitted

_AVERAGING = {"encoder": "vlae", "clusters": 1, "code_size": 0, "codebook": None, "pooling": "mean", "search": None}
# An encoder's own name stands for it as the options have it. With a pooling, it is the paper's SWEM: no n-grams.
MODELS: dict[str, dict[str, Any]] = {
    **{f"swem-{pooling}": {"encoder": "swem", "pooling": pooling, "ngram_order": 0} for pooling in POOLINGS["swem"]},
    **{encoder: {"encoder": encoder} for encoder in POOLINGS},
    # The VLAE paper's baselines share all with it but the clusters and the autoencoder.
    "avg-small": _AVERAGING,
    "avg-large": _AVERAGING | {"vectors": "word2vec"},  # as wide as VLAE's code
}
_TEST_FRACTION = 0.1


@dataclass
class Lab:
    tables: dict[str, Table]
    options: dict[str, Any]  # fields of `Settings`
    seeds: int  # how many, counting up from the settings' own
    announce: Callable[[str], object]  # is given a line about each finished run
    is_first_rank: bool = field(default=True, init=False)

    def settings(self, **defaults: Any) -> Settings:
        """The user's options, over these defaults."""
        return self._settings(defaults | self.options)

    def model_settings(self, names: Sequence[str]) -> dict[str, Settings]:
        """For each of `MODELS`, the user's options as far as they are meant for it."""
        self.refuse("encoder", because="it has several; list them with --encoders")
        names = names.split(",") if isinstance(names, str) else names
        if not names or not set(names) <= MODELS.keys():
            raise InputError(f"encoders must be some of {', '.join(MODELS)}, not {listing(names)}.")
        meant = {name: options_for(MODELS[name]["encoder"], self.options) for name in names}
        self.refuse(*(set(self.options).difference(*meant.values())), because="none of its encoders takes that")
        settings = {name: self._settings(options | MODELS[name]) for name, options in meant.items()}
        if "avg-large" in settings:
            wants_word2vec("word2vec")  # says so now if gensim is missing
            settings["avg-large"] = replace(settings["avg-large"], embedding_dim=self._code_width(meant["avg-large"]))
        return settings

    def _code_width(self, options: dict[str, Any]) -> int:
        """The numbers that VLAE has for a text under these options."""
        settings = self._settings(options | {"encoder": "vlae"}).with_preset()
        chosen = SavedCodebook.load(settings.codebook).imposed_on(settings) if settings.codebook else settings
        shape = make_plan(chosen, Statistics()).shape
        width = self.materials.vectors.width if self.materials.vectors else settings.embedding_dim or WORD2VEC_WIDTH
        return int(width * (shape.code_size or shape.clusters))

    def refuse(self, *names: str, because: str) -> None:
        for name in sorted(self.options.keys() & names):
            raise InputError(f"This study cannot take --{name.replace('_', '-')}, because {because}.")

    def _settings(self, options: Mapping[str, Any]) -> Settings:
        return Settings(**{**options, "trainer": {"enable_progress_bar": False, **options.get("trainer", {})}})

    @cached_property
    def materials(self) -> Materials:
        self.refuse("from_model", because="it trains new models")
        materials = Materials.read(self._settings(options_for("swem", self.options) | {"encoder": "swem"}), self.tables)
        if not (task := materials.splits["train"].task).is_exclusive:
            raise InputError(f"The studies need one class for each row, but this data's task is {task.name}.")
        return materials

    @property
    def has_test_split(self) -> bool:
        return "test" in self.materials.splits and self.materials.splits["test"].labels is not None

    @property
    def metric(self) -> str:
        """The one that plots show."""
        return "map" if self.materials.splits["train"].groups else "accuracy"

    def corpus(self, settings: Settings) -> Corpus:
        """Without a test split, each seed holds out test rows of its own."""
        splits = dict(self.materials.splits)
        if not self.has_test_split:
            tokenizing = self.materials.tokenizing(settings)
            splits["train"], splits["test"] = hold_out(splits["train"], _TEST_FRACTION, settings.seed, tokenizing)
            if not splits["test"]:
                raise InputError("The data has no test split, and too few rows to hold some out.")
        return self.materials.with_splits(splits).corpus(settings)

    def seeded(self, settings: Settings) -> Iterator[Settings]:
        return (replace(settings, seed=settings.seed + offset) for offset in range(self.seeds))

    def train(
        self, title: str, settings: Settings, corpus: Corpus | None = None, callbacks: Sequence["Callback"] = ()
    ) -> tuple["Fitted", dict[str, Any]]:
        """A model, and the record of its run."""
        corpus = corpus or self.corpus(settings)
        vectors = self.materials.vectors_for(settings, corpus)

        from lightning_swem.runs.fit import fit
        from lightning_swem.runs.search import fit_best

        fitted = fit(settings, corpus, vectors, callbacks) if callbacks else fit_best(settings, corpus, vectors)
        record = {
            "seed": settings.seed,
            "training_rows": len(corpus.splits["train"]),
            "epochs": fitted.epochs,
            "best_epoch": fitted.best_epoch,
            "seconds": round(fitted.seconds, 3),
            "scores": fitted.scores(),
            **({"searched": fitted.search["best"]} if fitted.search else {}),
        }
        self.is_first_rank = fitted.trainer.is_global_zero
        if self.is_first_rank:
            self.announce(f"{title}, seed {settings.seed}: {describe_scores(record['scores']['test'])}")
        return fitted, record

    def repeat(self, title: str, settings: Settings) -> dict[str, Any]:
        return summarise([self.train(title, seeded)[1] for seeded in self.seeded(settings)])


def outcomes(fitted: "Fitted") -> tuple[np.ndarray, np.ndarray]:
    """The true and the predicted class index of each test row."""
    fitted.trainer.limit_predict_batches = 1.0
    batches: Any = fitted.trainer.predict(fitted.module, fitted.data, return_predictions=True)
    truths: Any = fitted.data.corpus.targets("test").values
    return truths, np.concatenate([probabilities.argmax(1).numpy() for probabilities in batches])


def summarise(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """The runs, and the `spread` of each of their test scores."""
    tests = {split: scores for split, scores in runs[0]["scores"].items() if split != "validation"}
    summary = {
        split: {name: spread([run["scores"][split][name] for run in runs]) for name in scores}
        for split, scores in tests.items()
    }
    return {**summary, "runs": runs}


def spread(values: Sequence[float]) -> dict[str, Any]:
    """The mean, and the sample's standard deviation; of one value, None."""
    return {"mean": fmean(values), "deviation": stdev(values) if len(values) > 1 else None}
