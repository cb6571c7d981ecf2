"""`resolve`, the one pure function that settles every default. Its numbers were chosen on validation rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from lightning_swem.config.defaults import DEFAULTS, Defaults
from lightning_swem.config.options import ClassWeights, Options
from lightning_swem.config.plan import Learning, Plan, Schedule
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.core.options import pair_features
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.model_config import Shape
from lightning_swem.tasks import CLASSIFICATION, Task
from lightning_swem.tasks.calibration import MIN_CALIBRATION_ROWS
from lightning_swem.tasks.labels import every_label

# Where the data's kind changes.
_LARGE_CHARACTERS = 10_000_000  # above it, a refit, frozen vectors and character n-grams of long texts add little
_LONG_TEXT_CHARACTERS = 300  # a row's mean
_FEW_CLASSES = 10  # up to it, a hashed table of all n-grams stays small
_MANY_LABELS = 100  # above it, a wide head would take most of the time, and add little
_VERY_MANY_LABELS = 500  # above it, a shortlist without any head does as well, in a fraction of the time
_MAX_HEAD_LABELS = 50_000
_REFIT_ROWS = 10_000  # with more, and so many a class, a tenth more rows gain less than the noise between seeds
_REFIT_CLASS_ROWS = 100
_FEW_ROWS = 400  # below it, full steps leave the commonest n-grams leaning to whichever class came first
_MIN_VALIDATION_ROWS = 40  # fewer are too noisy to pick an epoch or calibrate on, so all rows are cross-validated
_MIN_VALIDATION_UNITS = 10  # likewise, with fewer groups the score would mostly tell which ones were drawn
_ROWS_FOR_TRIGRAMS = 50_000  # so many pseudo-labelled rows can teach word trigrams too
_MAJORITY_SHARE = 0.9  # above it, an unweighted model hardly ever predicts another class, though it ranks them well

# The model's size.
_EMBEDDING_DIM = 64  # without pretrained vectors
_SMALL_HEAD_WIDTH = 128  # enough where other channels do most of the work
_ALIGNMENT_DIM = 96
_CODE_SIZE = 3
_SHORTLIST = 32
_CHAR_NGRAMS = (1, 5)
_SHORTLIST_CHAR_NGRAMS = (3, 5)  # shorter ones occur with too many labels
_OVERLAP_ORDER = 2  # the overlap channel has word n-grams up to this length
_BUCKETS_PER_WORD = 32  # in a hashed table, which also serves the words outside the vocabulary
_MIN_OVERLAP_BUCKETS = 1 << 14
_MAX_TABLE_WEIGHTS = 1 << 24  # 64 MB, however many classes there are

# Training.
_NGRAM_MARGIN = 2.0
_SPARSE_NGRAM_LEARNING_RATE = 0.33
_STEPS = 300  # few rows get enough epochs to make about so many
_LONG_SCHEDULE_STEPS = 1000
_LONG_SCHEDULE_CLASSES = 200  # with more classes or rows than these, it was slow, and gained nothing
_LONG_SCHEDULE_ROWS = 10_000
_MAX_EPOCHS = 50
_AMPLE_EPOCHS = 2
_ALIGNMENT_EPOCHS = 5  # that channel takes more steps to learn
_FOLDS = 5

_UNCHANGED_SHAPE_OPTIONS = (
    *("pooling", "window", "clusters", "cluster_distance"),
    *("filters", "state_dim", "bidirectional", "head_layers"),
)
_UNCHANGED_LEARNING_OPTIONS = ("optimizer", "clustering", "codebook_words", "autoencoder_steps", "finetune_encoder")

VectorKind = Literal["none", "pretrained", "trained"]  # the last on the user's own texts


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """All that a plan may know of the data, which never includes its name. The defaults stand for no data."""

    task: Task = CLASSIFICATION
    outputs: int = 1
    rows: int = 0  # these three describe the training split
    characters: float = 0
    class_rows: Mapping[Label, int] = field(default_factory=dict)  # if a row has exactly one class
    validation_rows: int = 0
    has_pseudo_labelled_validation: bool = False
    has_held_out: bool = False  # the validation rows were taken from the training rows
    user_labelled_rows: int = 0  # those that may be held out, which is none if there is a validation split
    user_labelled_units: int = 0  # the sets of related rows among them
    has_times: bool = False
    has_fields: bool = False
    has_hierarchy: bool = False
    is_paired: bool = False
    is_unlabelled: bool = False
    is_pseudo_labelled: bool = False  # a teacher has labelled most rows
    has_groups: bool = False
    has_weights: bool = False
    vectors: VectorKind = "none"
    vector_width: int | None = None

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        train = corpus.split("train")
        validation = corpus.splits["validation"] if corpus.has_labels("validation") else None
        has_classes = train.labels is not None and train.task.has_classes
        return cls(
            task=train.task,
            outputs=len(train.declared_classes or set(every_label(train.labels or ()))) if has_classes else 1,
            rows=len(train),
            characters=corpus.characters,
            class_rows=Counter(train.labels) if train.task.is_exclusive else {},
            validation_rows=len(validation or ()),
            has_pseudo_labelled_validation=validation is not None and validation.is_pseudo_labelled,
            has_held_out=corpus.has_held_out,
            user_labelled_rows=corpus.user_labelled_rows,
            user_labelled_units=corpus.user_labelled_units,
            has_times=train.times is not None,
            has_fields=train.template is not None,
            has_hierarchy=train.hierarchy is not None,
            is_paired=corpus.is_paired,
            is_unlabelled=corpus.is_unlabelled,
            is_pseudo_labelled=bool(train.soft_labels) and train.is_user_labelled().mean() < 0.5,
            has_groups=bool(train.groups),
            has_weights=bool(train.weights),
        )


def resolve(options: Options, data: Statistics, built: Shape | None = None) -> Plan:
    """Return the plan: the user's options come first, then the encoder's defaults, then what suits the data.

    The texts need not be tokenized yet, so the hashed tables get their largest sizes. `sized_shape` then cuts them.

    Args:
        built: The shape of a model that has its weights already, and so keeps it.
    """
    return _Resolver(options, data).plan(built)


def sized_shape(shape: Shape, options: Options, vocab_size: int) -> Shape:
    """Return a plan's shape with its tables sized for this vocabulary."""
    buckets = _BUCKETS_PER_WORD * vocab_size
    return replace(
        shape,
        vocab_size=vocab_size,
        ngram_buckets=min(shape.ngram_buckets, options.ngram_buckets or buckets),
        overlap_buckets=min(shape.overlap_buckets, max(buckets, _MIN_OVERLAP_BUCKETS)),
    )


