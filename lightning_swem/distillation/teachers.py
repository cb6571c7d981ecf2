"""The kinds of teacher, and the choice of one for a given transformer."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label, without_zero_decimals
from lightning_swem.data.splits import Split
from lightning_swem.distillation.heads import Head, fit_head, l2_normalise, self_train_naive_bayes, self_train_ridge
from lightning_swem.distillation.transformer import Transformer
from lightning_swem.tasks import CLASSIFICATION, TASKS, Task, task_of
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.vocabulary import Vocabulary

_SAMPLED_TEXTS = 20_000
_MAX_BAYES_WEIGHTS = 1 << 23  # words times classes
_TEMPERATURES = (3, 2)  # a classifier takes the first that leaves its mean confidence above the next number
_MIN_CONFIDENCE = 0.8
_HYPOTHESIS = "This example is {}."  # as in the zero-shot pipeline of `transformers`
_HEAD_SHARPNESS = 2  # multiplies the logits, since a head that has seen few rows is underconfident
_NAME_WEIGHT = 3  # a class's name counts as so many labelled rows
_NAME_SHARPNESS = 2.0  # logits for each standard deviation of a text's similarity to a name
_BINARY_NAMES = (["no", "yes"], ["n", "y"], ["false", "true"], ["0", "1"], ["-1", "1"], ["negative", "positive"])


@dataclass
class Teacher(ABC):
    """Whatever gives logits for texts. They become the soft labels that the student trains on."""

    task: Task
    classes: list[Label]
    texts: Split  # the unlabelled ones
    _head: Head = field(init=False, repr=False)  # `fit` sets it, in the teachers that learn

    def fit(self, rows: Split | None) -> "Teacher":
        """Return a teacher that has learned from these labelled rows. This one is unchanged, for the next fold."""
        return self

    @abstractmethod
    def predict_logits(self, texts: Split) -> np.ndarray:
        """Return (rows, classes)."""

    def _with_head(self, head: Head) -> "Teacher":
        fitted = copy(self)  # shallow, so that it shares what has been computed
        fitted._head = head
        return fitted


class NaiveBayesTeacher(Teacher):
    """Self-training without a transformer: words that occur with a class's words become that class's words too."""

    def __init__(self, task: Task, classes: list[Label], texts: Split) -> None:
        super().__init__(task, classes, texts)
        self._tokenizer, ids = Vocabulary().learn(texts.texts)
        frequencies = (self._counts(ids) > 0).sum(0)  # (words,): the texts that have each
        self._idf = ((1 + np.log((1 + len(ids)) / (1 + frequencies))) * (frequencies > 1)).astype(np.float32)

    def fit(self, rows: Split | None) -> Teacher:
        assert rows is not None
        one_hot = np.eye(len(self.classes), dtype=np.float32)[np.asarray(rows.targets(self.classes).values)]
        return self._with_head(self_train_naive_bayes(self.task, self._tfidf(rows), one_hot, self._tfidf(self.texts)))

    def predict_logits(self, texts: Split) -> np.ndarray:
        return self._head(self._tfidf(texts))

    def _counts(self, texts: Ragged) -> csr_array:
        """Return (texts, words), for the most frequent words."""
        ones = np.ones(len(texts.ids), np.float32)
        counts = csr_array((ones, texts.ids, texts.offsets), (len(texts), self._tokenizer.vocab_size))
        counts.sum_duplicates()
        return counts[:, : _MAX_BAYES_WEIGHTS // len(self.classes)]

    def _tfidf(self, rows: Split) -> csr_array:
        from sklearn.preprocessing import normalize

        counts = self._counts(self._tokenizer.encode(rows.texts))
        counts.data = (1 + np.log(counts.data)) * self._idf[counts.indices]
        return normalize(counts)


@dataclass
class TransformerTeacher(Teacher):
    model: Transformer

    def _outputs(self, texts: Split) -> np.ndarray:
        return self.model(list(texts.sides_by_row() if texts.pairs else zip(texts.readable_sides())))


@dataclass
class ClassifierTeacher(TransformerTeacher):
    """A fine-tuned classifier."""

    columns: Sequence[int]  # the model's output for each class

    def predict_logits(self, texts: Split) -> np.ndarray:
        return self._raw_logits(texts) / self._temperature

    def _raw_logits(self, texts: Split) -> np.ndarray:
        logits = self._outputs(texts)
        if logits.shape[1] == 1:  # the softmax of (0, x) is the sigmoid of x
            logits = np.hstack([np.zeros_like(logits), logits])
        return logits[:, self.columns]

    @cached_property
    def _temperature(self) -> int:
        """Fine-tuning makes a model overconfident. Softened, it shows which texts are hard (Hinton et al. 2015)."""
        if self.task.is_exclusive and self.texts:
            logits = self._raw_logits(subsample(self.texts))
            for temperature in _TEMPERATURES:
                if self.task.probabilities(logits / temperature).max(1).mean() > _MIN_CONFIDENCE:
                    return temperature
        return 1


@dataclass
class RegressionTeacher(TransformerTeacher):
    """A model whose one output is the number to predict."""

    applies_sigmoid: bool

    def predict_logits(self, texts: Split) -> np.ndarray:
        outputs = self._outputs(texts)
        return expit(outputs) if self.applies_sigmoid else outputs


@dataclass
class EntailmentTeacher(TransformerTeacher):
    """Zero-shot classification: for each class, a model judges whether the text entails being of that class."""

    entailment: int  # the indices of these two outputs
    contradiction: int

    def predict_logits(self, texts: Split) -> np.ndarray:
        hypotheses = [_HYPOTHESIS.format(_in_words(label)) for label in self.classes]
        outputs = self.model([(text, hypothesis) for text in texts.readable_sides() for hypothesis in hypotheses])
        logits = outputs[:, self.entailment]
        if not self.task.is_exclusive:
            logits = logits - outputs[:, self.contradiction]
        return logits.reshape(len(texts), -1)


class EncoderTeacher(TransformerTeacher):
    """A linear head over a sentence encoder, fitted to the labelled rows and the classes' names, then self-trained."""

    def fit(self, rows: Split | None) -> Teacher:
        """It adapts to these rows' texts too, but never to those that are held out."""
        teacher = self if rows is None else replace(self, texts=rows.without_labels() + self.texts)
        head = teacher._zero_shot_head() if rows is None else teacher._supervised_head(rows)
        if self.task.is_exclusive and self.texts.pairs is None:
            head = self_train_ridge(self.task, head, teacher._sample_features)
        return teacher._with_head(head)

    def predict_logits(self, texts: Split) -> np.ndarray:
        logits = self._head(self._features(self._encode(texts.readable_sides())))
        return _HEAD_SHARPNESS * logits if self.task.is_exclusive else logits

    def _supervised_head(self, rows: Split) -> Head:
        features = self._features(self._encode(rows.readable_sides()))
        labels = rows.require_labels()
        weights = rows.relative_weights()
        if weights is None:
            weights = np.ones(len(rows))
        if self.task.has_classes and rows.pairs is None and all(map(_is_descriptive, self.classes)):
            features = np.concatenate([features, self._name_features])
            labels = labels + self.classes
            weights = np.append(weights, [_NAME_WEIGHT] * len(self.classes))
        labels = [self.task.parse(label, None) for label in labels]
        return fit_head(self.task, features, self.task.targets(labels, self.classes), weights)

    def _zero_shot_head(self) -> Head:
        """Give a class to the texts that are unusually similar to its name, so that a text has one class on average."""
        similarities = self._sample_features @ self._name_features.T  # (texts, classes)
        means = similarities.mean(0)
        threshold = np.quantile(similarities - means, 1 - 1 / len(means))
        scale = _NAME_SHARPNESS / max(float(similarities.std()), 1e-3)
        return Head(scale * self._name_features.T, -scale * (means + threshold))

    @cached_property
    def _name_features(self) -> np.ndarray:
        """The vectors of the classes' names, less their mean, which only says that they are names."""
        vectors = self._encode(list(map(_in_words, self.classes)))
        return l2_normalise(vectors - vectors.mean(0))

    @cached_property
    def _sample_vectors(self) -> np.ndarray:
        return self._encode(subsample(self.texts).readable_sides())

    @cached_property
    def _sample_features(self) -> np.ndarray:
        return self._features(self._sample_vectors)

    def _encode(self, texts: Sequence[str]) -> np.ndarray:
        return l2_normalise(self.model([(text,) for text in texts]))

    def _features(self, vectors: np.ndarray) -> np.ndarray:
        """Return (rows, features) from `vectors` (texts, width), in which the two texts of a pair are adjacent."""
        centred = l2_normalise(vectors - self._sample_vectors.mean(0))
        if self.texts.pairs is None:
            return centred
        u = centred[0::2]
        v = centred[1::2]
        return np.hstack([u / 4, v / 4, abs(u - v), 4 * u * v, 4 * (u * v).sum(1, keepdims=True)])


