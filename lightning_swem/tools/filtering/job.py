"""Filters a whole corpus, with a process for each core. Where there are fewer shards, threads use the other cores."""

import hashlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, MutableSequence, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from lightning_swem import __version__
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice, progress
from lightning_swem.data.overwriting import refuse_overwriting
from lightning_swem.data.parsing import Schema
from lightning_swem.data.readers.files import detect_format
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import SAMPLE_ROWS, Columns, Reading, Record, table_from_columns
from lightning_swem.text.compressed_files import is_compressed
from lightning_swem.tools.filtering.corpus import Shard, find_shards
from lightning_swem.tools.filtering.judge import Judge, Layout, Work, free_names
from lightning_swem.tools.filtering.lines import LinesShard
from lightning_swem.tools.filtering.output import Counts, Output, earlier_layout

if TYPE_CHECKING:
    from lightning_swem.tools.filtering.parquet import ParquetShard

# A forked worker has the model and its compiled kernels at once, and shares their memory. Only Linux forks safely.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_POLL_SECONDS = 0.2
_SAMPLE_DEPTH = 10


@dataclass
class Outcome:
    shards: int
    done: dict[Shard, Counts]  # those of earlier runs too
    failed: dict[Shard, InputError] = field(default_factory=dict)

    @property
    def counts(self) -> Counts:
        return sum((self.done[shard] for shard in sorted(self.done, key=lambda shard: shard.name)), Counts())


def filter_corpus(
    judge: Judge, inputs: Sequence[str], folder: Path, cores: int, on_shard: Callable[[Shard, Outcome], None]
) -> Outcome:
    """Filter into `folder`, and call `on_shard` as each shard ends. One that cannot be read stops no other."""
    shards = find_shards(inputs, folder)
    model = judge.predictor.artifact
    paths = [shard.path for shard in shards]
    request = _fingerprint(model.checksum, judge.rule)
    layout = earlier_layout(folder, request, shards) or _find_layout(paths, judge)
    job = _fingerprint(model.checksum, judge.kept_labels, judge.rule.min_score, layout)
    output = Output(folder, job, request, layout)
    written = (path for shard in shards for path in output.paths(shard.name))
    refuse_overwriting(*written, data=paths, models=[model.folder])
    for field_name, name in zip(judge.fields, layout.names, strict=True):
        wanted = judge.rule.prefix + field_name
        if name != wanted:
            notice(f"The rows have a {wanted!r} already, which is kept; the model's is added as {name!r}.")

    with output.claim(shards):
        outcome = Outcome(len(shards), output.resume(shards))
        if outcome.done:
            notice(f"An earlier run has done {len(outcome.done):,} of the {len(shards):,} shards.")

        def record(shard: Shard, result: Counts | InputError) -> None:
            if isinstance(result, InputError):
                outcome.failed[shard] = result
            else:
                outcome.done[shard] = result
            on_shard(shard, outcome)

        try:
            if waiting := [shard for shard in shards if shard not in outcome.done]:
                _run_workers(waiting, judge, output, cores, record)
        except (KeyboardInterrupt, OSError) as error:
            error.add_note("The same command resumes after the shards that are done.")
            raise
    return outcome


def _fingerprint(*facts: object) -> str:
    return hashlib.sha256(repr((__version__, *facts)).encode()).hexdigest()


def _open_shard(path: Path) -> "LinesShard | ParquetShard":
    source = Source(path, Reading(encoding="utf-8"))
    file_format = detect_format(source)
    if file_format != "parquet" or is_compressed(path):
        return LinesShard(source, file_format)
    from lightning_swem.tools.filtering.parquet import ParquetShard

    return ParquetShard(source)


def _find_layout(paths: list[Path], judge: Judge) -> Layout:
    """Find one layout for the whole corpus, so that its shards stay alike. The text is found as `predict` finds it."""
    rule = judge.rule
    has_pairs = judge.predictor.takes_pairs
    taken: set[str] = set()
    rows: list[Record] = []
    first_name = ""
    for path in paths:
        with suppress(InputError):  # a damaged shard is reported when its turn comes
            shard = _open_shard(path)
            taken.update(shard.columns)
            if not rows:
                first_name = str(path)
            if len(rows) < SAMPLE_ROWS:
                rows += shard.sample
    names = free_names([rule.prefix + field_name for field_name in judge.fields], taken)
    if not rows:
        sides = [rule.text or "text", rule.text_pair or "text_pair"] if has_pairs else [rule.text or "text"]
        return Layout([side.split(",") for side in sides], names)
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {key: [_prune(row.get(key)) for row in rows] for key in keys}
    schema = Schema(Columns(rule.text, text_pair=rule.text_pair), has_pairs=has_pairs)
    schema = schema.for_model(judge.predictor.artifact.config)
    return Layout(list(schema.text_roles(table_from_columns(first_name, columns, in_memory=False)).values()), names)


def _prune(value: object, depth: int = _SAMPLE_DEPTH) -> object:
    """Drop what is nested deeper, which could overflow the stack while the text is guessed."""
    if isinstance(value, dict):
        return {key: _prune(inner, depth - 1) for key, inner in value.items()} if depth else None
    if isinstance(value, list):
        return [_prune(inner, depth - 1) for inner in value] if depth else None
    return value


@dataclass(frozen=True)
class _WorkerState:
    judge: Judge
    output: Output
    # These two are shared memory, with no lock for a killed worker to keep.
    bytes_read: MutableSequence[int]  # of each shard
    is_stopped: Any


_state: _WorkerState  # in a worker


def _run_workers(
    shards: list[Shard], judge: Judge, output: Output, cores: int, record: Callable[[Shard, Counts | InputError], None]
) -> None:
    """Call `record` as each shard ends, with its counts or with why it could not be read."""
    context = multiprocessing.get_context(_START_METHOD)
    processes = min(cores, len(shards))
    state = _WorkerState(judge, output, context.RawArray("q", len(shards)), context.RawValue("b"))
    pool = ProcessPoolExecutor(processes, context, _start_worker, (state,))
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
                bar.update(sum(state.bytes_read) - bar.n)
    except BrokenProcessPool as error:
        raise OSError("A worker was killed, perhaps for lack of memory, of which fewer --workers need less.") from error
    finally:
        state.is_stopped.value = True
        pool.shutdown(cancel_futures=True)


class _NoPandas:
    """Hides pandas, which pyarrow would import in each worker (0.4 s) only to ask whether a list is a Series."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _start_worker(state: _WorkerState) -> None:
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
    def advance(share: float) -> None:
        if _state.is_stopped.value:
            raise InterruptedError
        _state.bytes_read[index] = int(share * shard.size)

    layout = _state.output.layout
    try:
        with _state.output.open_draft(shard) as draft:
            content = _open_shard(shard.path)
            # A shard that was added after the first run may have a column of the name that was chosen then.
            names = free_names(layout.names, content.columns)
            content.filter(Work(_state.judge, Layout(layout.sides, names), draft, threads, advance))
            if names != layout.names:
                draft.counts.renamed = draft.counts.kept
    except InputError as error:
        return error
    finally:
        _state.bytes_read[index] = shard.size
    return draft.counts
