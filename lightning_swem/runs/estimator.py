"""The scikit-learn estimator. Only `fit` imports torch, so one that is unpickled predicts without it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_is_fitted, column_or_1d

from lightning_swem.artifact.saving import write_model
from lightning_swem.core.environment import launched_layout
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.core.options import check_options, plain
from lightning_swem.data.hierarchies import as_paths
from lightning_swem.data.parsing import Schema, read_split, read_splits
from lightning_swem.data.sources import open_source, with_unlabeled
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Columns, Reading, table_from_columns
from lightning_swem.inference.predictor import Predictor
from lightning_swem.runs.materials import Materials
from lightning_swem.runs.process import quiet_lightning
from lightning_swem.runs.settings import Settings
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL
from lightning_swem.tasks.labels import Cell
from lightning_swem.text.strings import as_texts


class SWEMClassifier(ClassifierMixin, BaseEstimator):
    """The model of `lightning-swem train`, as a scikit-learn classifier of raw texts.

    `X` is a list or column of strings, or two columns for pairs; or records or a DataFrame, whose columns `text` and
    `features` name. `y` is a label for each, a dict of probabilities by label for each, or a matrix of zeros and ones
    for several. The arguments are that command's flags, and None stands for a flag's default. These are its own:

    Args:
        class_weight: "none", "balanced" or a dict by label. By default as in `SWEMModule`.
        random_state: The seed. None, or a NumPy `RandomState`, draws one.
        threads: The most that torch and the predictions use. By default `OMP_NUM_THREADS`, or every core.
        trainer: More arguments for `lightning.Trainer`.
        verbose: Whether to show a progress bar.

    Attributes:
        classes_: The labels, sorted, in the order of `predict_proba`'s columns.
    """

    def __init__(
        self,
        *,
        encoder: str = "swem",
        pooling: str | None = None,
        preset: str = "default",
        vectors: object = None,
        teacher: object = None,
        unlabeled: object = None,
        classes: object = None,
        teacher_url: str | None = None,
        instructions: str | None = None,
        budget: int | None = None,
        text: str | Sequence[str] | None = None,
        features: str | Sequence[str] | None = None,
        hierarchy: str | None = None,
        tokenizer: object = None,
        keep_case: bool | None = None,
        drop: str | None = None,
        normalize: str | None = None,
        char_ngrams: object = None,
        epochs: int | None = None,
        patience: int | None = None,
        metric: str | None = None,
        class_weight: object = None,
        batch_size: int | None = None,
        validation_fraction: float = 0.1,
        refit: bool | None = None,
        learning_rate: float | None = None,
        embedding_dim: int | None = None,
        embedding_mode: str | None = None,
        embedding_dropout: float | None = None,
        head_width: int | None = None,
        head_dropout: float | None = None,
        ngram_order: int | None = None,
        window: int | None = None,
        clusters: int | None = None,
        code_size: int | None = None,
        pair_features: str | None = None,
        random_state: object = 0,
        threads: int | None = None,
        trainer: Mapping[str, object] | None = None,
        verbose: bool = False,
    ) -> None:
        for name, value in list(locals().items()):
            if name != "self":
                setattr(self, name, value)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: object, y: object = None, sample_weight: object = None, groups: object = None) -> Self:
        """Train a new model. A row's weight counts in the loss, and in choosing the epoch; at 0 the row is left out.

        The rows of one of the `groups` are held out together. With a `teacher`, `y` may be None, and `X` is then for
        the teacher to label.
        """
        settings = self._settings()
        rows = _with_groups(self._read("the data", X), groups)
        classes = None
        if y is not None:
            classes, rows = _labelled_rows(rows, y, sample_weight)
            rows = as_paths(rows, self.hierarchy)
        elif settings.teacher is None:
            raise InputError("SWEMClassifier requires y to be passed, but the target y is None, and it has no teacher.")
        splits = {"train": rows}
        if self.unlabeled is not None:
            splits["unlabeled"] = self._read_unlabeled(rows)

        with quiet_lightning(), _torch_threads(self.threads):
            materials = Materials.of(settings, splits)

            from lightning_swem.runs.selection import fit_final_model

            corpus = materials.corpus(settings)
            fit = fit_final_model(settings, corpus, materials.vectors_for(settings, corpus))
            artifact = fit.state.to_artifact(fit.report(None, materials.vectors_name))
        self._predictor = Predictor(artifact, self.threads)
        labels = self._predictor.labels
        # They are y's own, though a hierarchy may have respelled them, unless a teacher or `classes` named others.
        if classes is None or len(classes) != len(labels) or (rows.declared_classes or rows.classes()) != labels:
            classes = np.array(labels)
        self.classes_: np.ndarray = classes
        return self

    def _read(self, name: str, X: Any, template: dict | None = None) -> Split:
        """Return `X` as rows without labels. Records are read as the command reads a table."""
        if not self._takes_records(X):
            if self.features is not None and template is None:
                raise InputError("features names columns, so X must be a DataFrame or a list of dicts.")
            texts, pairs = _sides(X)
            return Split(name, texts, None, pairs)
        schema = Schema(Columns(self.text, features=self.features), has_pairs=False, template=template)
        tables = {"unlabeled": open_source(X)["train"]}
        return replace(read_splits(tables, replace(schema, fits_template=template is None))["train"], name=name)

    def _takes_records(self, X: Any) -> bool:
        if isinstance(X, list) and X and isinstance(X[0], str | Mapping):
            return isinstance(X[0], Mapping)
        return (self.text, self.features) != (None, None) and (hasattr(X, "columns") or hasattr(X, "column_names"))

    def _read_unlabeled(self, rows: Split) -> Split:
        """Read `unlabeled`, which is a file or texts in the form of `X`."""
        has_pairs = rows.pairs is not None
        if isinstance(self.unlabeled, str | os.PathLike):
            schema = Schema(has_pairs=has_pairs, has_teacher=self.teacher is not None, remembered=rows.columns)
            schema = replace(schema, template=rows.template, fits_template=False)
            return read_splits(with_unlabeled({}, self.unlabeled, Reading()), schema)["train"]
        unlabeled = self._read("the unlabeled texts", self.unlabeled, rows.template)
        if (unlabeled.pairs is not None) != has_pairs:
            raise InputError("unlabeled must have as many columns of texts as X.")
        return unlabeled

    def _settings(self) -> Settings:
        options = {
            name: plain(value) if isinstance(value, np.generic) else value
            for name, value in self.get_params(deep=False).items()
        }
        check_options({"threads": options.pop("threads")})
        seed = options.pop("random_state")
        if not isinstance(seed, int):
            seed = int(check_random_state(seed).randint(2**31 - 1))
        trainer: dict[str, object] = {"enable_progress_bar": bool(options.pop("verbose"))}
        if launched_layout() != {"devices": 1}:  # each of torchrun's processes fits its own model
            trainer |= {"devices": 1, "num_nodes": 1}
        options["trainer"] = trainer | dict(self.trainer or {})
        options["class_weights"] = plain(options.pop("class_weight"))
        return Settings(**options, seed=seed)

    def predict(self, X: object) -> np.ndarray:
        """Return (rows,): the most probable of `classes_`. If `y` was a matrix, zeros and ones (rows, classes)."""
        sides = self._inputs(X)
        predictor = self._predictor
        places = {label: place for place, label in enumerate(predictor.labels)}
        answers = predictor.predict(*sides)
        if predictor.artifact.config.task.is_exclusive:
            return self.classes_[np.fromiter(map(places.__getitem__, answers), int)]
        marks = np.zeros((len(answers), len(places)), int)
        for row, labels in zip(marks, answers, strict=True):
            row[list(map(places.__getitem__, labels))] = 1
        return marks

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return (rows, classes) float32; each row sums to 1, unless `y` was a matrix."""
        sides = self._inputs(X)
        return self._predictor.predict_proba(*sides)

    def _inputs(self, X: Any) -> tuple:
        check_is_fitted(self)
        return (X, None) if self._takes_records(X) else _sides(X)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a Hugging Face model folder, which unlike a pickle opens in every later release."""
        check_is_fitted(self)
        write_model(Path(folder), self._predictor.artifact.files)


def _sides(X: Any) -> tuple[list[str], list[str] | None]:
    """Return the texts, and each one's pair if there is a second column."""
    is_table = getattr(X, "ndim", 1) == 2 or (isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple))
    if not is_table:
        return as_texts(X), None
    table = np.asarray(X, dtype=object)
    if table.ndim != 2 or table.shape[1] not in (1, 2):
        raise InputError(f"X must be raw texts, in one column or for pairs in two, but its shape is {np.shape(X)}.")
    return as_texts(table[:, 0]), as_texts(table[:, 1]) if table.shape[1] == 2 else None


