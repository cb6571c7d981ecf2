"""A process for each core, which takes a shard at a time. Where there are fewer shards, threads use the other cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Generator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import progress
from lightning_swem.tools.filtering.corpus import Shard
from lightning_swem.tools.filtering.formats import format_of
from lightning_swem.tools.filtering.judge import Judge, Layout, free_names
from lightning_swem.tools.filtering.output import Counts, Output
from lightning_swem.tools.filtering.work import Work

# A forked worker has the model and its compiled kernels at once, and shares their memory. Only Linux forks safely.
_START = "fork" if sys.platform == "linux" else "spawn"
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class _Job:
    judge: Judge
    output: Output
    # These two are shared memory, with no lock for a killed worker to keep.
    read: Any  # each shard's bytes so far
    is_stopped: Any


_job: _Job  # in a worker


class _StoppedError(Exception):
    pass


class _NoPandas:
    """pyarrow would import it in each worker, only to ask whether a list is a Series. That takes 0.4 seconds."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def filtered(
    shards: list[Shard], judge: Judge, output: Output, cores: int
) -> Generator[tuple[Shard, Counts | InputError], None, None]:
    """Each shard as it ends, with its counts or with why it could not be read. Closing this stops the work."""
    context, processes = multiprocessing.get_context(_START), min(cores, len(shards))
    shared = context.RawArray("q", len(shards)), context.RawValue("b")
    job = _Job(judge, output, *shared)
    pool = ProcessPoolExecutor(processes, context, _start, (job,))
    try:
        pending, ended = {}, SimpleQueue[Future[Counts | InputError]]()
        for index, shard in enumerate(sorted(shards, key=lambda its: -its.size)):  # so that the cores end together
            threads = cores // processes + (index < cores % processes)
            pending[result := pool.submit(_filter, index, shard, threads)] = shard
            result.add_done_callback(ended.put)
        with progress("Filtering", sum(shard.size for shard in shards)) as bar:
            bar.unit = "B"
            while pending:
                with suppress(Empty):
                    result = ended.get(timeout=_POLL_SECONDS)
                    yield pending.pop(result), result.result()
                bar.update(sum(job.read) - bar.n)
    except BrokenProcessPool as error:
        raise OSError("A worker was killed, perhaps for lack of memory, of which fewer --workers need less.") from error
    finally:
        job.is_stopped.value = True
        pool.shutdown(cancel_futures=True)


def _start(job: _Job) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops its workers
    sys.meta_path.insert(0, _NoPandas())
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Or else a killed run's workers would go on writing beside the next run's."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _filter(index: int, shard: Shard, threads: int) -> Counts | InputError:
    def advance(share: float) -> None:
        if _job.is_stopped.value:
            raise _StoppedError
        _job.read[index] = int(share * shard.size)

    layout = _job.output.layout
    try:
        with _job.output.drafting(shard) as draft:
            shard_format = format_of(shard.path)
            # A shard that was added after the first run may have a column of the name that was chosen then.
            names = free_names(layout.names, shard_format.columns(shard.path))
            shard_format.filter(shard.path, Work(_job.judge, Layout(layout.sides, names), draft, threads, advance))
            if names != layout.names:
                draft.counts.renamed = draft.counts.kept
    except InputError as error:
        return error
    finally:
        _job.read[index] = shard.size
    return draft.counts
