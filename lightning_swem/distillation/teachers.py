"""The kinds of teacher, and which one a model is."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label, without_zero_decimals
from lightning_swem.data.splits import Split
from lightning_swem.distillation.backends import Question
from lightning_swem.distillation.heads import Head, fitted_head, self_trained, unit
from lightning_swem.distillation.transformer import Transformer
from lightning_swem.tasks import CLASSIFICATION, TASKS, Task, task_of

Scorer = Callable[[Split], np.ndarray]  # gives logits (rows, classes)
_REGRESSION = TASKS["regression"]
_HYPOTHESIS = "This example is {}."  # that of the zero-shot pipeline in `transformers`
_SHARPNESS = 2  # a head that has seen few rows is too modest
_TEMPERATURES, _SURE = (3, 2), 0.8  # the first that leaves the likeliest class so likely on average
_NAME_WEIGHT = 3  # in rows
_NAME_SHARPNESS = 2.0  # logits for each standard deviation
_TEXTS_SAMPLED = 20_000
_NO_AND_YES = (["no", "yes"], ["n", "y"], ["false", "true"], ["0", "1"], ["-1", "1"], ["negative", "positive"])


@dataclass
class Teacher(ABC):
    task: Task
    classes: list[Label]

    @abstractmethod
    def knowing(self, rows: Split | None) -> Scorer:
        """How it scores texts after these labelled rows, which only an encoder learns from."""


@dataclass
class Borrowed(Teacher):
    model: Transformer
    texts: Split  # all that it may look at, labelled or not

    @property
    def _sample(self) -> Split:
        return self.texts.take(np.arange(0, len(self.texts), 1 + len(self.texts) // _TEXTS_SAMPLED))


@dataclass
class Classifier(Borrowed):
    columns: list[int]  # the model's own place for each class

    def knowing(self, rows: Split | None) -> Scorer:
        return lambda texts: self._logits(texts) / self._temperature

    def _logits(self, texts: Split) -> np.ndarray:
        logits = self.model(_questions(texts))
        if logits.shape[1] == 1:  # the softmax of (0, x) is the sigmoid of x
            logits = np.hstack([np.zeros_like(logits), logits])
        return logits[:, self.columns]

    @cached_property
    def _temperature(self) -> int:
        """Fine-tuning makes a model too sure. Softened, it shows which texts are hard (Hinton et al. 2015)."""
        if not self.task.is_exclusive:
            return 1
        logits = self._logits(self._sample)
        return next((its for its in _TEMPERATURES if self.task.probabilities(logits / its).max(1).mean() > _SURE), 1)


@dataclass
class Regressor(Borrowed):
    """Its one output is the number to teach."""

    applies_sigmoid: bool

    def knowing(self, rows: Split | None) -> Scorer:
        return self._scores

    def _scores(self, texts: Split) -> np.ndarray:
        outputs = self.model(_questions(texts))
        return expit(outputs) if self.applies_sigmoid else outputs


@dataclass
class Entailment(Borrowed):
    """It is asked, for each class, whether the text implies that it is of that class."""

    yes: int  # the places of entailment, and of contradiction or its like
    no: int

    def knowing(self, rows: Split | None) -> Scorer:
        return self._logits

    def _logits(self, texts: Split) -> np.ndarray:
        claims = [_HYPOTHESIS.format(_in_words(label)) for label in self.classes]
        logits = self.model([(text, claim) for text in texts.texts for claim in claims])
        evidence = logits[:, self.yes] - (0 if self.task.is_exclusive else logits[:, self.no])
        return evidence.reshape(len(texts), len(claims))


@dataclass
class Encoder(Borrowed):
    """A linear head over its vectors learns from the labelled rows, the classes' names and the unlabelled texts."""

    def knowing(self, rows: Split | None) -> Scorer:
        head = self._head_of_names() if rows is None else self._head_of_rows(rows)
        if self.task.is_exclusive and self.texts.pairs is None:
            head = self_trained(self.task, head, self._sample_features)
        sharpness = _SHARPNESS if self.task.is_exclusive else 1
        return lambda texts: sharpness * head(self._features(self._vectors(texts)))

    def _head_of_rows(self, rows: Split) -> Head:
        features, labels, weights = self._features(self._vectors(rows)), rows.require_labels(), rows.relative_weights()
        weights = np.ones(len(rows)) if weights is None else weights
        if self.task.has_classes and rows.pairs is None and all(map(_is_meaningful, self.classes)):
            features, labels = np.concatenate([features, self._names]), [*labels, *self.classes]
            weights = np.append(weights, [_NAME_WEIGHT] * len(self.classes))
        labels = [self.task.parse(label, None) for label in labels]
        return fitted_head(self.task, features, self.task.targets(labels, self.classes), weights)

    def _head_of_names(self) -> Head:
        """A class applies where a text is unusually like its name: so unusually that a text has one on average."""
        likeness = self._sample_features @ self._names.T  # (texts, classes)
        usual, scale = likeness.mean(0), _NAME_SHARPNESS / max(float(likeness.std()), 1e-3)
        return Head(scale * self._names.T, -scale * (usual + np.quantile(likeness - usual, 1 - 1 / len(usual))))

    @cached_property
    def _names(self) -> np.ndarray:
        """Less their mean, which only says that they are names."""
        vectors = unit(self.model([(_in_words(label),) for label in self.classes]))
        return unit(vectors - vectors.mean(0))

    @cached_property
    def _sample_vectors(self) -> np.ndarray:
        return self._vectors(self._sample)

    @cached_property
    def _sample_features(self) -> np.ndarray:
        return self._features(self._sample_vectors)

    def _vectors(self, texts: Split) -> np.ndarray:
        """Those of each row's text, followed by its pair's."""
        return unit(self.model([(text,) for text in texts.sides()]))

    def _features(self, vectors: np.ndarray) -> np.ndarray:
        centred = unit(vectors - self._sample_vectors.mean(0))
        if self.texts.pairs is None:
            return centred
        u, v = centred[0::2], centred[1::2]
        return np.hstack([u / 4, v / 4, np.abs(u - v), 4 * u * v, 4 * (u * v).sum(1, keepdims=True)])


