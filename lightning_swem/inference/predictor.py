"""`Predictor`, which turns raw texts into labels without torch, Lightning or transformers."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from lightning_swem.artifact.folder import CONFIG_FILE
from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label, label_index
from lightning_swem.core.notices import notice
from lightning_swem.core.options import check_options
from lightning_swem.fasttext.artifact import ImportedArtifact, open_model
from lightning_swem.fasttext.engine import ImportedEngine
from lightning_swem.inference.engine import Engine, OwnEngine
from lightning_swem.inference.explanation import (
    Explanation,
    field_variants,
    match_words,
    typical_words,
    weigh_words,
    with_fields,
)
from lightning_swem.inference.inputs import Renderer, Rows
from lightning_swem.kernels.runtime import Result, available_threads, map_threads, small_job
from lightning_swem.tasks.calibration import Decisions
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.strings import as_texts, chunks, interleave, to_utf8

NO_LABELS = "This model is an embedder, so it has no labels to predict; use `embed` (in Python, encode)."
_RANDOM_VECTORS = "With so many labels, this model trained no word vectors, so its vectors show only shared words."
_PAIR_VECTORS = (
    "This model classifies pairs, and its vectors of single texts are poor for search; "
    "fetch candidates some other way, such as by TF-IDF, and have it rerank those."
)


class Predictor:
    """Scores texts with a saved model. Make one with `from_pretrained`; it may be shared between threads.

    Wherever it takes texts, it also takes records or a DataFrame with the columns that the model was trained on.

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
        self.artifact = saved
        self._requested_threads = threads
        self._threads = threads or available_threads()
        self._engine: Engine = (
            ImportedEngine(saved, self._threads)
            if isinstance(saved, ImportedArtifact)
            else OwnEngine(saved, self._threads)
        )
        config = saved.config
        with saved.errors_naming(CONFIG_FILE):
            self.decisions = Decisions.of(config, config.labels)
            self._task = config.task
            self.renderer = Renderer(config)
        self._template = self.renderer.template
        self._render: Callable[[Rows], list[str]] = self.renderer
        self.task = self._task.name
        self.positive_label = next((label for label in self.labels if str(label) == config.positive_label), None)
        self.takes_pairs = bool(config.pair_features)
        self._has_quick_best = self._task.is_exclusive and bool(self.labels) and not self._template
        self._vector_warning = _PAIR_VECTORS if self.takes_pairs else _RANDOM_VECTORS if config.shortlist else None

    @property
    def labels(self) -> list[Label]:
        return self.decisions.labels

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

    def __copy__(self) -> "Predictor":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple:
        saved = self.artifact
        if not saved.is_on_disk:
            return type(self), (saved, self._requested_threads)
        return _reopen, (type(self), str(saved.folder), saved.repo_id, saved.checksum, self._requested_threads)

    def predict(self, texts: Rows, pairs: Iterable[str] | None = None, *, threshold: float | None = None) -> list:
        """Return each text's most probable label or, by the `task`, a list of labels or a number.

        Args:
            pairs: For a pair model, each text's partner.
            threshold: The least probability for a label. A text with no such label gets None. Under multi-label it
                replaces each label's own threshold, and under a hierarchy the answer is the deepest node that has it.
        """
        if threshold is not None:
            check_options({"threshold": threshold})
        elif pairs is None and self._has_quick_best:
            # One text is the common call, and `as_texts` would add much to its time.
            if type(texts) is list and len(texts) == 1 and type(texts[0]) is str:
                if best := self._engine.best(texts):
                    return [self.decisions.labels[best[0]]]
            elif isinstance(self._engine, ImportedEngine):  # its best label needs no logits, also in a batch
                texts = self._render(texts)
                if best := self._engine.best(texts):
                    return list(map(self.labels.__getitem__, best))
        return self._task.answers(*listed_logits(self, texts, pairs, threshold=threshold), threshold)

    def predict_proba(self, texts: Rows, pairs: Iterable[str] | None = None) -> np.ndarray:
        """Return (texts, labels) float32. Rows sum to 1, except under multi-label and fastText's losses hs and ns."""
        if pairs is None and type(texts) is list and len(texts) == 1 and type(texts[0]) is str and not self._template:
            probabilities = self._engine.probabilities(texts[0])
            if probabilities is not None:
                return probabilities
        return self._task.probabilities(self.logits(texts, pairs))

    def top_k(self, texts: Rows, k: int, pairs: Iterable[str] | None = None) -> list[list[tuple[Label, float]]]:
        """Return each text's `k` most probable labels, with their probabilities."""
        if not self.artifact.config.shortlist:
            return self.decisions.top(self.predict_proba(texts, pairs), k)
        logits, decisions = listed_logits(self, texts, pairs, top_k=k)
        return decisions.top(self._task.listed_probabilities(logits, decisions), k)

    def predict_levels(
        self, texts: Rows, pairs: Iterable[str] | None = None, *, threshold: float | None = None
    ) -> list[list[tuple[str, float]]]:
        """Under a hierarchy, return each node from the top down to `predict`'s answer, with its probability."""
        check_options({"threshold": threshold})
        if self.decisions.taxonomy is None:
            raise InputError("This model's labels are not paths; train it with --hierarchy (hierarchy=).")
        return self.decisions.taxonomy.answers(self.predict_proba(texts, pairs), threshold)

    def threshold_for(self, precision: float) -> float:
        """Return a `threshold` that gives this precision on texts like the held-out ones, with 90% confidence."""
        self.artifact.require_own("a threshold for a precision")
        return self.decisions.threshold_for(precision)

    def explain(
        self, text: str | Mapping[str, object], pair: str | None = None, *, label: Label | None = None
    ) -> Explanation:
        """Tell how much each word, and each field, adds to the score of `label`, by default the most probable one."""
        pairs = None if pair is None else as_texts([pair])
        logits = self.logits([text], pairs)
        sides = [to_utf8(side).decode() for side in self._render([text]) + (pairs or [])]
        index = int(logits.argmax()) if label is None else label_index(label, self.labels)

        def score(variants: Ragged) -> np.ndarray:
            return self._task.evidence(self._engine.token_logits(variants, sides[0]), index)

        words, pieces = _as_small_job(partial(weigh_words, locate=self._engine.locate, score=score), sides)
        channels = self._engine.network.channels.values() if isinstance(self._engine, OwnEngine) else ()
        matches = _as_small_job(partial(match_words, locate=self._engine.locate, channels=channels), sides)
        explanation = Explanation(float(logits[0, 0]), None, words, pieces, *matches)
        if self._task.has_classes:
            probability = float(self._task.probabilities(logits)[0, index])
            explanation = replace(explanation, label=self.labels[index], score=probability)
        if self._template is None:
            return explanation
        variants = field_variants(sides[0], self._template)
        scores = self._task.evidence(self._map(self._engine.logits, [sides[0], *variants.values()]), index)
        return with_fields(
            explanation, self._template, dict(zip(variants, (scores[0] - scores[1:]).tolist(), strict=True))
        )

    def unknown_rate(self, texts: Rows) -> float:
        """Return the share of the tokens that are out of vocabulary. Only character n-grams can read those."""
        return _as_small_job(self._engine.unknown_rate, self._render(texts))

    def logits(self, texts: Rows, pairs: Iterable[str] | None = None) -> np.ndarray:
        """Return (texts, labels) float32, before the softmax or sigmoid."""
        if not self.labels:
            raise InputError(NO_LABELS)
        if self.takes_pairs and pairs is None:
            raise InputError("This model classifies pairs of texts; pass the second of each as pairs=.")
        if pairs is None:
            return self._map(self._engine.logits, self._render(texts))
        if not self.takes_pairs:
            raise InputError("This model classifies single texts, so it takes no pairs.")
        return self._map(self._engine.logits, interleave(self._render(texts), as_texts(pairs)), sides=2)

    def encode(self, texts: Rows) -> np.ndarray:
        """Return the texts' vectors (texts, features) float32, which equal `AutoModel`'s `pooler_output`."""
        if self._vector_warning:
            notice(self._vector_warning)
            self._vector_warning = None
        return self._map(self._engine.vectors, self._render(texts))

    def typical_words(self, count: int = 10) -> list[list[str]]:
        """For each cluster of a VLAE model, return common words that lie near its centre."""
        if not (isinstance(self._engine, OwnEngine) and self.artifact.config.uses_codebook):
            raise InputError("This model has no clusters, because its encoder is not vlae.")
        encoder = self._engine.network.encoder
        vlae = encoder.composition
        return typical_words(self._engine.tokenizer.words, encoder.table, vlae.word_clusters, vlae.codebook, count)

    def _map(self, compute: Callable[[list[str]], np.ndarray], texts: list[str], sides: int = 1) -> np.ndarray:
        """Apply `compute` to the texts' chunks on our threads, and check that the result is finite."""
        parts = chunks(texts, sides)
        results = map_threads(compute, parts, self._threads) if len(parts) > 1 else [_as_small_job(compute, texts)]
        result = np.concatenate(results)
        if not np.isfinite(result).all():
            raise self.artifact.not_finite()
        return result


