"""The LightningDataModule."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from types import UnionType
from typing import Any

import lightning
from lightning.pytorch.callbacks import BasePredictionWriter, BatchSizeFinder
from torch.utils.data import DataLoader

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.hub import DatasetName
from lightning_swem.config.options import Options
from lightning_swem.config.plan import Schedule
from lightning_swem.config.resolve import Statistics, resolve
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.core.options import check_options, class_names
from lightning_swem.data.corpus import Corpus, encode_cached
from lightning_swem.data.logs import read_splits_and_logs
from lightning_swem.data.parsing import Schema
from lightning_swem.data.paths import are_paths
from lightning_swem.data.row_cache import parse_cached
from lightning_swem.data.sources import name_of, open_source, with_unlabeled
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Columns, Reading
from lightning_swem.distillation.budget import spend_budget
from lightning_swem.distillation.paid import as_paid_teacher
from lightning_swem.distillation.pseudo_labels import prepare_distillation, prepare_self_training
from lightning_swem.pretrained.models import resolve_tokenizer
from lightning_swem.tasks import chosen_task
from lightning_swem.tasks.answers import Ask
from lightning_swem.text.rules import Rules
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training.accelerators import choose_accelerator
from lightning_swem.training.batches import Batches, batches_of, origin_of
from lightning_swem.training.internals import batches_served


class TextDataModule(lightning.LightningDataModule):
    """Labelled texts or pairs of texts, tokenized once and served in ragged batches.

    Args:
        source: A file; a folder of `train`, `validation` and `test` files, or with a folder for each class; a Hub
            dataset id; a Dataset, a pandas, polars or Arrow table, or a dict of columns; a list of texts, dicts or
            (text, label) pairs; or a dict of these by split.
        labels: A label, a list of labels or a number for each text, when `source` is a list of texts.
        text: The text column's name, or position from 0; or several, with commas. By default "text", or a guess.
        label: The label column's name or position; or, with commas, a column of zeros and ones for each label. By
            default "label", or a guess.
        text_pair: The column of each pair's second text. By default "text_pair", if there is one.
        features: Columns of categories and numbers to read too, in a list or with commas.
        hierarchy: What stands between the levels of a label that is a path.
        group: A column whose rows are held out together, such as a customer's or a question's id. A module that has a
            `positive_label` also ranks each group's rows, for MAP and MRR.
        time: A column of dates, or of numbers that rise with time. The newest rows are then held out.
        day_first: Whether the day comes before the month in those dates, if they do not show it.
        weight: A column that says how much each row counts in training.
        task: "classification", "multi-label" or "regression". By default, what the labels show.
        label_separator: What stands between the labels of a row that has several in one string.
        format: A file's, if it is not to be detected: "csv", "tsv", "jsonl", "json", "parquet", "arrow", "excel",
            "fasttext" or "lines".
        separator: Likewise, the character between its columns.
        encoding: Likewise, its encoding.
        header: Likewise, whether its first row names the columns.
        sheet: A workbook's sheet, by name or position. By default the longest.
        unlabeled: More texts, for a teacher to label or for VLAE and word2vec to learn from: a file or a list. A source
            may also have them as its `unlabeled` split.
        teacher: The Hub id or folder of a sentence encoder, a fine-tuned classifier or an entailment model. With one,
            `source` may have no labels, or be None. Or a function from texts to answers, such as a `ChatTeacher`.
        budget: The most texts to ask that function about. They are drawn at random.
        classes: The classes that the teacher is to tell apart, if the labels or the teacher do not name them.
        tokenizer: A Hugging Face tokenizer, or its path or Hub id. By default one is learned from the training rows.
            A module that already has a tokenizer and labels overrides both with its own.
        keep_case: Whether a learned tokenizer tells "Who" from "who".
        drop: What a learned tokenizer leaves out: some of "stop-words" (English ones), "user-names" and "urls".
        normalize: A learned tokenizer's Unicode normalisation: "nfkc", the default, or "none".
        batch_size: Training rows in a step on each device. By default it grows with the data.
        validation_fraction: The share of training rows (10,000 at most) to hold out if there is no validation split.
        seed: Seeds that choice and the shuffling.
    """

    def __init__(
        self,
        source: object = None,
        labels: Iterable[object] | None = None,
        *,
        text: str | int | Sequence[str] | None = None,
        label: str | int | None = None,
        text_pair: str | int | None = None,
        features: str | Sequence[str] | None = None,
        hierarchy: str | None = None,
        group: str | int | None = None,
        time: str | int | None = None,
        day_first: bool | None = None,
        weight: str | int | None = None,
        task: str | None = None,
        label_separator: str | None = None,
        format: str | None = None,
        separator: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        sheet: str | int | None = None,
        unlabeled: object = None,
        teacher: str | os.PathLike[str] | Ask | None = None,
        budget: int | None = None,
        classes: str | Sequence[Label] | None = None,
        tokenizer: object = None,
        keep_case: bool = False,
        drop: str | Sequence[str] = (),
        normalize: str | None = None,
        batch_size: int | None = None,
        validation_fraction: float = 0.1,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_options(locals())
        self.batch_size = batch_size
        self._source = source
        self._labels = labels
        self._unlabeled = unlabeled
        self._tokenizer = tokenizer
        self._teacher = teacher
        self._teacher_classes = classes
        self._budget = budget
        self._validation_fraction = validation_fraction
        self._seed = seed
        columns = Columns(text, label, text_pair, group, weight, time, features)
        task_given = chosen_task(task, label_separator)
        self._schema = Schema(
            columns,
            task_given,
            label_separator,
            has_teacher=teacher is not None,
            day_first=day_first,
            hierarchy=hierarchy,
        )
        self._reading = Reading(format, separator, encoding, header, sheet, tuple(columns.given().values()))
        self._rules = Rules.from_options(keep_case, drop, normalize)
        self._corpus: Corpus | None = None
        self._schedule: Schedule | None = None  # that of the module which it serves
        self._serves_embedder = False
        self._is_trained_on = False
        self._is_tuned = False  # the batch size finder has run
        self._is_tuned_for_scoring = False

    @property
    def corpus(self) -> Corpus:
        return self.read_for(None)

    def read_for(self, config: Config | None, labels_unlabeled: bool = False) -> Corpus:
        """Read the source as a model with this config needs it, unless it has been read already.

        Args:
            labels_unlabeled: Whether to give labels to the `unlabeled` texts, even without a teacher.
        """
        if self._corpus is None:
            corpus = self._source
            tokenizer = resolve_tokenizer(self._tokenizer)
            if not isinstance(corpus, Corpus):
                corpus = self._read(self._schema.for_model(config), labels_unlabeled)
            corpus.use_tokenizer(tokenizer)
            self._corpus = corpus
        return self._corpus

    def _read(self, schema: Schema, labels_unlabeled: bool = False) -> Corpus:
        def parse() -> dict[str, Split]:
            has_source = self._source is not None or self._unlabeled is None
            tables = open_source(self._source, self._labels, reading=self._reading) if has_source else {}
            return read_splits_and_logs(with_unlabeled(tables, self._unlabeled, self._reading), schema)

        sources = [self._source, self._labels, self._unlabeled]
        splits = parse_cached(sources, [self._reading, schema], parse)
        labeller = None
        if callable(self._teacher):
            classes = class_names(self._teacher_classes)
            splits = spend_budget(splits, as_paid_teacher(self._teacher, classes), classes, schema.task, self._budget)
        elif self._teacher is not None:
            is_on_cpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cpu"
            accelerator = "cpu" if is_on_cpu else choose_accelerator()
            splits, labeller = prepare_distillation(
                splits, self._teacher, self._teacher_classes, schema.task, accelerator
            )
        elif labels_unlabeled and self._unlabeled is not None:
            splits, labeller = prepare_self_training(splits)
        corpus = Corpus(splits, self._validation_fraction, self._seed, self._rules)
        corpus.add_pseudo_labels(labeller)
        return corpus

    def serve(
        self, tokenizer: Tokenizer | None, labels: list[Label] | None, schedule: Schedule, is_embedder: bool
    ) -> None:
        """From now on, make batches for a module that has these. Without one, they suit the default model."""
        self.corpus.adopt(tokenizer, labels)
        self._schedule = schedule
        self._serves_embedder = is_embedder

    @property
    def tokenizer(self) -> Tokenizer:
        """What to pass as a module's `tokenizer`, to have its weights before training starts."""
        return self.corpus.tokenizer()

    @property
    def classes(self) -> list[Label]:
        """The distinct labels, in the order that a batch's `labels` count them."""
        return self.corpus.classes()

    def prepare_data(self) -> None:
        if self.trainer is None or self.trainer.world_size == 1:
            return
        if DatasetName.parse(self._source):
            open_source(self._source)  # one process downloads, and the others then find the files cached
        if self._teacher is not None and self._corpus is None:
            self._read(self._schema)  # and likewise the teacher's answers

    def setup(self, stage: str) -> None:
        self._schedule = None  # this run's module may be none of ours
        self._serves_embedder = False
        if callbacks_of(self.trainer, BatchSizeFinder):
            self.batch_size = self.batch_size or 1  # it needs a number to replace
            self._is_tuned = True
            self._is_tuned_for_scoring |= stage != "fit"

    def train_dataloader(self) -> Batches | DataLoader:
        self._is_trained_on = True
        self._require_split("train")
        world_size = getattr(self.trainer, "world_size", 1)
        size = self.batch_size * world_size if self.batch_size else max(self._current_schedule().batch_size, world_size)
        overfitting = getattr(self.trainer, "overfit_batches", 0)  # which needs the same batches in each epoch
        return self._loader(self._batches("train", size, None if overfitting else self._seed))

    def val_dataloader(self) -> Batches | DataLoader | list[Batches]:
        is_there = "validation" in self.corpus.splits if self._serves_embedder else self.corpus.has_labels("validation")
        return self._loader(self._batches("validation")) if is_there else []

    def test_dataloader(self) -> Batches | DataLoader:
        """Serve the test split, or all of a source that has no splits, provided that it has not been trained on."""
        name = "whole" if "whole" in self.corpus.splits and not self._is_trained_on else "test"
        return self._loader(self.split_dataloader(name))

    def split_dataloader(self, name: str) -> Batches:
        """Serve any labelled split, for scoring. Each row counts once, whatever its weight."""
        self._require_split(name)
        return self._batches(name, weighted=False)

    def predict_dataloader(self) -> Batches | DataLoader:
        """Serve the test split, or all of a source that has no splits. Every process gets every row, in order."""
        name = "whole" if "whole" in self.corpus.splits else "test"
        if name not in self.corpus.splits:
            raise InputError("The data has no test split to predict; give the file or the texts themselves.")
        paired = self.corpus.is_paired
        origin = origin_of(self.tokenizer, None, paired)
        rows = self.corpus.splits[name].all_rows
        ids = self.corpus.ids(name) if rows is None else encode_cached(self.tokenizer, rows.sides())
        batches = Batches(ids, None, self._scoring_size(), None, origin, sides=2 if paired else 1)
        # A writer is told the indices of a stock loader's rows, and each process then writes its own share.
        return batches.as_dataloader() if callbacks_of(self.trainer, BasePredictionWriter) else self._loader(batches)

    def _loader(self, batches: Batches) -> Batches | DataLoader:
        """Only a Trainer that is running us takes any iterable. Fabric, for one, insists on a DataLoader."""
        if self._is_tuned:  # the finder stops at this length; `overfit_batches` would take it to mean a DataLoader
            vars(batches)["dataset"] = batches.rows
        return batches if running(self.trainer) else batches.as_dataloader()

    def _scoring_size(self) -> int:
        return (self._is_tuned_for_scoring and self.batch_size) or self._current_schedule().evaluation_batch_size

    def _require_split(self, name: str) -> Split:
        return self.corpus.split(name) if self._serves_embedder else self.corpus.require_labelled(name)

    def _already_served(self) -> int:
        # A loader's own state is not restored if the optimizer's schedule has asked for its length.
        return batches_served(self.trainer) if self.trainer and self.trainer.training else 0

    def _current_schedule(self) -> Schedule:
        """Without a module of ours, the batches suit the default model."""
        if self._schedule is None:
            statistics = Statistics.of(self.corpus) if "train" in self.corpus.splits else Statistics()
            self._schedule = resolve(Options(), statistics).schedule
        return self._schedule

    def _batches(self, name: str, size: int | None = None, seed: int | None = None, weighted: bool = True) -> Batches:
        return replace(
            batches_of(
                self.corpus,
                name,
                size or self._scoring_size(),
                seed,
                weighted=weighted,
                has_labels=not self._serves_embedder,
            ),
            rank=getattr(self.trainer, "global_rank", 0),
            world_size=getattr(self.trainer, "world_size", 1),
            data_name=name_of(self._source) if are_paths(self._source) else None,
            by_length=self._current_schedule().batches_by_length,
            already_served=self._already_served if name == "train" else int,
        )


def data_of(trainer: lightning.Trainer | None) -> TextDataModule | None:
    data = getattr(trainer, "datamodule", None)
    return data if isinstance(data, TextDataModule) else None


def corpus_of(trainer: lightning.Trainer | None) -> Corpus | None:
    data = data_of(trainer)
    return data.corpus if data else None


def callbacks_of(trainer: lightning.Trainer | None, kind: type | UnionType) -> list[Any]:
    """Return the Trainer's callbacks of this class, or union of classes."""
    return [callback for callback in getattr(trainer, "callbacks", ()) if isinstance(callback, kind)]


def running(trainer: lightning.Trainer | None) -> lightning.Trainer | None:
    """Return the Trainer only while it runs: modules and data stay attached to one that has finished."""
    return trainer if trainer and trainer.state.status == "running" else None