def lead_standard_error(rows: int) -> float:
    """Return the standard error of one model's lead over another, if they disagree on one in six of these rows."""
    return 0.4 / rows**0.5


class _Resolver:
    def __init__(self, options: Options, data: Statistics) -> None:
        self.options = options
        self.data = data
        self.reasons: dict[str, str] = {}
        given = {name: value for name, value in vars(options).items() if value is not None}
        defaults = DEFAULTS[options.encoder]
        self.chosen = replace(defaults, **{name: given[name] for name in given.keys() & vars(defaults)})

        self.is_swem = options.encoder == "swem"
        self.is_default_preset = self.is_swem and options.preset == "default"
        self.has_vectors = data.vectors != "none"
        self.is_large = data.characters > _LARGE_CHARACTERS
        self.ranks = data.has_groups and options.positive_label is not None and data.task.is_exclusive
        self.has_many_labels = data.outputs > _MANY_LABELS
        # On much text with one of few classes each, a smaller model and fewer steps do as well.
        self.is_ample = self.is_large and not data.is_paired and 0 < len(data.class_rows) <= _FEW_CLASSES

        uses_adagrad = self.chosen.optimizer == "adagrad"  # the papers' optimizer turns our additions off
        has_ngrams = self.chosen.ngram_order > 0
        self.is_default_model = self.is_swem and uses_adagrad
        # The case on which the margin, the edge n-grams and naive-Bayes scaling were tuned.
        self.is_single_label = self.is_default_model and data.task.is_exclusive and not data.is_paired
        # Sparse n-grams need training rows, which show the n-grams to keep.
        self.can_list_ngrams = self.is_default_model and has_ngrams and data.rows > 0 and not data.is_paired
        self.compares_words = data.is_paired and has_ngrams and uses_adagrad
        # VLAE standardises its aggregates anyway, and a saved model has its scale already.
        self.follows_vectors = self.has_vectors and uses_adagrad and not self.chosen.clusters and not options.from_model

    def plan(self, built: Shape | None) -> Plan:
        chosen = self.chosen
        task = self.data.task
        shape = self._shape()
        if built is not None:
            self.reasons = {
                name: why for name, why in self.reasons.items() if getattr(built, name) == getattr(shape, name)
            }
            shape = built
        class_weights = self._class_weights()
        schedule = self._schedule(is_weighted=class_weights is not None)
        ngram_learning_rate = self._sparse_learning_rate() if shape.sparse_ngrams else task.ngram_learning_rate
        learning = Learning(
            **{name: getattr(chosen, name) for name in _UNCHANGED_LEARNING_OPTIONS},
            learning_rate=float(chosen.learning_rate),
            embedding_learning_rate=_float_or(chosen.embedding_learning_rate, task.embedding_learning_rate),
            ngram_learning_rate=_float_or(chosen.ngram_learning_rate, ngram_learning_rate),
            rows_in_a_step=schedule.batch_size,
            class_weights=class_weights,
            follows_vectors=self.follows_vectors,
        )
        task_name = None if self.data.is_unlabelled else task.name
        return Plan(task=task_name, shape=shape, learning=learning, schedule=schedule, reasons=self.reasons)

    def _shape(self) -> Shape:
        options = self.options
        chosen = self.chosen
        data = self.data
        if data.vector_width and options.embedding_dim not in (None, data.vector_width):
            raise InputError(
                f"embedding_dim is {options.embedding_dim}, but the word vectors have {data.vector_width}."
            )
        is_halved = self.is_single_label and self.is_ample
        if is_halved and chosen.head_width is None:
            self.reasons["head_width"] = "with much text and few classes, a small model does as well"

        # Word n-grams go into the sparse channel, a hashed table, or a pair model's overlap channel.
        char_ngrams = self._char_ngrams()
        suits_table = char_ngrams is None and data.outputs <= _FEW_CLASSES and self.is_large and not data.has_fields
        is_sparse = self.can_list_ngrams and not options.ngram_buckets and not suits_table
        is_in_overlap = self.compares_words and chosen.ngram_order <= _OVERLAP_ORDER and not options.ngram_buckets
        has_table = chosen.ngram_order > 0 and not is_sparse and not is_in_overlap
        has_tuned_table = self.is_single_label and has_table
        ngram_order = chosen.ngram_order
        if is_sparse and options.ngram_order is None and data.is_pseudo_labelled and data.rows >= _ROWS_FOR_TRIGRAMS:
            ngram_order += 1
        table_columns = data.outputs * (2 if data.is_paired else 1)
        table_rows = options.ngram_buckets or min(1 << 21, _MAX_TABLE_WEIGHTS // table_columns)
        overlap_rows = min(1 << 20, _MAX_TABLE_WEIGHTS // table_columns)

        has_many_sparse_labels = is_sparse and self.has_many_labels
        divisor = 2 if is_halved or (has_many_sparse_labels and not self.has_vectors) else 1
        if chosen.head_width is not None:
            head_width = chosen.head_width
        elif self.is_single_label or has_many_sparse_labels or self.compares_words:
            head_width = _SMALL_HEAD_WIDTH // divisor
        else:
            head_width = data.task.head_width

        embedding_mode = chosen.embedding_mode or self._embedding_mode()
        shape = Shape(
            **{name: getattr(chosen, name) for name in _UNCHANGED_SHAPE_OPTIONS},
            embedding_dim=options.embedding_dim or data.vector_width or _EMBEDDING_DIM // divisor,
            encoder=options.encoder,
            code_size=min(_CODE_SIZE, max(1, chosen.clusters - 1)) if chosen.code_size is None else chosen.code_size,
            filter_widths=list(chosen.filter_widths) or None,
            pair_features=pair_features(options.pair_features or "ordered") if data.is_paired else None,
            embedding_mode=embedding_mode,
            embedding_dropout=float(chosen.embedding_dropout),
            head_width=head_width,
            head_dropout=float(chosen.head_dropout),
            standardised=self.follows_vectors and self.is_swem and embedding_mode == "finetune",
            ngram_order=ngram_order,
            ngram_buckets=table_rows if has_table else 0,
            sparse_ngrams=is_sparse,
            hashed_words=is_sparse,
            char_ngrams=char_ngrams,
            ngram_edges=(has_tuned_table or is_sparse) and chosen.ngram_order > 1,
            distinct_ngrams=self.is_default_model and chosen.ngram_order > 0 and not data.is_paired,
            ngram_margin=_NGRAM_MARGIN if has_tuned_table else 0.0,
            naive_bayes_steps=has_tuned_table,
            overlap_buckets=overlap_rows if self.compares_words else 0,
            alignment_dim=_ALIGNMENT_DIM if self.compares_words and self.has_vectors else 0,
            doubts=self.is_default_model,
        )
        if is_sparse and self._suits_shortlist():
            self.reasons["shortlist"] = f"among {data.outputs:,} labels, a text is scored only for those of its n-grams"
            if char_ngrams and options.char_ngrams is None:
                shape.char_ngrams = list(_SHORTLIST_CHAR_NGRAMS)
            return replace(shape, shortlist=_SHORTLIST, doubts=False)
        if data.outputs > _MAX_HEAD_LABELS:
            raise InputError(
                f"Only the default model takes over {_MAX_HEAD_LABELS:,} labels, and the data has {data.outputs:,}; "
                "leave out any vectors, teacher, pairs, hierarchy and options of the model's shape."
            )
        shape.channel_weights = (
            self._pair_channel_weights(shape) if self.compares_words else self._channel_weights(shape)
        )
        return shape

    def _suits_shortlist(self) -> bool:
        """Whether a head would be too slow, and nothing asks for one."""
        options = self.options
        data = self.data
        head_options = (options.head_width, options.embedding_dim, options.pooling, options.positive_label)
        wants_head = options.needs_all_logits or options.search or set(head_options) != {None}
        needs_head = self.has_vectors or data.is_pseudo_labelled or data.has_hierarchy
        return data.outputs > _VERY_MANY_LABELS and not wants_head and not needs_head

    def _char_ngrams(self) -> list[int] | None:
        given = self.options.char_ngrams
        if given is not None or not self.can_list_ngrams:
            return given if isinstance(given, list) else None
        if self.is_large and self.data.characters > _LONG_TEXT_CHARACTERS * self.data.rows:
            self.reasons["char_ngrams"] = "in so many long texts, whole words say enough without character n-grams"
            return None
        return list(_CHAR_NGRAMS)

    def _embedding_mode(self) -> str:
        if self.data.vectors != "pretrained":
            return "finetune"
        # Few rows move only the words that they hold, away from the like words that new texts will bring. With frozen
        # vectors, only the n-grams can learn a word that has none.
        if self.is_single_label and self.can_list_ngrams and not self.is_large and not self.data.is_pseudo_labelled:
            self.reasons["embedding_mode"] = "so little text would spoil the pretrained vectors"
            return "frozen"
        return "frozen" if self.compares_words else "finetune"  # the alignment channel needs them as they are

    def _pair_channel_weights(self, shape: Shape) -> list[float]:
        """The channels that compare words count for most. In regression each learns only its share of the sum."""
        weights = [1.0]
        weights += [0.5 for is_present in (shape.has_ngram_table, shape.has_sparse_ngrams) if is_present]
        weights += [3.0, 3.0] if shape.alignment_dim else [9.0]
        total = 1 if self.data.task.has_classes else len(weights)
        return [round(weight * total / sum(weights), 2) for weight in weights]

    def _channel_weights(self, shape: Shape) -> list[float] | None:
        """The head counts for more if it is wide or has pretrained vectors, and for pairs, which only it compares."""
        task = self.data.task
        if not shape.has_sparse_ngrams or not task.has_classes:
            if not shape.naive_bayes_steps:
                return None
            return [0.5, 0.5] if self.has_vectors else [0.3, 0.7]
        if self.data.is_paired:
            head = 0.8
        elif self.has_vectors or not (task.is_exclusive or self.has_many_labels):
            head = 0.5
        else:
            head = 0.1
        weights = [head]
        if shape.has_ngram_table:
            weights.append(round((1 - head) / 4, 2))
        return [*weights, round(1 - sum(weights), 2)]

    def _sparse_learning_rate(self) -> float:
        rows = self.data.rows
        if 0 < rows < _FEW_ROWS and self.data.task.is_exclusive and not self.options.from_model:
            return _SPARSE_NGRAM_LEARNING_RATE * (rows / _FEW_ROWS) ** 0.75
        return _SPARSE_NGRAM_LEARNING_RATE

    def _class_weights(self) -> ClassWeights | None:
        """By default they stop short of full balance, which would predict the rare classes too often."""
        given = self.options.class_weights
        if given is not None:
            return None if isinstance(given, str) and given == "none" else given
        data = self.data
        largest = max(data.class_rows.values(), default=0)
        if len(data.class_rows) < 2 or largest <= _MAJORITY_SHARE * data.rows or self.ranks or data.has_weights:
            return None
        self.reasons["class_weights"] = (
            f"one class has over {_MAJORITY_SHARE:.0%} of the rows, so the others count for more (see --class-weights)"
        )
        return {label: (largest / count) ** (2 / 3) for label, count in data.class_rows.items()}

    def _schedule(self, is_weighted: bool) -> Schedule:
        options = self.options
        data = self.data
        may_train_again = self.is_default_preset and not options.train_rows and not options.has_custom_trainer
        wants_hold_out = options.refit is False or options.patience or options.metric or options.search
        fraction = options.validation_fraction or 1
        has_few_rows = data.user_labelled_rows < _MIN_VALIDATION_ROWS / fraction
        has_few_units = data.user_labelled_units < _MIN_VALIDATION_UNITS / fraction and not self.is_large
        needs_folds = (has_few_rows or has_few_units) and data.user_labelled_rows >= MIN_CALIBRATION_ROWS
        allows_folds = may_train_again and not wants_hold_out and not options.from_model and not data.has_times
        cross_validates = needs_folds and allows_folds
        epochs, batch_size = self._epochs_and_batch_size(data.rows + (data.validation_rows if cross_validates else 0))

        is_small = data.rows < max(_REFIT_ROWS, _REFIT_CLASS_ROWS * len(data.class_rows))
        refit = data.has_held_out and not data.is_unlabelled
        if cross_validates:
            few = f"{data.user_labelled_rows:,} labelled rows"
            if not has_few_rows:
                few = f"{data.user_labelled_units:,} sets of related rows"
            self.reasons["refit"] = f"{few} are too few to spare any, so each is held out in turn"
        elif options.refit is not None:
            refit = refit and options.refit
        elif refit and may_train_again and data.has_times:
            self.reasons["refit"] = "the newest rows are worth training on too"
        elif refit and may_train_again and is_small and not self.is_large:
            self.reasons["refit"] = "on little data, the held-out rows are worth training on too"
        else:
            refit = False

        keeps_best = data.validation_rows > 0 and not cross_validates
        # The default schedule is made to end well, so an earlier epoch must win by more than chance.
        has_slack = keeps_best and self.is_default_preset and options.epochs is None and options.patience is None
        return Schedule(
            epochs=options.epochs or epochs,
            batch_size=options.batch_size or batch_size,
            evaluation_batch_size=self.chosen.evaluation_batch_size,
            batches_by_length=self.chosen.batches_by_length,
            metric=(options.metric or self._default_metric(is_weighted)) if keeps_best else None,
            slack=lead_standard_error(data.validation_rows) if has_slack else 0.0,
            patience=options.patience,
            refit=cross_validates or refit,
            is_by_agreement=data.has_pseudo_labelled_validation,
            folds=min(_FOLDS, max(data.user_labelled_units, 2)) if cross_validates else 0,
        )

    def _epochs_and_batch_size(self, rows: int) -> tuple[int, int]:
        aligns = self.has_vectors and self.compares_words
        batch_size = max(8, 1 << (rows // 100).bit_length() >> 1)  # a power of two, for 100 to 200 steps an epoch
        batch_size = min(batch_size, 128 if aligns else 256)
        if not rows:
            return 0, batch_size
        min_epochs = Defaults.min_epochs if self.data.is_unlabelled else self.chosen.min_epochs
        if aligns:
            min_epochs = max(min_epochs, _ALIGNMENT_EPOCHS)
        if self.is_default_preset and self.is_ample:
            epochs = _AMPLE_EPOCHS
            reason = f"{rows:,} rows are learned in few epochs"
        else:
            steps = _LONG_SCHEDULE_STEPS if self._needs_long_schedule() else _STEPS
            epochs = min(_MAX_EPOCHS, max(min_epochs, round(steps * batch_size / rows)))
            reason = f"the fewer the rows ({rows:,} here), the more epochs they need"
        if self.options.epochs is None:
            self.reasons["epochs"] = reason
        has_costly_steps = self.is_default_preset and self.has_many_labels and epochs == min_epochs
        if self.is_swem and (self.is_ample or has_costly_steps):
            batch_size *= 2
        return epochs, batch_size

    def _needs_long_schedule(self) -> bool:
        """Soft labels hold more to learn, and so do many classes that are new to the model."""
        data = self.data
        rows = data.rows + (data.validation_rows if data.has_held_out else 0)  # so that a refit gets the same answer
        is_within_limits = _FEW_CLASSES < data.outputs <= _LONG_SCHEDULE_CLASSES and rows < _LONG_SCHEDULE_ROWS
        return data.is_pseudo_labelled or (is_within_limits and self.is_single_label and not self.options.from_model)

    def _default_metric(self, is_weighted: bool) -> str:
        task = self.data.task
        if self.ranks:
            return "map"
        if is_weighted:
            return "macro_f1"
        return (self.has_many_labels and task.metric_for_many) or task.metric


def _float_or(value: float | None, default: float) -> float:
    return float(default if value is None else value)