def _as_small_job(job: Callable[[list[str]], Result], texts: list[str]) -> Result:
    """Run it without loading Numba, if the process is new and the texts are short."""
    return small_job(partial(job, texts), sum(map(len, texts)))


def for_rendered(predictor: Predictor) -> Predictor:
    """Return the same model for strings that its template has made already, whose markers must stay."""
    twin = copy.copy(predictor)
    twin._render = as_texts
    return twin


def shortlists_of(predictor: Predictor, texts: Rows) -> np.ndarray:
    """Return what `tasks/shortlists.py` describes, for a model that has a shortlist."""
    engine = predictor._engine
    assert isinstance(engine, OwnEngine)
    return predictor._map(
        lambda chunk: engine.network.shortlists(engine.tokenizer.encode_chunk(chunk)), predictor._render(texts)
    )


def listed_logits(
    predictor: Predictor,
    texts: Rows,
    pairs: Iterable[str] | None = None,
    *,
    top_k: int = 1,
    threshold: float | None = None,
) -> tuple[np.ndarray, Decisions]:
    """Return the logits, or only those of any shortlists if that is enough, with the decisions for their columns."""
    if pairs is None and 0 < top_k <= predictor.artifact.config.shortlist and threshold != 0:  # 0 admits every label
        shortlists = shortlists_of(predictor, texts)
        return shortlists[..., 0].copy(), predictor.decisions.listing(shortlists[..., 1].astype(int))
    return predictor.logits(texts, pairs), predictor.decisions


def ngram_coverage(predictor: Predictor, texts: list[str]) -> float:
    """Return how well the model knows the texts' words by their character n-grams, from 0 to 1."""
    return _as_small_job(predictor._engine.ngram_coverage, texts)


@lru_cache(maxsize=4)  # Spark and Ray unpickle a function anew for each task
def _reopen(cls: type[Predictor], folder: str, repo_id: str | None, checksum: tuple, threads: int | None) -> Predictor:
    """Load a pickled `Predictor`'s model from its folder, or else from the very same commit on the Hub."""
    path = Path(folder)
    if path.exists():
        saved = open_model(path)
    elif repo_id is not None:
        commit = next(part.name for part in (path, *path.parents) if part.parent.name == "snapshots")
        saved = open_model(repo_id, commit)
    else:
        raise InputError(f"This Predictor was pickled with its model in {folder}; copy the folder to that path here.")
    if saved.checksum != checksum:
        raise InputError(f"{folder} holds another model than it did when this Predictor was pickled; load it again.")
    return cls(saved, threads)
