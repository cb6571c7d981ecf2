"""The one pure function that settles every default. The numbers here were chosen on validation rows."""

from dataclasses import fields, replace

from lightning_swem.config.defaults import DEFAULTS, Defaults
from lightning_swem.config.options import ClassWeights, Options
from lightning_swem.config.plan import Learning, Plan, Schedule
from lightning_swem.config.statistics import Statistics
from lightning_swem.core.errors import InputError
from lightning_swem.core.options import check_options, pair_features
from lightning_swem.modeling.model_config import Shape
from lightning_swem.tasks.calibration import FEWEST_ROWS

_LARGE_CHARACTERS, _FEW_CLASSES = 10_000_000, 10
_LOPSIDED = 0.9  # the largest class's share of the rows
_EMBEDDING_DIM, _REFINED_HEAD_WIDTH = 64, 128  # the first without pretrained vectors; both are halved on ample data
_OVERLAP_ORDER, _FEWEST_OVERLAP_BUCKETS, _ALIGNMENT_DIM, _ALIGNED_EPOCHS = 2, 1 << 14, 96, 5
_CODE_SIZE = 3
_NGRAM_MARGIN = 2.0
_BUCKETS_A_WORD = 32  # in a hashed table
_MOST_NGRAM_WEIGHTS = 1 << 24  # 64 MB, however many classes there are
_CHAR_NGRAMS, _LONG_TEXT = [1, 5], 300  # characters
_LEXICON_RATE, _MANY_LABELS, _FEW_ROWS = 0.33, 100, 400
_STEPS, _MOST_EPOCHS, _AMPLE_EPOCHS = 300, 50, 2
_TAUGHT_STEPS, _ROWS_FOR_TRIGRAMS = 1000, 50_000
_FOLDS, _FEWEST_HELD_ROWS = 5, 40
_BY_THE_DATA = ("embedding_mode", "head_width", "char_ngrams")
_AS_CHOSEN = ("pooling", "window", "clusters", "cluster_distance", "filters", "state_dim", "bidirectional")


def make_plan(options: Options, data: Statistics, built: Shape | None = None) -> Plan:
    """The user's options come first, then the preset's, the encoder's defaults, and what suits the data.

    Args:
        built: The shape of a model that has its weights already, and so keeps it.
    """
    options, why = options.with_preset(), list[str]()
    given = {spec.name: value for spec in fields(Defaults) if (value := getattr(options, spec.name, None)) is not None}
    chosen = replace(DEFAULTS[options.encoder], **given)
    shape = _shape(options, chosen, data, why)
    if built is not None and any(getattr(built, name) != getattr(shape, name) for name in _BY_THE_DATA):
        why.clear()  # it was not made for this data
    class_weights = _class_weights(options.class_weights, data, why)
    schedule = _schedule(options, chosen, data, class_weights is not None, why)
    ngram_rate = _lexicon_rate(options, data) if (built or shape).sparse_ngrams else data.task.ngram_learning_rate
    learning = Learning(
        optimizer=chosen.optimizer,
        learning_rate=float(chosen.learning_rate),
        embedding_learning_rate=_or(chosen.embedding_learning_rate, data.task.embedding_learning_rate),
        ngram_learning_rate=_or(chosen.ngram_learning_rate, ngram_rate),
        rows_in_a_step=schedule.batch_size * options.batches_in_a_step,
        class_weights=class_weights,
        follows_vectors=_follows_vectors(options, chosen, data),
        clustering=chosen.clustering,
        codebook_words=chosen.codebook_words,
        autoencoder_steps=chosen.autoencoder_steps,
        finetune_encoder=chosen.finetune_encoder,
    )
    task = None if data.is_unlabelled else data.task.name
    return Plan(task=task, shape=built or shape, learning=learning, schedule=schedule, reasons=tuple(why))


def chance_lead(rows: int) -> float:
    """The standard error of one model's lead over another, if they disagree on one of six of these rows."""
    return 0.4 / rows**0.5


def _or(value: float | None, default: float) -> float:
    return float(default if value is None else value)


