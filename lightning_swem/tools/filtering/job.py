"""Filters a whole corpus, with a process for each core. Where there are fewer shards, threads use the other cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import progress
from lightning_swem.data.parsing import Schema
from lightning_swem.data.readers.files import detect_format
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import SAMPLE_ROWS, Columns, Reading, Record, table_from_columns
from lightning_swem.text.compressed_files import is_compressed
from lightning_swem.tools.filtering.corpus import Shard
from lightning_swem.tools.filtering.judge import Judge, Layout, free_names
from lightning_swem.tools.filtering.lines import LinesShard
from lightning_swem.tools.filtering.output import Counts, Output

if TYPE_CHECKING:
    from lightning_swem.tools.filtering.parquet import ParquetShard

# A forked worker has the model and its compiled kernels at once, and shares their memory. Only Linux forks safely.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_POLL_SECONDS = 0.2
_SAMPLE_DEPTH = 10


def _open_shard(path: Path) -> "LinesShard | ParquetShard":
    source = Source(path, Reading(encoding="utf-8"))
    file_format = detect_format(source)
    if file_format != "parquet" or is_compressed(path):
        return LinesShard(source, file_format)
    from lightning_swem.tools.filtering.parquet import ParquetShard

    return ParquetShard(source)


def find_layout(shards: list[Shard], judge: Judge) -> Layout:
    """Find one layout for the whole corpus, so that its shards stay alike. The text is found as `predict` finds it."""
    rule = judge.rule
    has_pairs = judge.predictor.takes_pairs
    taken: set[str] = set()
    rows: list[Record] = []
    for shard in shards:
        with suppress(InputError):  # a damaged shard is reported when its turn comes
            content = _open_shard(shard.path)
            taken.update(content.columns)
            if not rows:
                first_name = str(shard.path)
            if len(rows) < SAMPLE_ROWS:
                rows += content.sample
    names = free_names(judge.names, taken)
    if not rows:
        sides = [rule.text or "text", rule.text_pair or "text_pair"] if has_pairs else [rule.text or "text"]
        return Layout([side.split(",") for side in sides], names)
    keys = dict.fromkeys(key for row in rows for key in row)
    table = table_from_columns(
        first_name, {key: [_prune(row.get(key)) for row in rows] for key in keys}, in_memory=False
    )
    schema = Schema(Columns(rule.text, text_pair=rule.text_pair), has_pairs=has_pairs)
    schema = schema.for_model(judge.predictor.artifact.config)
    features = schema.feature_columns(table)
    columns = list(schema.text_roles(table, features).values())
    return Layout([*columns, features] if features else columns, names)


def _prune(value: object, depth: int = _SAMPLE_DEPTH) -> object:
    """Drop what is nested deeper, which could overflow the stack while the text is guessed."""
    if isinstance(value, dict):
        return {key: _prune(inner, depth - 1) for key, inner in value.items()} if depth else None
    if isinstance(value, list):
        return [_prune(inner, depth - 1) for inner in value] if depth else None
    return value


def run_workers(
    shards: list[Shard], judge: Judge, output: Output, cores: int, record: Callable[[Shard, Counts | InputError], None]
) -> None:
    """Filter the shards, and call `record` as each ends, with its counts or with why it could not be read."""
    context = multiprocessing.get_context(_START_METHOD)
    processes = min(cores, len(shards))
    # These two are shared memory, with no lock for a killed worker to keep.
    bytes_read = context.RawArray("q", len(shards))
    is_stopped = context.RawValue("b")
    pool = ProcessPoolExecutor(processes, context, _start_worker, (judge, output, bytes_read, is_stopped))
    pending = {}
    finished = SimpleQueue[Future[Counts | InputError]]()
    try:
        # The largest go first, so that the cores end together.
        for index, shard in enumerate(sorted(shards, key=lambda shard: -shard.size)):
            threads = cores // processes
            if index < cores % processes:
                threads += 1
            future = pool.submit(_filter_shard, index, shard, threads)
            pending[future] = shard
            future.add_done_callback(finished.put)
        with progress("Filtering", sum(shard.size for shard in shards)) as bar:
            bar.unit = "B"
            while pending:
                with suppress(Empty):
                    future = finished.get(timeout=_POLL_SECONDS)
                    record(pending.pop(future), future.result())
                bar.update(sum(bytes_read) - bar.n)
    except BrokenProcessPool as error:
        raise OSError("A worker was killed, perhaps for lack of memory, of which fewer --workers need less.") from error
    finally:
        is_stopped.value = True
        pool.shutdown(cancel_futures=True)


class _NoPandas:
    """Hides pandas, which pyarrow would import in each worker (0.4 s) only to ask whether a list is a Series."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


_state: tuple[Judge, Output, Any, Any]  # in a worker, what `run_workers` shares with it


def _start_worker(*state: Any) -> None:
    global _state
    _state = state
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops its workers
    sys.meta_path.insert(0, _NoPandas())
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Keep a killed run's workers from writing beside the next run's."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _filter_shard(index: int, shard: Shard, threads: int) -> Counts | InputError:
    judge, output, bytes_read, is_stopped = _state

    def advance(share: float) -> None:
        if is_stopped.value:
            raise InterruptedError
        bytes_read[index] = int(share * shard.size)

    try:
        with output.open_draft(shard, threads, advance) as draft:
            content = _open_shard(shard.path)
            # A shard that was added after the first run may have a column of the name that was chosen then.
            layout = Layout(output.layout.sides, free_names(output.layout.names, content.columns))
            content.filter(judge, layout, draft)
            if layout != output.layout:
                draft.counts.renamed = draft.counts.kept
    except InputError as error:
        return error
    finally:
        bytes_read[index] = shard.size
    return draft.counts
