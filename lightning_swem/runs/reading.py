"""From a run's data to its splits."""

from dataclasses import replace
from typing import Any

from lightning_swem.data.parsing import Schema, read_splits
from lightning_swem.data.row_cache import parsed_once
from lightning_swem.data.sources import open_source, with_unlabeled
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Table
from lightning_swem.runs.settings import Settings
from lightning_swem.tasks import chosen_task


def read_source(settings: Settings, source: Any) -> dict[str, Split]:
    """`read_for_run`, from the cache if large files have been read like this before. The source may be None."""

    def parse() -> dict[str, Split]:
        return read_for_run(settings, {} if source is None else open_source(source, reading=settings.reading()))

    options = [settings.reading(), _schema(settings), _uses_unlabeled(settings)]
    return parsed_once([source, settings.unlabeled], options, parse)


def read_for_run(settings: Settings, tables: dict[str, Table]) -> dict[str, Split]:
    """Without an unlabeled table that the run has no use for."""
    labelled = {name: table for name, table in tables.items() if name != "unlabeled"}
    return read_tables(settings, tables if _uses_unlabeled(settings) else labelled or tables)


def read_tables(settings: Settings, tables: dict[str, Table]) -> dict[str, Split]:
    return read_splits(with_unlabeled(tables, settings.unlabeled, settings.reading()), _schema(settings))


def _uses_unlabeled(settings: Settings) -> bool:
    return settings.teacher is not None or settings.reads_unlabeled()


def _schema(settings: Settings) -> Schema:
    settings = settings.with_preset()
    task, has_teacher = chosen_task(settings.task, settings.label_separator), settings.teacher is not None
    schema = Schema(settings.columns(), task, settings.label_separator, has_teacher=has_teacher)
    schema = replace(schema, needs_labels=settings.encoder != "vlae" and not has_teacher)
    return schema.or_that_of(settings.base_config())
