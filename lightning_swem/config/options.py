"""What the user has chosen for a model and its training, at any entry point. It imports nothing heavy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from lightning_swem.config.defaults import options_for, paper_preset
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.core.options import char_ngrams, check_options, pair_features, plain

if TYPE_CHECKING:
    from lightning_swem.artifact.config import Config

_HARDWARE_OPTIONS = {"accelerator", "devices", "num_nodes", "strategy", "precision", "enable_progress_bar"}

ClassWeights = str | Mapping[Label, float] | Sequence[float]


def whole_numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


@dataclass(frozen=True)
class Group:
    """A heading of `--help`."""

    title: str
    is_hidden: bool = False  # only `--help-all` shows it

    def __call__(self, kind: Callable[[str], object], text: str, default: object = None) -> Any:
        """Return a dataclass field that the commands make a flag of."""
        return field(default=default, metadata={"group": self, "type": kind, "help": text})


GROUPS = (
    EVERYDAY := Group("everyday options"),
    TEACHER := Group("with few labels or none"),
    LABELS := Group("labels and weights"),
    READING := Group("if a file is not read as it should be"),
    WORDS := Group("tokenization"),
    TRAINING := Group("training"),
    TESTING := Group("validation and testing"),
    SAVING := Group("saving and publishing"),
    MODEL := Group("the model's shape"),
    VLAE := Group("with --encoder vlae (--pooling: weighted, mean or residual)", is_hidden=True),
    OTHERS := Group("with --encoder cnn or lstm (the LSTM's --pooling: mean or last)", is_hidden=True),
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a choice to the plan."""

    task: str | None = EVERYDAY(str, "one class a row, several labels, or a number (default: guessed)")
    vectors: Any = EVERYDAY(
        str, "word vectors to start from: a file, glove-840b, a model's Hub id or folder, or word2vec to train them"
    )
    epochs: int | None = EVERYDAY(int, "passes over the data; the best one is kept (default: by its size)")
    seed: int = EVERYDAY(int, "seeds the weights, the shuffling and the validation rows (default: 0)", 0)
    class_weights: ClassWeights | None = LABELS(str, "each class's weight: none, balanced, or as in spam=5,ham=1")
    positive_label: Label | None = LABELS(str, "the class to report F1 for, and to rank by")
    group: str | None = TESTING(str, "a column whose rows stay on one side of a split; --positive-label ranks them")
    tokenizer: object = WORDS(str, "a Hugging Face tokenizer's path or Hub id (default: learn one)")
    keep_case: bool | None = WORDS(bool, "make the learned tokenizer case-sensitive")
    drop: str | None = WORDS(str, "what it leaves out: none (default), or some of stop-words,user-names,urls")
    normalize: str | None = WORDS(str, "its Unicode normalisation (default: nfkc)")
    char_ngrams: list[int] | str | None = WORDS(
        str, "the shortest and longest character n-grams, as in 2,5, or none (default: by the data)"
    )
    preset: str = TRAINING(str, "paper turns off all that the encoder's paper does not describe", "default")
    batch_size: int | None = TRAINING(int, "rows in a step on each device (default: by the data's size)")
    learning_rate: float | None = TRAINING(float, "the head's learning rate; under --preset paper, that of all weights")
    metric: str | None = TRAINING(str, "the validation score that picks the best epoch (default: by the task)")
    patience: int | None = TRAINING(int, "stop after this many epochs without a gain on validation")
    refit: bool | None = TRAINING(bool, "then train again with the held-out rows (default: on few rows)")
    train_rows: int | None = TRAINING(int, "train on a random subset of about this many rows")
    from_model: str | None = TRAINING(str, "a saved model's folder or Hub id, to warm-start from")
    search: float | None = TRAINING(float, "seconds to spend on choosing settings from the paper's grid, on validation")
    validation_fraction: float = TESTING(float, "held out if there is no validation split (default: 0.1)", 0.1)
    cut: Sequence[float] | None = TESTING(numbers, "shares of train, validation and test, to cut all rows anew")
    folds: int | None = TESTING(int, "test by cross-validation over all rows, in this many folds; 0 turns it off")
    encoder: str = MODEL(str, "what turns words into a text's vector (default: swem)", "")
    pooling: str | None = MODEL(str, "concat (default), aver, max or hier; other encoders have their own")
    window: int | None = MODEL(int, "the window of hier pooling, in words")
    embedding_dim: int | None = MODEL(int, "the word vectors' dimensions (default: as in --vectors, or by the data)")
    embedding_mode: str | None = MODEL(str, "train the word vectors, or a layer over frozen ones")
    embedding_dropout: float | None = MODEL(float, "dropout on the word vectors")
    head_width: int | None = MODEL(int, "hidden units in the head; 0 makes it linear")
    head_dropout: float | None = MODEL(float, "dropout in the head")
    ngram_order: int | None = MODEL(
        int, "the longest word n-gram; 0 turns them off, and by default character n-grams too"
    )
    pair_features: str | Sequence[str] | None = MODEL(
        str, "ordered (default), symmetric, or some of u,v,difference,sum,product,distance"
    )
    clusters: int | None = VLAE(int, "VLAE's k: clusters of words (default: 16)")
    code_size: int | None = VLAE(int, "VLAE's m: its code's width in word vectors (default: 3)")
    clustering: str | None = VLAE(str, "how VLAE finds its clusters (default: kmeans)")
    cluster_distance: str | None = VLAE(str, "the distance between word vectors (default: cosine)")
    codebook_words: int | None = VLAE(int, "how many of the commonest words are clustered")
    codebook: str | None = VLAE(str, "a VLAE model's folder or Hub id, to reuse its clusters")
    autoencoder_steps: int | None = VLAE(int, "updates of VLAE's autoencoder before the head's")
    finetune_encoder: bool | None = VLAE(bool, "have the labels train VLAE's encoder too")
    head_layers: int | None = VLAE(int, "hidden layers in VLAE's head (default: 3)")
    filter_widths: Sequence[int] | None = OTHERS(whole_numbers, "the CNN's widths (default: 3,4,5)")
    filters: int | None = OTHERS(int, "the CNN's filters of each width")
    state_dim: int | None = OTHERS(int, "the LSTM's hidden size, in each direction")
    bidirectional: bool | None = OTHERS(bool, "have the LSTM read backwards too")
    # Only the modules take these four.
    ngram_buckets: int | None = None
    optimizer: str | None = None
    embedding_learning_rate: float | None = None
    ngram_learning_rate: float | None = None

    needs_all_logits: bool = False  # in a batch, as a module's own metrics or `forward` do
    trainer: Mapping[str, Any] = field(default_factory=dict)  # a run's arguments for `lightning.Trainer`
    paper: Mapping[str, object] = field(default_factory=dict)  # a recipe's changes to that preset
    from_preset: tuple[str, ...] = ()  # the options that the preset has filled in, which a search may change

    def __post_init__(self) -> None:
        is_paper = self.preset == "paper"
        if not self.encoder:
            self._set(encoder=self.paper.get("encoder", "swem") if is_paper else "swem")
        check_options(vars(self))
        if is_paper:
            self._apply_paper_preset()
        self._set(char_ngrams=char_ngrams(self.char_ngrams))

    @property
    def has_custom_trainer(self) -> bool:
        """Whether the user has set the Trainer up beyond its hardware, and so expects it to run once."""
        return not self.trainer.keys() <= _HARDWARE_OPTIONS

    def _set(self, **values: object) -> None:
        """Complete this frozen value while it is being made."""
        vars(self).update(values)

    def _apply_paper_preset(self) -> None:
        preset = paper_preset(self.encoder, self.paper)
        if self.encoder != "vlae" and str(self.vectors or preset["vectors"]).lower() == "none":
            preset.update(embedding_dim=300, embedding_mode="finetune")  # there is nothing to freeze
        if self.tokenizer is not None:
            preset.update(keep_case=None, drop=None, normalize=None)
        if self.group is not None and self.positive_label is not None:
            preset.update(metric=None)
        if self.codebook is not None:
            preset.update(clusters=None, code_size=None, cluster_distance=None)
        if self.clusters is not None and (preset.get("code_size") or 0) >= self.clusters:
            preset.update(code_size=None)  # the plan then takes the largest that compresses
        missing = {name: value for name, value in preset.items() if getattr(self, name) is None}
        self._set(**missing, from_preset=(*self.from_preset, *missing))
        check_options(vars(self))


