"""What a format is given to filter one shard with."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from lightning_swem.tools.filtering.judge import Judge, Layout
from lightning_swem.tools.filtering.output import Draft

Batch = TypeVar("Batch")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Work:
    judge: Judge
    layout: Layout
    draft: Draft
    threads: int
    advance: Callable[[float], None]  # takes the share of the shard that has been read

    def map(self, function: Callable[[Batch], Result], batches: Iterable[Batch]) -> Iterator[Result]:
        """In order, and only so far ahead that each thread has a batch."""
        if self.threads == 1:
            yield from map(function, batches)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            pending = deque[Future[Result]]()
            for batch in batches:
                pending.append(pool.submit(function, batch))
                if len(pending) > self.threads:
                    yield pending.popleft().result()
            yield from (result.result() for result in pending)
