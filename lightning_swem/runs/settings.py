"""A run's options, with how its data is read and where its model goes. The commands' flags are these fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.artifact.folder import read_config
from lightning_swem.artifact.saving import check_destination
from lightning_swem.config.options import EVERYDAY, LABELS, READING, SAVING, TEACHER, TRAINING, Options
from lightning_swem.core.errors import InputError
from lightning_swem.core.launch import is_first_process
from lightning_swem.core.options import NO_VECTORS
from lightning_swem.data.tables import COLUMN_HELP, READING_HELP, Columns, Reading

if TYPE_CHECKING:
    from lightning_swem.artifact.config import Config
    from lightning_swem.artifact.upload import Destination

# These say where the model goes, and have no part in what it learns.
DELIVERY = ("output", "push_to_hub", "public", "private", "revision", "checkpoint_seconds")
_NOT_FOR_SAVED_MODELS = ("tokenizer", "keep_case", "drop", "normalize", "search", "codebook")
_HARDWARE_OPTIONS = {"accelerator", "devices", "num_nodes", "strategy", "precision", "enable_progress_bar"}


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    output: str | None = None
    trainer: Mapping[str, Any] = field(default_factory=dict)  # arguments for `lightning.Trainer`
    is_recipe: bool = False  # then it keeps to the Trainer
    text: str | None = EVERYDAY(str, COLUMN_HELP["text"])
    label: str | None = EVERYDAY(str, COLUMN_HELP["label"])
    text_pair: str | None = EVERYDAY(str, "the column of each pair's second text (default: text_pair, if there is one)")
    label_separator: str | None = LABELS(str, COLUMN_HELP["label_separator"])
    weight: str | None = LABELS(str, "a column that says how much each row counts")
    format: str | None = READING(str, READING_HELP["format"])
    separator: str | None = READING(str, READING_HELP["separator"])
    encoding: str | None = READING(str, READING_HELP["encoding"])
    header: bool | None = READING(bool, READING_HELP["header"])
    sheet: str | None = READING(str, READING_HELP["sheet"])
    teacher: str | None = TEACHER(str, "a transformer's Hub id or folder, to label the texts that have no labels")
    unlabeled: Any = TEACHER(str, "a file of more texts, without labels; they help most with a teacher")
    classes: Any = TEACHER(
        str, "what the teacher is to tell apart, as in billing,bug (default: the data's, or its own)"
    )
    from_model: str | None = TRAINING(str, "a saved model's folder or Hub id, to go on training it")
    search: float | None = TRAINING(float, "seconds to spend on choosing settings from the paper's grid, on validation")
    push_to_hub: str | None = SAVING(str, "a repository, USER/NAME, to upload the model to; HF_TOKEN has the token")
    public: bool | None = SAVING(bool, "make a new repository public (default: private)")
    private: bool | None = SAVING(bool, "push only to a private repository")
    revision: str | None = SAVING(str, "the branch to push to (default: main)")
    checkpoint_seconds: float = SAVING(float, "between checkpoints, for a killed run (default: 60)", 60.0)

    def __post_init__(self) -> None:
        if self.from_model is not None:
            given = [name for name in _NOT_FOR_SAVED_MODELS if getattr(self, name) is not None]
            for name in [*given, *["preset"] * (self.preset == "paper")]:
                flag = name.replace("_", "-")
                raise InputError(f"--from-model keeps the model's shape and rules, so it takes no --{flag}.")
            object.__setattr__(self, "encoder", self.encoder or self._saved_config().get("encoder"))
        object.__setattr__(self, "has_own_trainer", not self.trainer.keys() <= _HARDWARE_OPTIONS)
        object.__setattr__(self, "warm_start", self.from_model is not None)
        object.__setattr__(self, "has_search", bool(self.search))
        object.__setattr__(self, "trainer_epochs", self.trainer.get("max_epochs"))
        super().__post_init__()
        self.reading()  # which checks its options
        if self.encoder == "vlae" and not self.from_model and str(self.vectors).lower() == "none":
            raise InputError(NO_VECTORS)
        if self.trainer.get("barebones"):
            raise InputError("--trainer.barebones turns off the metrics that a run needs; leave it out.")
        if self.group is not None and self.positive_label is None:
            raise InputError("--group ranks rows by their score for one class; name it with --positive-label.")
        if self.group is not None and self.metric is not None:
            raise InputError("With --group, epochs are chosen by MAP; leave out --metric.")
        if self.destination() is None and (self.public or self.private or self.revision is not None):
            raise InputError("--public, --private and --revision go with --push-to-hub USER/NAME.")
        if self.public and self.private:
            raise InputError("A repository cannot be both --public and --private.")
        if self.output is not None and is_first_process():
            check_destination(Path(self.output))

    def reads_unlabeled(self) -> bool:
        """Whether the model learns from unlabeled texts as they are, rather than once they have been given labels."""
        return self.encoder == "vlae" or str(self.vectors).lower() == "word2vec"

    def accelerator(self) -> Any:
        """The Trainer's argument of that name, which the teacher follows too."""
        from lightning_swem.training.accelerators import choose_accelerator

        return choose_accelerator(self.trainer.get("accelerator", "auto"), self.trainer.get("devices", 1))

    def columns(self) -> Columns:
        return Columns(self.text, self.label, self.text_pair, self.group, self.weight)

    def reading(self) -> Reading:
        expected = tuple(self.columns().given().values())
        return Reading(self.format, self.separator, self.encoding, self.header, self.sheet, expected)

    def base_config(self) -> "Config | None":
        """That of the model to go on from."""
        from lightning_swem.artifact.config import Config

        return None if self.from_model is None else Config.from_dict(self._saved_config())

    def _saved_config(self) -> dict[str, Any]:
        from lightning_swem.artifact.downloads import resolve_model

        return read_config(resolve_model(str(self.from_model)))

    def destination(self) -> "Destination | None":
        if self.push_to_hub is None:
            return None
        from lightning_swem.artifact.upload import Destination

        return Destination(self.push_to_hub, False if self.public else self.private, self.revision)


# The columns come first, because they are what a newcomer needs first.
FLAGS = [spec for spec in fields(Settings) if spec.metadata]
FLAGS.sort(key=lambda spec: spec.name not in ("text", "label", "text_pair"))
