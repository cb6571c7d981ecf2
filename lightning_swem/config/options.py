"""What the user has chosen for a model and its training, from whichever entrance. It imports nothing heavy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from lightning_swem.config.presets import WITHOUT_VECTORS, paper_choices
from lightning_swem.core.labels import Label
from lightning_swem.core.options import char_ngrams, check_options

ClassWeights = str | Mapping[Label, float] | Sequence[float]


def whole_numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


@dataclass(frozen=True)
class Group:
    """A heading of `--help`."""

    title: str

    def __call__(self, kind: Callable[[str], object], text: str, default: object = None) -> Any:
        """A field that the commands make a flag of."""
        return field(default=default, metadata={"group": self, "type": kind, "help": text})


GROUPS = (
    EVERYDAY := Group("everyday options"),
    TEACHER := Group("with few labels or none"),
    LABELS := Group("labels and weights"),
    READING := Group("if a file is not read as it should be"),
    WORDS := Group("words"),
    TRAINING := Group("training"),
    TESTING := Group("validation and testing"),
    SAVING := Group("saving and publishing"),
    MODEL := Group("the model's shape"),
    VLAE := Group("with --encoder vlae"),
    OTHERS := Group("with --encoder cnn or lstm"),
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
    group: str | None = LABELS(str, "a column that says which rows to rank together, for MAP and MRR")
    tokenizer: Any = WORDS(str, "a Hugging Face tokenizer's path or Hub id (default: learn one)")
    keep_case: bool | None = WORDS(bool, "have the learned tokenizer tell capitals from small letters")
    drop: str | None = WORDS(str, "what it leaves out: none (default), or some of stop-words,user-names,urls")
    normalize: str | None = WORDS(str, "nfkc (default) has it read alike what looks alike; none leaves the characters")
    char_ngrams: Any = WORDS(
        str, "the shortest and longest runs of letters to learn, as in 2,5, or none (default: by the data)"
    )
    preset: str = TRAINING(str, "paper turns off all that the encoder's paper does not describe", "default")
    batch_size: int | None = TRAINING(int, "rows in a step on each device (default: by the data's size)")
    learning_rate: float | None = TRAINING(float, "the head's learning rate; under --preset paper, that of all weights")
    metric: str | None = TRAINING(str, "what the best epoch has the most of (default: by the task)")
    patience: int | None = TRAINING(int, "stop after this many epochs without a gain on validation")
    refit: bool | None = TRAINING(bool, "then train again with the held-out rows (default: on small data)")
    train_rows: int | None = TRAINING(int, "train on a random subset of about this many rows")
    validation_fraction: float = TESTING(float, "held out if there is no validation split (default: 0.1)", 0.1)
    cut: Sequence[float] | None = TESTING(numbers, "shares of train, validation and test, to cut all rows anew")
    folds: int | None = TESTING(int, "test by cross-validation over all rows, in this many folds; 0 turns it off")
    encoder: str = MODEL(str, "what turns words into a text's vector (default: swem)", "")
    pooling: str | None = MODEL(
        str, "concat (default), aver, max or hier; VLAE: weighted (default), mean or residual; LSTM: mean or last"
    )
    window: int | None = MODEL(int, "words in a run under hier pooling")
    embedding_dim: int | None = MODEL(int, "numbers in a word vector (default: as in --vectors, or by the data)")
    embedding_mode: str | None = MODEL(str, "train the word vectors, or a layer over frozen ones")
    embedding_dropout: float | None = MODEL(float, "dropout on the word vectors")
    head_width: int | None = MODEL(int, "hidden units in the head; 0 makes it linear")
    head_dropout: float | None = MODEL(float, "dropout in the head")
    ngram_order: int | None = MODEL(
        int, "the longest run of words to learn; 0 turns those off, and by default the letters too"
    )
    pair_features: str | Sequence[str] | None = MODEL(
        str, "ordered (default), symmetric, or some of u,v,difference,sum,product,distance"
    )
    clusters: int | None = VLAE(int, "VLAE's k: clusters of words (default: 16)")
    code_size: int | None = VLAE(int, "VLAE's m: its code's width in word vectors (default: 3)")
    clustering: str | None = VLAE(str, "how VLAE finds its clusters (default: kmeans)")
    cluster_distance: str | None = VLAE(str, "what makes words near (default: cosine)")
    codebook_words: int | None = VLAE(int, "how many of the commonest words are clustered")
    codebook: Any = VLAE(str, "a VLAE model's folder or Hub id, to reuse its clusters")
    autoencoder_steps: int | None = VLAE(int, "updates of VLAE's autoencoder before the head's")
    finetune_encoder: bool | None = VLAE(bool, "have the labels train VLAE's encoder too")
    head_layers: int | None = VLAE(int, "hidden layers in VLAE's head (default: 3)")
    filter_widths: Sequence[int] | None = OTHERS(whole_numbers, "the CNN's widths (default: 3,4,5)")
    filters: int | None = OTHERS(int, "the CNN's filters of each width")
    state_dim: int | None = OTHERS(int, "numbers in the LSTM's state, in each direction")
    bidirectional: bool | None = OTHERS(bool, "have the LSTM read backwards too")
    # A module's arguments that are no flags.
    ngram_buckets: int | None = None
    optimizer: str | None = None
    embedding_learning_rate: float | None = None
    ngram_learning_rate: float | None = None
    # What follows from the entrance.
    paper: Mapping[str, Any] = field(default_factory=dict)  # a recipe's changes to that preset
    has_own_trainer: bool = False  # the user has set the Trainer up, and expects it to run once
    trainer_epochs: int | None = None  # its `max_epochs`
    has_search: bool = False
    warm_start: bool = False  # from a saved model
    keep_best: bool = True
    batches_in_a_step: int = 1  # by accumulation and, with a `batch_size`, over the devices
    has_preset_applied: bool = False

    def __post_init__(self) -> None:
        if not self.encoder:
            recipes_own = self.paper.get("encoder") if self.preset == "paper" else None
            object.__setattr__(self, "encoder", recipes_own or "swem")
        check_options(vars(self))
        object.__setattr__(self, "char_ngrams", char_ngrams(self.char_ngrams))

    def with_preset(self) -> Self:
        """These options, with the preset's choices where they have none."""
        if self.preset != "paper" or self.has_preset_applied:
            return self
        preset = paper_choices(self.encoder, self.paper)
        if str(self.vectors or preset.get("vectors")).lower() == "none":
            preset |= WITHOUT_VECTORS
        if self.tokenizer is not None:
            preset |= {"keep_case": None, "drop": None, "normalize": None}
        if self.group is not None:
            preset.pop("metric", None)
        if self.codebook is not None:  # which has its own
            preset |= {"clusters": None, "code_size": None, "cluster_distance": None}
        if self.clusters is not None and (preset.get("code_size") or 0) >= self.clusters:
            preset.pop("code_size")  # the plan then takes the largest that compresses
        unchosen = {name: value for name, value in preset.items() if getattr(self, name) is None}
        return replace(self, **unchosen, has_preset_applied=True)