def subsample(texts: Split, limit: int = _SAMPLED_TEXTS) -> Split:
    """Take at most `limit` rows, evenly spaced."""
    return texts.take(range(0, len(texts), 1 + len(texts) // limit))


def choose_teacher(
    model: Transformer,
    texts: Split,
    task: Task | None,
    classes: list[Label] | None,
    *,
    has_named_classes: bool,
    has_training_rows: bool,
    labelled: Split | None = None,
) -> Teacher:
    """Choose the kind of teacher by the model's outputs, and check that it suits the data.

    Args:
        texts: The unlabelled ones.
        task: That of the data, if it is known.
        classes: Those of the data or, if `has_named_classes`, those that the user listed.
        labelled: Any rows with the user's own labels.
    """
    names = model.labels
    task_or_default = task or CLASSIFICATION
    suits_zero_shot = texts.pairs is None and task_or_default.has_classes
    if not names:
        if classes is None or not (has_training_rows or suits_zero_shot):
            alternative = ", or --classes (classes=)" if suits_zero_shot else ""
            raise InputError(f"{model.name} is an encoder, so it needs labelled training rows{alternative}.")
        return EncoderTeacher(task_or_default, classes, texts, model)

    if len(names) == 1:
        if model.gives_logits and classes and task_or_default.is_exclusive:
            columns = _binary_columns(model, classes, has_named_classes)
            return ClassifierTeacher(CLASSIFICATION, classes, texts, model, columns)
        task = _require_task(model, TASKS["regression"], task)
        return RegressionTeacher(task, classes or [*names], texts, model, _applies_sigmoid(model, labelled))

    entailment = _index_by_prefix(names, "entail")
    if entailment >= 0 and texts.pairs is None:
        if classes is None or not suits_zero_shot:
            raise InputError(
                f"{model.name} is an entailment model, so it needs pairs of texts, or --classes (classes=)."
            )
        contradiction = _index_by_prefix(names, "contra", "not", default=entailment - 1)
        return EntailmentTeacher(task_or_default, classes, texts, model, entailment, contradiction)

    own_task = task_of(model.config.problem_type)
    if not own_task.has_classes:
        raise InputError(f"{model.name} predicts {len(names)} numbers for a text, and a student can learn only one.")
    task = _require_task(model, own_task, task)
    if classes is None:
        return ClassifierTeacher(task, [*names], texts, model, range(len(names)))
    return ClassifierTeacher(task, classes, texts, model, _class_columns(model, classes, has_named_classes))


def _index_by_prefix(names: list[str], *prefixes: str, default: int = -1) -> int:
    return next((index for index, name in enumerate(names) if name.lower().startswith(prefixes)), default)


def _require_task(model: Transformer, own_task: Task, task: Task | None) -> Task:
    if task not in (None, own_task):
        raise InputError(f"The task of {model.name} is {own_task.name}, but that of the data is {task.name}.")
    return own_task


def _class_columns(model: Transformer, classes: list[Label], has_named_classes: bool) -> Sequence[int]:
    """Find the model's output for each class. Outputs that are only numbered take the user's names, in order."""
    names = model.labels
    if columns := _match_names(names, classes):
        return columns
    advice = ""
    if names == [f"LABEL_{index}" for index in range(len(names))]:
        if has_named_classes and len(names) == len(classes):
            return range(len(names))
        advice = "; --classes (classes=) can name its classes in their order"
    raise InputError(
        f"The classes of {model.name} are {listing(names, len(names))}, "
        f"but the data's are {listing(classes, len(classes))}{advice}."
    )


def _binary_columns(model: Transformer, classes: list[Label], has_named_classes: bool) -> list[int]:
    """For a model with one output, give 1 to the class whose logit that is, and 0 to the other."""
    if len(classes) != 2:
        raise InputError(
            f"{model.name} has one output, but the data's classes are {listing(classes)}; "
            "if they are scores, pass --task regression."
        )
    spellings = list(map(without_zero_decimals, classes))
    for names in [*_BINARY_NAMES, *([other, *model.labels] for other in spellings)]:
        if columns := _match_names(names, spellings):
            return columns
    if not has_named_classes:
        raise InputError(
            f"{model.name} has one output, which may stand for either of {listing(classes)}; "
            "list them in --classes (classes=), with that of a high score last."
        )
    return [0, 1]


def _applies_sigmoid(model: Transformer, labelled: Split | None) -> bool:
    """Follow the model's library, except that a reranker's raw logit also gets a sigmoid beside labels from 0 to 1."""
    if labelled is None:
        return model.activation == "Sigmoid"
    low = min(labelled.require_labels())
    high = max(labelled.require_labels())
    if low >= 0 and high <= 1:
        return model.gives_logits
    if model.activation == "Sigmoid":
        raise InputError(
            f"{model.name} scores from 0 to 1, but the labels of {labelled.name} go from {low:g} to {high:g}; "
            'scale them, or if it is a regression, say so in its config\'s "problem_type".'
        )
    return False


def _match_names(names: list[str], classes: Sequence[Label]) -> list[int] | None:
    """Find each class's index among `names`, if they match one to one: exactly, or else by their simplified forms."""
    for spell in str, _simplify:
        indices = {spell(name): index for index, name in enumerate(names)}
        columns = [indices.get(spell(label), -1) for label in classes]
        if sorted(columns) == list(range(len(names))):
            return columns
    return None


def _simplify(label: Label) -> str:
    """Ignore letter case and separators, and read LABEL_0 as 0."""
    return re.sub(r"^label (?=\d+$)", "", _in_words(label).casefold())


def _in_words(label: Label) -> str:
    return re.sub(r"[-_\s]+", " ", str(label).strip())


def _is_descriptive(label: Label) -> bool:
    """Tell a name whose meaning an encoder can use from a code such as "class 3", "B" or "yes"."""
    return isinstance(label, str) and not re.fullmatch(r"(?i)(label|class)?[\W\d_]*|\w|true|false|yes|no", label)