def _plain_labels(classes: np.ndarray) -> list[Label]:
    """Return the classes as a config can hold them: all of one built-in type."""
    values = plain(classes.tolist())
    return values if set(map(type, values)) in ({int}, {float}, {bool}) else list(map(str, values))


def _single_labels(y: np.ndarray) -> tuple[np.ndarray, list[Cell]]:
    y = column_or_1d(y, warn=True)
    for row, label in enumerate(y.tolist()):
        if label is None or str(label) == "<NA>" or label != label:
            raise InputError(f"y has no label at index {row}.")
    check_classification_targets(y)
    classes, indices = np.unique(y, return_inverse=True)
    labels = _plain_labels(classes)
    return classes, [labels[index] for index in indices.tolist()]


def _label_sets(y: object) -> tuple[np.ndarray, list[Cell]]:
    marks = sparse.csr_array(y if sparse.issparse(y) else np.asarray(y)) > 0
    return np.arange(marks.shape[1]), [tuple(row.tolist()) for row in np.split(marks.indices, marks.indptr[1:-1])]


def _with_groups(rows: Split, groups: object) -> Split:
    if groups is None:
        return rows
    names = np.asarray(groups, object)
    if names.shape != (len(rows),):
        raise InputError(f"groups must have one value for each of {len(rows):,} rows, not the shape {names.shape}.")
    return replace(rows, groups=list(map(str, names)))