def teacher_for(
    model: Transformer,
    texts: Split,
    task: Task | None,
    classes: list[Label] | None,
    *,
    is_named: bool,
    has_rows: bool,
    labelled: Split | None = None,
) -> Borrowed:
    """For these `texts`, and any task and classes that `labelled` rows show or, if `is_named`, the user has listed."""
    is_paired, names = texts.pairs is not None, model.labels
    if not names:
        knows_names = not is_paired and (task := task or CLASSIFICATION).has_classes
        if classes is None or not (has_rows or knows_names):
            alternative = ", or --classes (classes=)" * knows_names
            raise InputError(f"{model.name} is an encoder, so it needs labelled training rows{alternative}.")
        return Encoder(task or CLASSIFICATION, classes, model, texts)
    if len(names) == 1:
        if model.gives_logits and classes and task in (None, CLASSIFICATION):
            return Classifier(CLASSIFICATION, classes, model, texts, _binary_columns(model, classes, is_named))
        _check_task(model, _REGRESSION, task)
        return Regressor(_REGRESSION, classes or [*names], model, texts, _applies_sigmoid(model, labelled))
    yes = next((place for place, name in enumerate(names) if name.lower().startswith("entail")), None)
    if yes is not None and not is_paired:
        if classes is None or not (task := task or CLASSIFICATION).has_classes:
            raise InputError(
                f"{model.name} is an entailment model, so it needs pairs of texts, or --classes (classes=)."
            )
        no = next((place for place, name in enumerate(names) if name.lower().startswith(("contra", "not"))), yes - 1)
        return Entailment(task, classes, model, texts, yes, no)
    own_task = task_of(model.config.problem_type)
    if not own_task.has_classes:
        raise InputError(f"{model.name} predicts {len(names)} numbers for a text, and a student can learn only one.")
    _check_task(model, own_task, task)
    if classes is None:
        return Classifier(own_task, [*names], model, texts, list(range(len(names))))
    is_renamed = is_named and _are_placeholders(names) and len(names) == len(classes)
    if (columns := _columns(names, classes) or (list(range(len(names))) if is_renamed else None)) is None:
        theirs, ours = listing(names, len(names)), listing(classes, len(classes))
        advice = "; --classes (classes=) can name its classes in their order" * _are_placeholders(names)
        raise InputError(f"The classes of {model.name} are {theirs}, but the data's are {ours}{advice}.")
    return Classifier(own_task, classes, model, texts, columns)


def _check_task(model: Transformer, own_task: Task, task: Task | None) -> None:
    if task not in (None, own_task):
        raise InputError(f"The task of {model.name} is {own_task.name}, but that of the data is {task.name}.")


def _binary_columns(model: Transformer, classes: list[Label], is_named: bool) -> list[int]:
    """For a model with one output: 1 for the class whose logit that is, and 0 for the other."""
    if len(classes) != 2:
        problem = f"{model.name} has one output, but the data's classes are {listing(classes)}"
        raise InputError(f"{problem}; if they are scores, pass --task regression.")
    spelled = [without_zero_decimals(label) for label in classes]
    candidates = [*_NO_AND_YES, *([other, *model.labels] for other in spelled)]
    for names in candidates:
        if columns := _columns(names, spelled):
            return columns
    if not is_named:
        problem = f"{model.name} has one output, which may stand for either of {listing(classes)}"
        raise InputError(f"{problem}; list them in --classes (classes=), with that of a high score last.")
    return [0, 1]


def _applies_sigmoid(model: Transformer, labelled: Split | None) -> bool:
    """As its library does. A reranker's raw logit gets one too, if the labels beside it are from 0 to 1."""
    if labelled is None:
        return model.activation == "Sigmoid"
    low, high = min(labelled.require_labels()), max(labelled.require_labels())
    is_in_range = low >= 0 and high <= 1
    if model.activation == "Sigmoid" and not is_in_range:
        problem = f"{model.name} scores from 0 to 1, but the labels of {labelled.name} go from {low:g} to {high:g}"
        raise InputError(f'{problem}; scale them, or if it is a regression, say so in its config\'s "problem_type".')
    return model.gives_logits and is_in_range


def _columns(names: list[str], classes: Sequence[Label]) -> list[int] | None:
    """Where each class is among the teacher's. Letter case does not count, and LABEL_0 is the class 0."""
    for spelled in (str, lambda label: re.sub(r"^label_(?=\d+$)", "", _in_words(label, "_").casefold())):
        places = {spelled(name): place for place, name in enumerate(names)}
        if len(classes) == len(names) and set(map(spelled, classes)) == places.keys() and len(places) == len(names):
            return [places[spelled(label)] for label in classes]
    return None


def _are_placeholders(names: list[str]) -> bool:
    return names == [f"LABEL_{place}" for place in range(len(names))]


def _in_words(label: Label, space: str = " ") -> str:
    return re.sub(r"[-_\s]+", space, str(label).strip())


def _is_meaningful(label: Label) -> bool:
    return isinstance(label, str) and not re.fullmatch(r"(?i)(label|class)?[\W\d_]*|\w|true|false|yes|no", label)


def _questions(texts: Split) -> list[Question]:
    return list(zip(texts.texts, *([] if texts.pairs is None else [texts.pairs]), strict=True))
