"""Everything that decides a run. The commands' flags are made from these fields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.artifact.folder import read_config
from lightning_swem.artifact.saving import check_destination
from lightning_swem.base.errors import InputError
from lightning_swem.base.launch import is_first_process
from lightning_swem.base.options import ENCODER_OPTIONS, NO_VECTORS, NOT_FOR_VLAE, POOLINGS, check_options
from lightning_swem.data.tables import COLUMN_HELP, READING_HELP, Columns, Reading

if TYPE_CHECKING:
    from lightning_swem.artifact.upload import Destination
    from lightning_swem.data.splits import Split

# The SWEM paper's model, and nothing that it does not describe. Where it searches a grid, these are points on it.
_PAPER: dict[str, Any] = {
    "vectors": "glove-840b",
    "head_width": 300,
    "embedding_dropout": 0.2,
    "head_dropout": 0.2,
    "ngram_order": 0,
    "learning_rate": 1e-3,
    "batch_size": 128,
    "epochs": 15,
    "patience": 3,
}
_PAPER_EMBEDDING_DIM = 300
# The VLAE paper's. Its k and m are those that did best on IMDb's validation rows; it is silent on the last five.
_VLAE_PAPER: dict[str, Any] = {
    "clusters": 4,
    "code_size": 3,
    "drop": "stop-words,user-names,urls",
    "pooling": "mean",
    "metric": "macro_f1",
    "head_dropout": 0.3,
    "learning_rate": 1e-3,
    "batch_size": 128,
    "epochs": 20,
    "patience": 5,
}
# What holds of a recipe's `paper` settings under the other paper's encoder.
_PROTOCOL = ("folds", "cut", "pair_features", "metric")
# These say where the model goes, and have no part in what it learns.
DELIVERY = ("output", "push_to_hub", "private", "revision", "checkpoint_seconds")


def whole_numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _option(kind: Callable[[str], Any], text: str, default: Any = None, *, module: bool = False) -> Any:
    return field(default=default, metadata={"type": kind, "help": text, "module": module})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None leaves a choice to the preset, and then to the module and the data."""

    output: str | None = None
    trainer: Mapping[str, Any] = field(default_factory=dict)  # arguments for `lightning.Trainer`
    paper: Mapping[str, Any] = field(default_factory=dict)  # a recipe's changes to that preset

    push_to_hub: str | None = _option(str, "a repository, USER/NAME, to upload the model to; HF_TOKEN has the token")
    private: bool | None = _option(bool, "push only to a private repository")
    revision: str | None = _option(str, "the branch to push to (default: main)")
    checkpoint_seconds: float = _option(float, "between checkpoints, for a killed run (default: 60)", 60.0)

    from_model: str | None = _option(str, "a saved model's folder or Hub id, to go on training it")
    text: str | None = _option(str, COLUMN_HELP["text"])
    label: str | None = _option(str, COLUMN_HELP["label"])
    task: str | None = _option(str, "what the labels are (default: what they look like)")
    label_separator: str | None = _option(str, COLUMN_HELP["label_separator"])
    weight: str | None = _option(str, "a column that says how much each row counts")
    class_weights: str | None = _option(
        str, "how much each class counts: none, balanced, or as in spam=5,ham=1", module=True
    )
    format: str | None = _option(str, READING_HELP["format"])
    separator: str | None = _option(str, READING_HELP["separator"])
    encoding: str | None = _option(str, READING_HELP["encoding"])
    header: bool | None = _option(bool, READING_HELP["header"])
    sheet: str | None = _option(str, READING_HELP["sheet"])
    text_pair: str | None = _option(str, "the column of each pair's second text (default: text_pair, if there is one)")
    positive_label: str | None = _option(str, "the class to report F1 for, and to rank by", module=True)
    group: str | None = _option(str, "a column that says which rows to rank together, for MAP and MRR")
    unlabeled: str | None = _option(str, "a file of more texts, for VLAE and word2vec to learn from")
    preset: str = _option(str, "paper turns off all that the encoder's paper does not describe", "default")
    seed: int = _option(int, "seeds the weights, the shuffling and the validation rows (default: 0)", 0)
    vectors: str | None = _option(
        str,
        "none (default); a GloVe, word2vec or fastText file; an alias like glove-840b; a model's Hub id or folder; "
        "or word2vec, to train them",
    )
    tokenizer: str | None = _option(str, "a Hugging Face tokenizer's path or Hub id (default: learn one)")
    keep_case: bool | None = _option(bool, "have the learned tokenizer tell capitals from small letters")
    drop: str | None = _option(str, "what it leaves out: none (default), or some of stop-words,user-names,urls")
    epochs: int | None = _option(int, "passes over the data; the best on validation is kept (default: by its size)")
    metric: str | None = _option(str, "what the best epoch has the most of (default: by the task)")
    patience: int | None = _option(int, "stop after this many epochs without a gain on validation")
    batch_size: int | None = _option(int, "rows in a step on each device (default: by the data's size)")
    validation_fraction: float = _option(float, "held out if there is no validation split (default: 0.1)", 0.1)
    refit: bool | None = _option(bool, "then train again with the held-out rows (default: if the data is small)")
    cut: Sequence[float] | None = _option(
        numbers, "shares of train, validation and test, to cut all labelled rows anew"
    )
    train_rows: int | None = _option(int, "train on a random subset of about this many rows")
    folds: int | None = _option(int, "test by cross-validation over all rows, in this many folds; 0 turns it off")
    search: float | None = _option(float, "seconds to spend on choosing settings from the paper's grid, on validation")

    encoder: str = _option(str, "what turns words into a text's vector (default: swem)", "")
    pooling: str | None = _option(
        str,
        "concat (default), aver, max or hier; VLAE: weighted (default), mean or residual; LSTM: mean or last",
        module=True,
    )
    window: int | None = _option(int, "words in a run under hier pooling", module=True)
    clusters: int | None = _option(int, "VLAE's k: clusters of words (default: 16)", module=True)
    code_size: int | None = _option(int, "VLAE's m: its code's width in word vectors (default: 3)", module=True)
    clustering: str | None = _option(str, "how VLAE finds its clusters (default: kmeans)", module=True)
    cluster_distance: str | None = _option(str, "what makes words near (default: cosine)", module=True)
    codebook_words: int | None = _option(int, "how many of the commonest words are clustered", module=True)
    codebook: str | None = _option(str, "a VLAE model's folder or Hub id, to reuse its clusters", module=True)
    autoencoder_steps: int | None = _option(int, "updates of VLAE's autoencoder before the head's", module=True)
    finetune_encoder: bool | None = _option(bool, "have the labels train VLAE's encoder too", module=True)
    head_layers: int | None = _option(int, "hidden layers in VLAE's head (default: 3)", module=True)
    filter_widths: Sequence[int] | None = _option(whole_numbers, "the CNN's widths (default: 3,4,5)", module=True)
    filters: int | None = _option(int, "the CNN's filters of each width", module=True)
    state_dim: int | None = _option(int, "numbers in the LSTM's state, in each direction", module=True)
    bidirectional: bool | None = _option(bool, "have the LSTM read backwards too", module=True)
    pair_features: str | None = _option(
        str, "ordered (default), symmetric, or some of u,v,difference,sum,product,distance"
    )
    embedding_dim: int | None = _option(int, "numbers in a word vector (default: as in --vectors)", module=True)
    embedding_mode: str | None = _option(str, "train the word vectors, or a layer over frozen ones", module=True)
    embedding_dropout: float | None = _option(float, "dropout on the word vectors", module=True)
    head_width: int | None = _option(int, "hidden units in the head; 0 makes it linear", module=True)
    head_dropout: float | None = _option(float, "dropout in the head", module=True)
    ngram_order: int | None = _option(int, "the longest n-gram; 0 turns that channel off", module=True)
    learning_rate: float | None = _option(float, "Adam's rate: for the head, or under paper for all", module=True)

    def __post_init__(self) -> None:
        if self.from_model is not None:
            for name in ("tokenizer", "keep_case", "drop", "search", "codebook"):
                if getattr(self, name) is not None:
                    raise InputError(
                        f"--from-model keeps the model's shape and rules, so it takes no --{name.replace('_', '-')}."
                    )
            if self.preset == "paper":
                raise InputError("--from-model keeps the model's shape and rules, so it takes no --preset.")
            object.__setattr__(self, "encoder", self.encoder or self.base_config().get("encoder"))
        if not self.encoder:
            recipes_own = self.paper.get("encoder") if self.preset == "paper" else None
            object.__setattr__(self, "encoder", recipes_own or "swem")
        check_options(vars(self))
        self.reading()  # which checks its options
        if self.encoder == "vlae" and not self.from_model and str(self.vectors).lower() == "none":
            raise InputError(NO_VECTORS)
        if self.trainer.get("barebones"):
            raise InputError("--trainer.barebones turns off the metrics that a run needs; leave it out.")
        if self.group is not None and self.positive_label is None:
            raise InputError("--group ranks rows by their score for one class; name it with --positive-label.")
        if self.group is not None and self.metric is not None:
            raise InputError("With --group, epochs are chosen by MAP; leave out --metric.")
        if self.destination() is None and (self.private or self.revision is not None):
            raise InputError("--private and --revision go with --push-to-hub USER/NAME.")
        if self.output is not None and is_first_process():
            check_destination(Path(self.output))

    def columns(self) -> Columns:
        return Columns(self.text, self.label, self.text_pair, self.group, self.weight)

    def reading(self) -> Reading:
        expected = tuple(self.columns().given().values())
        return Reading(self.format, self.separator, self.encoding, self.header, self.sheet, expected)

    def base_config(self) -> dict[str, Any]:
        """That of the model to go on from; empty without one."""
        from lightning_swem.artifact.downloads import resolve_model

        return {} if self.from_model is None else read_config(resolve_model(self.from_model))

    def destination(self) -> "Destination | None":
        if self.push_to_hub is None:
            return None
        from lightning_swem.artifact.upload import Destination

        return Destination(self.push_to_hub, self.private, self.revision)

    def with_preset(self) -> "Settings":
        """These settings, with the preset's choices where they have none."""
        preset = self._paper_choices() if self.preset == "paper" else {}
        if str(self.vectors or preset.get("vectors")).lower() == "none" and preset:
            preset |= {"embedding_dim": _PAPER_EMBEDDING_DIM, "embedding_mode": "finetune"}  # nothing to freeze
        if self.tokenizer is not None:
            preset |= {"keep_case": None, "drop": None}
        if self.group is not None:
            preset.pop("metric", None)
        if self.codebook is not None:  # which has its own
            preset |= {"clusters": None, "code_size": None, "cluster_distance": None}
        if self.clusters is not None and (preset.get("code_size") or 0) >= self.clusters:
            preset.pop("code_size")  # the module then takes the largest that compresses
        return replace(self, **{name: value for name, value in preset.items() if getattr(self, name) is None})

    def _paper_choices(self) -> dict[str, Any]:
        is_vlae, chosen = self.encoder == "vlae", options_for(self.encoder, self.paper)
        if is_vlae != (self.paper.get("encoder") == "vlae"):
            chosen = {name: value for name, value in chosen.items() if name in _PROTOCOL}
        return (_VLAE_PAPER if is_vlae else _PAPER) | {"class_weights": "none"} | chosen

    def main_metric(self, train: "Split") -> str:
        """What epochs and settings are chosen by."""
        if train.task == "regression" or train.groups:
            return "map" if train.groups else "r2"
        from lightning_swem.training.class_weights import class_weights_for

        settings = self.with_preset()
        is_lopsided = train.task == "multi-label" or class_weights_for(settings.class_weights, train) is not None
        return settings.metric or ("macro_f1" if is_lopsided else "accuracy")

    def module_options(self) -> dict[str, Any]:
        names = [name for name, spec in self.__dataclass_fields__.items() if spec.metadata.get("module")]
        options = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        if self.encoder == "cnn":
            options.pop("pooling", None)  # it has only the one
        return options | ({"optimizer": "adam"} if self.preset == "paper" else {})


def options_for(encoder: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not meant for another encoder."""
    foreign = {name for owner, names in ENCODER_OPTIONS.items() if owner != encoder for name in names}
    foreign.update(NOT_FOR_VLAE if encoder == "vlae" else ())
    if options.get("pooling") not in POOLINGS[encoder]:
        foreign.add("pooling")
    return {name: value for name, value in options.items() if name not in foreign}
