"""A teacher whose answers cost money. Each is cached as soon as it arrives, so that no text is paid for twice."""

import inspect
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from lightning_swem.core.notices import progress
from lightning_swem.core.options import plain
from lightning_swem.data.splits import Split
from lightning_swem.distillation.cache import Output, OutputCache, cache_key
from lightning_swem.tasks.answers import Ask, ask_once

Item = str | Mapping[str, object]  # a text, or a record of several fields

_FUNCTION_BATCH = 64  # a kill loses the answers of one call at most


def as_items(rows: Split) -> list[Item]:
    """Return the rows as a teacher is to see them. It gets a record's text fields, since its features are in bins."""
    names, cells = rows.text_table()
    if rows.template is None and rows.pairs is None:
        return list(rows.texts)
    return [dict(zip(names, texts, strict=True)) for texts in cells]


class PaidTeacher:
    """Wraps a function from items to answers, which are cached as JSON.

    Args:
        identity: All that decides the answers.
        workers: How many batches are asked about at once. One runs in the caller's thread.
    """

    def __init__(self, ask: Ask, name: str, identity: object, batch_size: int, workers: int = 1) -> None:
        self.name = name
        self._ask = ask
        self._cache = OutputCache(identity, np.uint8)
        self._batch_size = batch_size
        self._workers = workers
        self._paid: list[int] = []  # each call's texts; `append` needs no lock

    @property
    def usage(self) -> str:
        """What it has cost so far."""
        return f"The teacher took {len(self._paid):,} calls about {sum(self._paid):,} texts."

    def cached(self, items: Iterable[Item]) -> dict[bytes, object]:
        """Return the answers that have been paid for, by their items' `cache_key`."""
        outputs = self._cache.load(map(cache_key, items))
        return {key: json.loads(output.values.tobytes()) for key, output in outputs.items()}

    def __call__(self, items: Sequence[Item]) -> list[object]:
        """Return an answer for each item, or None where there is none."""
        answers = self.cached(items)
        keys = list(map(cache_key, items))
        new = list({key: item for key, item in zip(keys, items, strict=True) if key not in answers}.values())

        def pay_for(start: int) -> None:
            batch = new[start : start + self._batch_size]
            with suppress(RefusedError):
                # As they will be read back, so that a later run gets the very same.
                encoded = [json.dumps(plain(answer), default=str).encode() for answer in ask_once(self._ask, batch)]
                outputs = [Output(np.frombuffer(answer, np.uint8), 0, False) for answer in encoded]
                self._cache.store(dict(zip(map(cache_key, batch), outputs, strict=True)))
                answers.update(zip(map(cache_key, batch), map(json.loads, encoded), strict=True))
                self._paid.append(len(batch))
            bar.update(len(batch))

        pool = ThreadPoolExecutor(self._workers)
        with progress(f"Asking {self.name}", len(new)) as bar:
            try:
                list((pool.map if self._workers > 1 else map)(pay_for, range(0, len(new), self._batch_size)))
            finally:
                pool.shutdown(cancel_futures=True)  # those under way are paid for, so they may finish
        return list(map(answers.get, keys))


class RefusedError(Exception):
    """The teacher would not take a batch. That cost nothing, so it is not cached."""


def as_paid_teacher(ask: Any, *choices: object) -> PaidTeacher:
    """Identify a function by its name, its source, the strings that it reads, and the run's `choices`.

    Its other state is left out, since a counter or a client would make it another teacher in every run.
    """
    if isinstance(ask, PaidTeacher):
        return ask
    function = inspect.unwrap(getattr(ask, "func", ask))  # of a `partial`
    owner = getattr(function, "__self__", function)
    name = getattr(function, "__name__", type(function).__name__)
    source = ""
    with suppress(TypeError, OSError):  # not every function has one
        source = inspect.getsource(function if inspect.isroutine(function) else type(function))
    facts = [source, *getattr(ask, "args", ()), *getattr(ask, "keywords", {}).values()]
    facts += getattr(owner, "__dict__", {}).values()
    with suppress(AttributeError, ValueError):
        facts += function.__code__.co_consts
        facts += map(function.__globals__.get, re.findall(r"\w+", source) or function.__code__.co_names)
        facts += [cell.cell_contents for cell in function.__closure__ or ()]
    return PaidTeacher(ask, name, [name, *choices, *(fact for fact in facts if isinstance(fact, str))], _FUNCTION_BATCH)
