"""From raw texts to labels, with no torch, Lightning or transformers."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from lightning_swem.artifact.folder import CONFIG_FILE
from lightning_swem.artifact.imported import ImportedArtifact, open_model
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.weights import Weights
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label, label_index
from lightning_swem.core.notices import notice
from lightning_swem.core.options import check_options
from lightning_swem.inference.engine import Engine, OwnEngine
from lightning_swem.inference.explanation import Explanation
from lightning_swem.inference.imported import ImportedEngine
from lightning_swem.inference.network import Network
from lightning_swem.kernels.runtime import Result, available_threads, map_threads, small_job
from lightning_swem.tasks.decisions import Decisions
from lightning_swem.text.strings import as_texts, chunks, interleave, to_utf8

NO_LABELS = "This model is an embedder, so it has no labels to predict; use `embed` (in Python, encode)."
_POOR_VECTORS = (
    "This model judges pairs, and its vectors of single texts are poor for search; "
    "fetch candidates some other way, such as by TF-IDF, and have it rerank those."
)


def checked_network(artifact: Artifact) -> Network:
    """Making one checks the config against the weights and the tokenizer."""
    with artifact.blamed():
        config, ids = artifact.config, artifact.tokenizer.vocab_size
        network = Network(config, Weights(artifact.arrays()))
        if ids > config.vocab_size:
            raise ValueError(f"its tokenizer has {ids:,} ids for {config.vocab_size:,} rows")
        if (config.first_byte_id is not None or config.doubts) and (config.first_byte_id, config.unknown_id) != (
            artifact.tokenizer.first_byte_id,
            artifact.tokenizer.unknown_id,
        ):
            raise ValueError("its tokenizer reads unknown words otherwise than its config says")
    return network


class Predictor:
    """Scores texts with a saved model. Make one with `from_pretrained`; it may be shared between threads.

    Its pickle holds only where the folder is, so the process that loads it must see the same path or Hub id. If the
    folder has changed or gone by the time of pickling, the pickle holds the whole model.

    Attributes:
        labels: The classes, in the order of `predict_proba`'s columns. An embedder has none, and a numeric target
            has its column's name.
        task: "classification", "multi-label" or "regression".
        positive_label: The class that was named so in training, or None.
        takes_pairs: Whether it classifies pairs of texts.
    """

    def __init__(self, saved: Artifact, threads: int | None = None) -> None:
        check_options({"threads": threads})
        self.artifact, self._asked_threads, self._threads = saved, threads, threads or available_threads()
        self._engine: Engine = (
            ImportedEngine(saved, self._threads)
            if isinstance(saved, ImportedArtifact)
            else OwnEngine(saved, checked_network(saved), self._threads)
        )
        config = saved.config
        with saved.blamed(CONFIG_FILE):
            self.decisions = Decisions.of(config, config.labels)
            self._task, self.task = config.task, config.task.name
        self.positive_label = next((label for label in self.labels if str(label) == config.positive_label), None)
        self.takes_pairs = self._warns_of_vectors = bool(config.pair_features)

    @property
    def labels(self) -> list[Label]:
        return self.decisions.labels

    @labels.setter
    def labels(self, names: list[Label]) -> None:
        self.decisions = replace(self.decisions, labels=names)

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str],
        *,
        threads: int | None = None,
        revision: str | None = None,
        token: str | None = None,
    ) -> "Predictor":
        """Load a model folder, a file of `save_model` or fastText's `.bin` or `.ftz`, by its path or Hub id.

        Args:
            threads: The most that it will use. By default `OMP_NUM_THREADS`, or every core.
            revision: A branch, tag or commit on the Hub.
            token: For a private repository. By default `HF_TOKEN`, or that of `hf auth login`.
        """
        return cls(open_model(model, revision, token), threads)

    def __reduce__(self) -> tuple[Any, ...]:
        saved = self.artifact
        if not saved.is_on_disk:
            return type(self), (saved, self._asked_threads)
        return _reopen, (type(self), str(saved.folder), saved.repo_id, saved.checksum, self._asked_threads)

    def predict(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None, *, threshold: float | None = None
    ) -> list[Any]:
        """For each text its likeliest label or, by the `task`, a list of labels or a number.

        Args:
            pairs: For a pair model, each text's partner.
            threshold: The least probability for a label. A text that has none so likely gets None. Under multi-label
                it replaces each label's own, which was chosen on the validation rows.
        """
        if pairs is threshold is None and self._task.is_exclusive and self.decisions.labels:
            if type(texts) is list and len(texts) == 1 and type(texts[0]) is str:
                if best := self._engine.best(texts):
                    return [self.decisions.labels[best[0]]]
            elif best := self._engine.best(texts := as_texts(texts)):
                return list(map(self.decisions.labels.__getitem__, best))
        if threshold is not None:
            check_options({"threshold": threshold})
        return self._task.answers(self.logits(texts, pairs), self.decisions, threshold)

    def predict_proba(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> np.ndarray:
        """(texts, labels) float32. Each row sums to 1, except under multi-label and fastText's losses hs and ns."""
        is_one_text = pairs is None and type(texts) is list and len(texts) == 1 and type(texts[0]) is str
        if is_one_text and (quickly := self._engine.probabilities(texts[0])) is not None:  # type: ignore[index]
            return quickly
        return self._task.probabilities(self.logits(texts, pairs))

    def top_k(
        self, texts: Iterable[str], k: int, pairs: Iterable[str] | None = None
    ) -> list[list[tuple[Label, float]]]:
        """For each text, its `k` likeliest labels with their probabilities."""
        return self.decisions.top(self.predict_proba(texts, pairs), k)

    def threshold_for(self, precision: float) -> float:
        """The lowest `threshold` at which this share of the answers was right, on the validation rows of training."""
        self.artifact.require_own("a threshold for a precision")
        return self.decisions.threshold_for(precision)

    def explain(self, text: str, pair: str | None = None, *, label: Label | None = None) -> Explanation:
        """How much each word adds to the score of `label`, which is by default the likeliest."""
        sides = [to_utf8(side).decode() for side in as_texts([text] if pair is None else [text, pair])]
        logits = self.logits(sides[:1], sides[1:] or None)
        index = int(logits.argmax()) if label is None else label_index(label, self.labels)
        weigh = partial(self._engine.weigh_words, evidence=lambda rows: self._task.evidence(rows, index))
        words = *_soonest(weigh, sides), *_soonest(self._engine.match_words, sides)
        if not self._task.has_classes:
            return Explanation(float(logits[0, 0]), None, *words)
        return Explanation(self.labels[index], float(self._task.probabilities(logits)[0, index]), *words)

    def unknown_rate(self, texts: Iterable[str]) -> float:
        """The share of the texts' tokens outside the vocabulary. It reads those by their letters, if at all."""
        return _soonest(self._engine.unknown_rate, as_texts(texts))

    def logits(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> np.ndarray:
        """(texts, labels) float32, before the softmax or sigmoid."""
        if not self.labels:
            raise InputError(NO_LABELS)
        if self.takes_pairs and pairs is None:
            raise InputError("This model classifies pairs of texts; pass the second of each as pairs=.")
        if pairs is None:
            return self._map(self._engine.logits, as_texts(texts))
        if not self.takes_pairs:
            raise InputError("This model classifies single texts, so it takes no pairs.")
        return self._map(self._engine.logits, interleave(as_texts(texts), as_texts(pairs)), sides=2)

    def encode(self, texts: Iterable[str]) -> np.ndarray:
        """The texts' vectors (texts, features) float32, equal to `AutoModel`'s `pooler_output`."""
        if self._warns_of_vectors:
            self._warns_of_vectors = False
            notice(_POOR_VECTORS)
        return self._map(self._engine.vectors, as_texts(texts))

    def typical_words(self, count: int = 10) -> list[list[str]]:
        """For each cluster of a VLAE model, common words that lie near its centre."""
        return self._engine.typical_words(count)

    def _map(self, compute: Callable[[list[str]], np.ndarray], texts: list[str], sides: int = 1) -> np.ndarray:
        runs = list(chunks(texts, sides))
        parts = map_threads(compute, runs, self._threads) if len(runs) > 1 else [_soonest(compute, texts)]
        if not np.isfinite(result := np.concatenate(parts)).all():
            raise self.artifact.not_finite()
        return result


def _soonest(job: Callable[[list[str]], Result], texts: list[str]) -> Result:
    return small_job(partial(job, texts), sum(map(len, texts)))


def familiarity(predictor: Predictor, texts: list[str]) -> float:
    """From 0 to 1: how much of the texts' spelling it knows."""
    return _soonest(predictor._engine.familiarity, texts)


@lru_cache(maxsize=4)  # an engine unpickles its function anew for each task
def _reopen(
    kind: type[Predictor], folder: str, repo_id: str | None, checksum: tuple[int, ...], threads: int | None
) -> Predictor:
    if (path := Path(folder)).exists():
        saved = open_model(path)
    elif repo_id is not None:
        commit = next(up.name for up in (path, *path.parents) if up.parent.name == "snapshots")  # in the Hub's cache
        saved = open_model(repo_id, commit)
    else:
        raise InputError(f"This Predictor was pickled with its model in {folder}; copy the folder to that path here.")
    if saved.checksum != checksum:
        raise InputError(f"{folder} holds another model than it did when this Predictor was pickled; load it again.")
    return kind(saved, threads)