def _lexicon_rate(options: Options, data: Statistics) -> float:
    """On few rows, full steps leave a new model's commonest letters leaning to whichever class came first."""
    has_few = 0 < data.rows < _FEW_ROWS and data.task.is_exclusive and not options.warm_start
    return _LEXICON_RATE * (data.rows / _FEW_ROWS) ** 0.75 if has_few else _LEXICON_RATE


def _is_large(data: Statistics) -> bool:
    return data.characters > _LARGE_CHARACTERS


def _is_ample(data: Statistics) -> bool:
    """Whether it is large, with one of few classes for each text. A smaller model and fewer steps then do as well."""
    return _is_large(data) and not data.is_paired and 0 < len(data.class_rows) <= _FEW_CLASSES


def _is_well_taught(data: Statistics) -> bool:
    """Whether a teacher has labelled so many rows that runs of three words can be learned too."""
    return data.is_pseudo_labelled and data.rows >= _ROWS_FOR_TRIGRAMS


def _is_refined(options: Options, chosen: Defaults, data: Statistics) -> bool:
    """Whether this is the case that the edges, the margin and the other refinements were chosen on."""
    return (options.encoder, chosen.optimizer) == ("swem", "adagrad") and data.task.is_exclusive and not data.is_paired


def _follows_vectors(options: Options, chosen: Defaults, data: Statistics) -> bool:
    """VLAE standardises what it makes of them anyway, and the paper's optimizer takes them as they come."""
    return data.vectors != "none" and options.encoder != "vlae" and chosen.optimizer == "adagrad"