def _with_soft_labels(rows: Split, y: list[object], sample_weight: object) -> Split:
    columns = {
        "text": list(rows.texts),
        "label": y,
        "text_pair": rows.pairs,
        "weight": sample_weight,
        "group": rows.groups,
    }
    columns = {name: column for name, column in columns.items() if column is not None}
    named = Columns(**{role: role for role in ("weight", "group") if role in columns})
    labelled = read_split(table_from_columns("the data", columns), Schema(named, needs_labels=True))
    return replace(labelled, columns=rows.columns, template=rows.template)


def _labelled_rows(rows: Split, y: Any, sample_weight: object) -> tuple[np.ndarray, Split]:
    """Return the classes, and the rows that have weight."""
    is_column = isinstance(y, list | tuple) or getattr(y, "ndim", 0) == 1
    if is_column and any(issubclass(kind, Mapping) for kind in set(map(type, y))):
        rows = _with_soft_labels(rows, list(y), sample_weight)
        return np.array(rows.classes()), rows
    is_matrix = is_multilabel(y)
    classes, labels = _label_sets(y) if is_matrix else _single_labels(y)
    if len(labels) != len(rows) or not rows:
        raise InputError(f"X has {len(rows):,} rows and y has {len(labels):,}; training needs a label for each text.")
    task = MULTI_LABEL if is_matrix else CLASSIFICATION
    rows = replace(rows, labels=labels, declared_classes=_plain_labels(classes), task=task)
    if sample_weight is None:
        return classes, rows
    weights = np.asarray(sample_weight, dtype=float)
    if weights.ndim == 0:
        weights = np.full(len(rows), weights)
    if weights.shape != (len(rows),) or not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise InputError(f"sample_weight must be {len(rows):,} finite numbers, none negative and not all zero.")
    return classes, replace(rows, weights=weights.tolist()).take(np.flatnonzero(weights))


@contextmanager
def _torch_threads(threads: int | None) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
