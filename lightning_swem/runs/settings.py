"""A run's options, with how its data is read and where its model goes. The commands' flags are these fields."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_swem.artifact.folder import read_config
from lightning_swem.artifact.saving import check_destination
from lightning_swem.config.options import (
    EVERYDAY,
    LABELS,
    READING,
    SAVING,
    TEACHER,
    TESTING,
    Options,
    warm_start_options,
)
from lightning_swem.core.environment import is_first_process
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.core.options import NO_VECTORS
from lightning_swem.data.tables import COLUMN_HELP, READING_HELP, Columns, Reading

if TYPE_CHECKING:
    from lightning_swem.artifact.config import Config
    from lightning_swem.artifact.hub import Destination
    from lightning_swem.tasks.answers import Ask

CHECKPOINTS = ".resume"  # the folder, within the output, that holds them until the model is saved
# These say where the model goes, and have no part in what it learns.
DELIVERY = ("output", "push_to_hub", "public", "private", "revision", "checkpoint_seconds")
TEACHER_SETTINGS = ("teacher", "teacher_url", "classes", "instructions", "budget", "concurrency")
_NOT_FOR_SAVED_MODELS = ("tokenizer", "keep_case", "drop", "normalize", "search", "codebook")


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    output: str | None = None
    is_recipe: bool = False  # recipes always use the Trainer
    base_config: "Config | None" = None  # that of `from_model`, which is read once
    text: str | None = EVERYDAY(str, COLUMN_HELP["text"])
    label: str | None = EVERYDAY(str, COLUMN_HELP["label"])
    text_pair: str | None = EVERYDAY(str, "the column of each pair's second text (default: text_pair, if there is one)")
    features: str | Sequence[str] | None = EVERYDAY(str, "columns of categories and numbers to read too, with commas")
    hierarchy: str | None = LABELS(str, "what stands between the levels of a label that is a path, as in ' > '")
    label_separator: str | None = LABELS(str, COLUMN_HELP["label_separator"])
    weight: str | None = LABELS(str, "a column that says how much each row counts")
    time: str | None = TESTING(str, "a column of dates; the newest rows are then held out")
    day_first: bool | None = READING(bool, "whether the day comes before the month in those dates")
    format: str | None = READING(str, READING_HELP["format"])
    separator: str | None = READING(str, READING_HELP["separator"])
    encoding: str | None = READING(str, READING_HELP["encoding"])
    header: bool | None = READING(bool, READING_HELP["header"])
    sheet: str | None = READING(str, READING_HELP["sheet"])
    teacher: "str | Ask | None" = TEACHER(
        str, "a transformer's Hub id or folder, or a server's model, to label the texts that have no labels"
    )
    teacher_url: str | None = TEACHER(str, "a server of OpenAI's chat protocol; OPENAI_API_KEY has any key")
    instructions: str | None = TEACHER(str, "what to tell that server's model: a text, or its file")
    budget: int | None = TEACHER(int, "the most texts to ask it about")
    concurrency: int = TEACHER(int, "requests to it at once (default: 8)", 8)
    unlabeled: object = TEACHER(str, "a file of more texts, without labels; they help most with a teacher")
    classes: str | list[Label] | None = TEACHER(
        str, "what the teacher is to tell apart, as in billing,bug (default: the data's, or its own)"
    )
    push_to_hub: str | None = SAVING(str, "a repository, USER/NAME, to upload the model to; HF_TOKEN has the token")
    public: bool | None = SAVING(bool, "make a new repository public (default: private)")
    private: bool | None = SAVING(bool, "push only to a private repository")
    revision: str | None = SAVING(str, "the branch to push to (default: main)")
    checkpoint_seconds: float = SAVING(float, "between checkpoints, for a killed run (default: 60)", 60.0)

    def __post_init__(self) -> None:
        if self.from_model is not None and self.base_config is None:
            self._adopt_saved_model(self.from_model)
        super().__post_init__()
        self.reading()  # which checks its options
        if self.encoder == "vlae" and not self.from_model and str(self.vectors).lower() == "none":
            raise InputError(NO_VECTORS)
        if self.trainer.get("barebones"):
            raise InputError("--trainer.barebones turns off the metrics that a run needs; leave it out.")
        if self.day_first is not None and self.time is None:
            raise InputError("--day-first says how to read the dates of --time COLUMN.")
        if self.group is not None and self.positive_label is not None and self.metric is not None:
            raise InputError("With --group and --positive-label, epochs are chosen by MAP; leave out --metric.")
        if self.destination() is None and (self.public or self.private or self.revision is not None):
            raise InputError("--public, --private and --revision go with --push-to-hub USER/NAME.")
        if self.public and self.private:
            raise InputError("A repository cannot be both --public and --private.")
        if self.output is not None and is_first_process():
            check_destination(Path(self.output))

    def _adopt_saved_model(self, source: str) -> None:
        from lightning_swem.artifact.config import Config
        from lightning_swem.artifact.hub import resolve_model

        refused = [name for name in _NOT_FOR_SAVED_MODELS if getattr(self, name) is not None]
        if refused or self.preset == "paper":
            flag = refused[0].replace("_", "-") if refused else "preset"
            raise InputError(f"--from-model keeps the model's shape and rules, so it takes no --{flag}.")
        config = Config.from_dict(read_config(resolve_model(source)))
        given = {spec.name: getattr(self, spec.name) for spec in fields(Options)}
        self._set(**warm_start_options(config, given | {"encoder": self.encoder or None}), base_config=config)

    def reads_unlabeled(self) -> bool:
        """Whether the model learns from unlabeled texts as they are, rather than from their pseudo-labels."""
        return self.encoder == "vlae" or str(self.vectors).lower() == "word2vec"

    def accelerator(self) -> str:
        """Return the Trainer's argument of that name, which the teacher follows too."""
        from lightning_swem.training.accelerators import choose_accelerator

        return choose_accelerator(self.trainer.get("accelerator", "auto"), self.trainer.get("devices", 1))

    def columns(self) -> Columns:
        return Columns(self.text, self.label, self.text_pair, self.group, self.weight, self.time, self.features)

    def reading(self) -> Reading:
        expected = self.columns().names()
        return Reading(self.format, self.separator, self.encoding, self.header, self.sheet, expected)

    def destination(self) -> "Destination | None":
        if self.push_to_hub is None:
            return None
        from lightning_swem.artifact.hub import Destination

        return Destination(self.push_to_hub, False if self.public else self.private, self.revision)


# The columns come first, because they are what a newcomer needs first.
FLAGS = [spec for spec in fields(Settings) if spec.metadata]
FLAGS.sort(key=lambda spec: spec.name not in ("text", "label", "text_pair"))