def _shape(options: Options, chosen: Defaults, data: Statistics, why: list[str]) -> Shape:
    if data.vector_width and options.embedding_dim not in (None, data.vector_width):
        raise InputError(f"embedding_dim is {options.embedding_dim}, but the word vectors have {data.vector_width}.")
    is_refined = _is_refined(options, chosen, data)
    divisor = 2 if is_refined and _is_ample(data) else 1
    if divisor > 1 and chosen.head_width is None:
        why.append("with much text and few classes, a small model does as well")
    compares = _compares_words(chosen, data)
    letters = _char_ngrams(options, chosen, data, why)
    is_sparse = _chooses_ngrams(options, chosen, data) and not options.ngram_buckets
    is_sparse = is_sparse and (letters is not None or data.outputs > _FEW_CLASSES or not _is_large(data))
    has_many_labels = is_sparse and data.outputs > _MANY_LABELS  # the head would take most of the time, and add little
    divisor = 2 if has_many_labels and data.vectors == "none" else divisor
    head_width = _REFINED_HEAD_WIDTH // divisor if is_refined or has_many_labels or compares else data.task.head_width
    # Few rows move only the words that they hold, away from the like words that new texts will bring. Only the n-grams
    # can then learn a word that has no vector.
    freezes = is_refined and data.vectors == "pretrained" and data.rows and not _is_large(data) and chosen.ngram_order
    freezes = freezes and not data.is_pseudo_labelled
    if freezes and chosen.embedding_mode is None:
        why.append("so little text would spoil the pretrained vectors")
    freezes = freezes or (compares and data.vectors == "pretrained")  # the alignment channel needs them as they are
    code_size = min(_CODE_SIZE, max(1, chosen.clusters - 1)) if chosen.code_size is None else chosen.code_size
    if chosen.clusters:
        check_options({"encoder": options.encoder, "clusters": chosen.clusters, "code_size": code_size})
    columns = data.outputs * (2 if data.is_paired else 1)
    buckets = min(_BUCKETS_A_WORD * data.vocab_size, 1 << 21, _MOST_NGRAM_WEIGHTS // columns)
    mode = chosen.embedding_mode or ("frozen" if freezes else "finetune")
    is_covered = compares and chosen.ngram_order <= _OVERLAP_ORDER and not options.ngram_buckets
    has_table = chosen.ngram_order > 0 and not is_sparse and not is_covered
    has_refined_ngrams = is_refined and has_table
    shape = Shape(
        **{name: getattr(chosen, name) for name in _AS_CHOSEN},
        vocab_size=data.vocab_size,
        embedding_dim=options.embedding_dim or data.vector_width or _EMBEDDING_DIM // divisor,
        encoder=options.encoder,
        code_size=code_size,
        head_layers=chosen.head_layers,
        ngram_order=chosen.ngram_order + (options.ngram_order is None and is_sparse and _is_well_taught(data)),
        filter_widths=list(chosen.filter_widths) or None,
        pair_features=pair_features(options.pair_features or "ordered") if data.is_paired else None,
        embedding_mode=mode,
        embedding_dropout=float(chosen.embedding_dropout),
        head_width=head_width if chosen.head_width is None else chosen.head_width,
        head_dropout=float(chosen.head_dropout),
        ngram_buckets=(options.ngram_buckets or buckets) if has_table else 0,
        sparse_ngrams=is_sparse,
        hashed_words=is_sparse,
        char_ngrams=letters,
        overlap_buckets=_overlap_buckets(data) * compares,
        alignment_dim=_ALIGNMENT_DIM * (compares and data.vectors != "none"),
        doubts=(options.encoder, chosen.optimizer) == ("swem", "adagrad"),
        ngram_edges=(has_refined_ngrams or is_sparse) and chosen.ngram_order > 1,
        ngram_margin=_NGRAM_MARGIN if has_refined_ngrams else 0.0,
        naive_bayes_steps=has_refined_ngrams,
        standardised=_follows_vectors(options, chosen, data) and options.encoder == "swem" and mode == "finetune",
    )
    return replace(shape, channel_weights=_pair_weights(shape, data) if compares else _channel_weights(shape, data))


def _overlap_buckets(data: Statistics) -> int:
    wanted = max(_BUCKETS_A_WORD * data.vocab_size, _FEWEST_OVERLAP_BUCKETS)
    return min(wanted, 1 << 20, _MOST_NGRAM_WEIGHTS // (2 * data.outputs))


def _compares_words(chosen: Defaults, data: Statistics) -> bool:
    """Whether this is the default model for pairs. Its overlap channel has n-grams and letters of its own."""
    return data.is_paired and chosen.ngram_order > 0 and chosen.optimizer == "adagrad"


def _chooses_ngrams(options: Options, chosen: Defaults, data: Statistics) -> bool:
    """Whether this is the default model for single texts, with rows that show which n-grams to keep."""
    is_default = (options.encoder, chosen.optimizer) == ("swem", "adagrad") and chosen.ngram_order > 0
    return is_default and data.rows > 0 and not data.is_paired


def _char_ngrams(options: Options, chosen: Defaults, data: Statistics, why: list[str]) -> list[int] | None:
    if options.char_ngrams is not None or not _chooses_ngrams(options, chosen, data):
        return None if options.char_ngrams == "none" else options.char_ngrams
    if data.is_unspaced:
        why.append("in this script each character is a token already")
        return None
    if _is_large(data) and data.characters > _LONG_TEXT * data.rows:
        why.append("in so many long texts, whole words say enough without their letters")
        return None
    return [*_CHAR_NGRAMS]


def _pair_weights(shape: Shape, data: Statistics) -> list[float]:
    """The channels that compare words count for most. Under a numeric target, each learns only its share of the sum."""
    comparing = [3.0, 3.0] if shape.alignment_dim else [9.0]
    weights = [1.0, *[0.5] * (shape.has_ngram_table + shape.has_lexicon), *comparing]
    total = 1 if data.task.has_classes else len(weights)
    return [round(weight * total / sum(weights), 2) for weight in weights]


def _channel_weights(shape: Shape, data: Statistics) -> list[float] | None:
    """The head counts for more if it is wide or has pretrained vectors, and for pairs, which only it compares."""
    has_vectors, has_table = data.vectors != "none", shape.has_ngram_table
    if not shape.has_lexicon or not data.task.has_classes:
        return ([0.5, 0.5] if has_vectors else [0.3, 0.7]) if shape.naive_bayes_steps else None
    is_wide = not data.task.is_exclusive and data.outputs <= _MANY_LABELS
    head = 0.8 if data.is_paired else 0.5 if has_vectors or is_wide else 0.1
    table = round((1 - head) / 4, 2) * has_table
    return [head, *[table] * has_table, round(1 - head - table, 2)]


def _class_weights(asked: ClassWeights | None, data: Statistics, why: list[str]) -> ClassWeights | None:
    """Where one class has nearly all rows, an unweighted model hardly ever gives another, though it ranks them well.

    Fully balanced, it gives the others too often, so these weights stop short of that.
    """
    if asked is not None:
        return None if isinstance(asked, str) and asked == "none" else asked
    most = max(data.class_rows.values(), default=0)
    if len(data.class_rows) < 2 or most <= _LOPSIDED * data.rows or data.has_groups or data.has_weights:
        return None
    why.append(f"one class has over {_LOPSIDED:.0%} of the rows, so the others count for more (see --class-weights)")
    return {label: (most / count) ** (2 / 3) for label, count in data.class_rows.items()}


def _folds(options: Options, data: Statistics) -> int:
    """Those of a cross-validation, where held-out rows would be too few. Like a refit, only a run makes it."""
    is_default = (options.encoder, options.preset) == ("swem", "default") and not options.has_own_trainer
    wants_hold_out = (
        options.refit is False or options.patience or options.metric or options.train_rows or options.has_search
    )
    has_few = FEWEST_ROWS <= data.spare_rows < _FEWEST_HELD_ROWS / (options.validation_fraction or 1)
    return _FOLDS if is_default and has_few and not wants_hold_out and not options.warm_start else 0


def _schedule(options: Options, chosen: Defaults, data: Statistics, is_weighted: bool, why: list[str]) -> Schedule:
    is_swem, rows = options.encoder == "swem", data.rows
    is_default, folds = is_swem and options.preset == "default", _folds(options, data)
    rows += data.validation_rows if folds else 0
    has_vectors = data.vectors != "none" or options.vectors not in (None, "none")  # which may not have been read yet
    aligns = has_vectors and _compares_words(chosen, data)  # which takes more steps to learn
    size = max(8, 1 << (rows // 100).bit_length() >> 1)  # a power of two, for 100 to 200 steps an epoch
    size = min(size, 128 if aligns else 256)
    steps = _TAUGHT_STEPS if data.is_pseudo_labelled else _STEPS  # probabilities hold more to learn, and overfit less
    fewest = Defaults.fewest_epochs if data.is_unlabelled else chosen.fewest_epochs
    fewest = max(fewest, _ALIGNED_EPOCHS * aligns)
    if is_default and _is_ample(data):
        epochs, reason = _AMPLE_EPOCHS, f"{rows:,} rows are learned in few epochs"
    else:
        epochs = min(_MOST_EPOCHS, max(fewest, round(steps * size / rows))) if rows else 0
        reason = f"the fewer the rows ({rows:,} here), the more epochs they need"
    if rows and options.epochs is None and options.trainer_epochs in (None, epochs):
        why.append(reason)
    has_costly_steps = is_default and data.outputs > _MANY_LABELS and epochs == fewest
    task_metric = (data.outputs > _MANY_LABELS and data.task.metric_for_many) or data.task.metric
    usual_metric = "map" if data.has_groups else "macro_f1" if is_weighted else task_metric
    keeps_best = options.keep_best and data.validation_rows and not folds
    # The default schedule is made to end well, so an earlier epoch must win by more than chance.
    has_slack = keeps_best and is_default and options.epochs is None and options.patience is None
    can_refit = data.has_held_out and not data.is_unlabelled
    # On large data, the held-out rows add too little to be worth twice the time.
    refit = is_default and not (options.train_rows or options.has_own_trainer or _is_large(data))
    if folds:
        why.append(f"{data.spare_rows:,} labelled rows are too few to spare any, so each is held out in turn")
    elif can_refit and refit and options.refit is None:
        why.append("on little data, the held-out rows are worth training on too")
    return Schedule(
        epochs=(options.epochs or epochs) if options.trainer_epochs is None else options.trainer_epochs,
        batch_size=options.batch_size or size * (2 if is_swem and (_is_ample(data) or has_costly_steps) else 1),
        evaluation_batch_size=chosen.evaluation_batch_size,
        batches_by_length=chosen.batches_by_length,
        metric=(options.metric or usual_metric) if keeps_best else None,
        slack=chance_lead(data.validation_rows) if has_slack else 0.0,
        patience=options.patience,
        refit=bool(folds) or (can_refit and (refit if options.refit is None else options.refit)),
        is_by_agreement=data.has_taught_validation,
        folds=folds,
    )
