"""Reading a run's data into splits, and checking that the run writes over nothing that it reads."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_swem.data.logs import read_splits_and_logs
from lightning_swem.data.overwriting import is_replaced_by, refuse_overwriting
from lightning_swem.data.parsing import Schema
from lightning_swem.data.row_cache import parse_cached
from lightning_swem.data.sources import open_source, with_unlabeled
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Table
from lightning_swem.runs.recipes import DatasetChoices
from lightning_swem.runs.settings import CHECKPOINTS, Settings
from lightning_swem.tasks import chosen_task

_KEPT_IN_THE_MODEL = ("from_model", "tokenizer", "codebook")


def read_source(settings: Settings, source: object) -> dict[str, Split]:
    """Call `read_for_run`, unless large files have been read like this before. The source may be None."""

    def parse() -> dict[str, Split]:
        return read_for_run(settings, {} if source is None else open_source(source, reading=settings.reading()))

    options = [settings.reading(), _schema(settings), _uses_unlabeled(settings)]
    return parse_cached([source, settings.unlabeled], options, parse)


def read_for_run(settings: Settings, tables: dict[str, Table]) -> dict[str, Split]:
    """Call `read_tables`, without an unlabeled table that the run has no use for."""
    labelled = {name: table for name, table in tables.items() if name != "unlabeled"}
    return read_tables(settings, tables if _uses_unlabeled(settings) else labelled or tables)


def read_tables(settings: Settings, tables: dict[str, Table]) -> dict[str, Split]:
    return read_splits_and_logs(with_unlabeled(tables, settings.unlabeled, settings.reading()), _schema(settings))


def protect_inputs(
    sources: Sequence[object], options: Mapping[str, Any], *outputs: Path, recipe: DatasetChoices | None = None
) -> list[Path]:
    """`options` are fields of `Settings`. A run may replace the model that it takes weights, words or clusters from."""
    folder = None if options.get("output") is None else Path(options["output"])
    models = [options[name] for name in _KEPT_IN_THE_MODEL if options.get(name) is not None]
    if folder:
        models = [model for model in models if not is_replaced_by(folder, model)]
        outputs = (*outputs, *(folder / CHECKPOINTS).rglob("*"))
    return refuse_overwriting(
        *outputs,
        data=[*sources, options.get("unlabeled")],
        models=[*models, options.get("vectors"), options.get("teacher"), options.get("instructions")],
        new_model=folder,
        other_splits=recipe.splits if recipe else None,
    )


def _uses_unlabeled(settings: Settings) -> bool:
    return settings.teacher is not None or settings.reads_unlabeled()


def _schema(settings: Settings) -> Schema:
    has_teacher = settings.teacher is not None
    schema = Schema(
        settings.columns(),
        chosen_task(settings.task, settings.label_separator),
        settings.label_separator,
        needs_labels=settings.encoder != "vlae" and not has_teacher,
        has_teacher=has_teacher,
        day_first=settings.day_first,
        hierarchy=settings.hierarchy,
    )
    return schema.for_model(settings.base_config)