def warm_start_options(config: "Config", given: Mapping[str, object]) -> dict[str, Any]:
    """Return the options of a saved model, under those that are `given`, which must leave its shape as it is."""
    saved = vars(config) | {"ngram_buckets": config.ngram_buckets or None, "char_ngrams": config.char_ngrams or "none"}
    saved = options_for(config.encoder, {spec.name: saved[spec.name] for spec in fields(Options) if spec.name in saved})
    free = ["embedding_dropout", "head_dropout", "positive_label"]
    if config.is_embedder:
        free += ["head_width", "head_layers", "ngram_order", "ngram_buckets"]
    elif given.get("task") not in (None, config.task.name):
        raise InputError(f"The model's task is {config.task.name}, not {given['task']}.")
    chosen = {name: plain(value) for name, value in given.items() if value is not None}
    if "char_ngrams" in chosen:
        chosen["char_ngrams"] = char_ngrams(chosen["char_ngrams"])
    if "pair_features" in chosen:
        chosen["pair_features"] = pair_features(chosen["pair_features"])
    for name, value in chosen.items():
        is_fixed = name in ("tokenizer", "vocab_size", "labels", "num_labels", "codebook")
        if is_fixed or (name not in free and value != saved.get(name, value)):
            raise InputError(f"The saved model has its {name} already, so that can no longer be chosen.")
    return saved | chosen
