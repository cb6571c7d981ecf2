"""The output folder of `filter`. A shard appears there whole, after a receipt that tells what it was made from."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import IO, NamedTuple

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.files import (
    check_writable,
    create_file,
    move,
    name_in_errors,
    restrict,
    staged_folder,
    unique_name,
)
from lightning_swem.core.notices import notice
from lightning_swem.tools.filtering.corpus import STATE, Shard
from lightning_swem.tools.filtering.judge import Layout, Verdicts

# The kinds of file that a shard has, as patterns for its name. Spark, Ray and pyarrow skip what starts with . or _.
REJECTED = "_rejected"
KEPT_ROWS = "{}"
SCORES = "_scores/{}.scores"
BAD_ROWS = f"{REJECTED}/{{}}.rows"
_FAULTS = f"{REJECTED}/{{}}.log"
_RESULTS = (_FAULTS, BAD_ROWS, SCORES, KEPT_ROWS)  # in the order in which they appear, after the receipt
_RECEIPT = f"{STATE}/receipts/{{}}.receipt"

_DRAFTS = f"{STATE}/drafts"
_LOCK_SECONDS = 2  # the workers of a run that was just killed end within moments
_FAULTS_NAMED = 3


@dataclass
class Counts:
    rows: int = 0
    kept: int = 0
    bad: int = 0
    renamed: int = 0  # kept rows whose added keys needed other names than the rest
    faults: list[str] = field(default_factory=list)  # a sentence for each of the first bad rows

    def __add__(self, other: "Counts") -> "Counts":
        total = Counts(**{name: value + getattr(other, name) for name, value in vars(self).items()})
        del total.faults[_FAULTS_NAMED:]
        return total


class _Receipt(NamedTuple):
    job: str
    request: str
    layout: dict
    counts: dict
    size: int  # the result's
    source: str  # the shard's path
    stamp: tuple[int, ...]
    checksum: str

    def matches(self, shard: Shard) -> bool:
        """Return whether the shard still has the same content. It is read only if its stamp leaves that open."""
        if tuple(self.stamp) == shard.stamp and os.name != "nt":  # where ctime is the time of creation
            return True
        return self.stamp[0] == shard.size and self.checksum == shard.checksum


def _read_receipts(folder: Path) -> dict[str, _Receipt]:
    """Return the readable receipts, by their shards' names."""
    receipts = {}
    root = folder / STATE / "receipts"
    for path in root.rglob("*.receipt"):
        with suppress(OSError, ValueError, TypeError):
            receipts[path.relative_to(root).with_suffix("").as_posix()] = _Receipt(**json.loads(path.read_bytes()))
    return receipts


def earlier_layout(folder: Path, request: str, shards: list[Shard]) -> Layout | None:
    """Return the layout of the shards that the same request has finished. Shards added since must not change it."""
    receipts = _read_receipts(folder)
    for shard in shards:
        receipt = receipts.get(shard.name)
        if receipt and receipt.request == request and receipt.matches(shard):
            return Layout(**receipt.layout)
    return None


@dataclass
class Draft:
    """The work on one shard, whose files are not in their places yet."""

    shard: Shard
    threads: int
    advance: Callable[[float], None]  # takes the share of the shard that has been read
    stand_in: Path  # the files lie beside this one, and take its mode if it exists
    open_files: ExitStack
    counts: Counts = field(default_factory=Counts)
    files: dict[str, IO[bytes]] = field(default_factory=dict)  # by kind

    def file(self, kind: str = KEPT_ROWS) -> IO[bytes]:
        """Return the file of this kind, which is created when it is first asked for."""
        if kind not in self.files:
            path = Path(unique_name(str(self.stand_in)))
            self.files[kind] = self.open_files.enter_context(create_file(path, like=self.stand_in))
        return self.files[kind]

    def record(self, verdicts: Verdicts, unit: str, first: int) -> None:
        """Count a batch whose rows are numbered from `first`, and log its faults. Its format writes the rows."""
        counts = self.counts
        counts.rows += verdicts.scored + len(verdicts.faults)
        counts.kept += len(verdicts.kept)
        counts.bad += len(verdicts.faults)
        for row, fault in verdicts.faults.items():
            sentence = f"{unit} {first + row:,} of {self.shard.path} {fault}."
            self.file(_FAULTS).write(f"{sentence}\n".encode(errors="backslashreplace"))
            if len(counts.faults) < _FAULTS_NAMED:
                counts.faults.append(sentence)

    def map(self, function: Callable, batches: Iterable[tuple]) -> Iterator:
        """Call the function with each tuple, in order, and read only so far ahead that each thread has one."""
        if self.threads == 1:
            yield from starmap(function, batches)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            pending = deque[Future]()
            for batch in batches:
                pending.append(pool.submit(function, *batch))
                if len(pending) > self.threads:
                    yield pending.popleft().result()
            yield from map(Future.result, pending)


class Output(NamedTuple):
    folder: Path
    job: str  # a fingerprint of the model, the options' effect and the layout
    request: str  # a fingerprint of the model and the options
    layout: Layout

    def paths(self, shard: Shard) -> list[Path]:
        """Return the paths that the shard's results may have."""
        return [self.folder / kind.format(shard.name) for kind in _RESULTS]

    def claim(self, shards: list[Shard]) -> AbstractContextManager[Path]:
        """Keep other runs out of the folder. A new one is no more readable than the corpus's folders."""
        check_writable(self.folder, f"{self.folder} cannot be written")
        if not self.folder.is_dir():
            self.folder.mkdir(parents=True, exist_ok=True)
            for source in {shard.path.parents[shard.name.count("/")] for shard in shards}:
                restrict(self.folder, source)
        (self.folder / STATE / "receipts").mkdir(parents=True, exist_ok=True)
        return staged_folder(self.folder, _DRAFTS, "run", _LOCK_SECONDS)

    def resume(self, shards: list[Shard]) -> dict[str, Counts]:
        """Return the counts of finished shards. Delete the others' results, so that the folder never mixes two jobs."""
        receipts = _read_receipts(self.folder)
        absent = receipts.keys() - {shard.name for shard in shards}
        orphans = sorted(name for name in absent if (self.folder / name).exists())
        for name in orphans:
            if receipts[name].job != self.job:
                problem = f"{self.folder / name} was filtered with another model or other options"
                raise InputError(f"{problem}, and is not among these shards; choose another folder.")
        done = {}
        stale = []
        for shard in shards:
            self._check_replaceable(shard, receipts.get(shard.name))
            result = self.folder / shard.name
            if not result.exists():
                continue
            receipt = receipts[shard.name]
            if receipt.job == self.job and receipt.size == result.stat().st_size and receipt.matches(shard):
                done[shard.name] = Counts(**receipt.counts)
            else:
                stale.append(shard)
        if any(receipts[shard.name].job != self.job for shard in stale):
            notice(f"The model or the options are not those of the last run into {self.folder}, so this starts over.")
        elif stale:
            notice(f"Shards that have changed since the last run are filtered again: {len(stale):,}.")
        if orphans:  # they stay, since their shards may have been deleted to make room
            problem = f"{self.folder} also holds old results, of shards that were deleted or are not among these"
            notice(f"{problem} ({len(orphans):,}, not counted): {listing(orphans)}.")
        for shard in stale:
            with create_file(self._stand_in(shard), like=self.folder / shard.name):
                pass
        for shard in shards:
            for path in filter(Path.exists, self.paths(shard)):
                if shard.name in done:
                    restrict(path, shard.path)  # which may have become private since
                else:
                    path.unlink()
        return done

    def _stand_in(self, shard: Shard) -> Path:
        """Return the path of an empty file that keeps a deleted result's mode and owner until it is made again."""
        return self.folder / _DRAFTS / hashlib.sha256(os.fsencode(shard.name)).hexdigest()

    def _check_replaceable(self, shard: Shard, receipt: _Receipt | None) -> None:
        """Refuse to replace anything but this very shard's results. It may have been moved or mended, but not both."""
        for path in filter(Path.exists, self.paths(shard)):
            if receipt is None:
                raise InputError(f"{path} is there already, and filter did not write it; choose another folder.")
            if receipt.source != str(shard.path.resolve()) and not receipt.matches(shard):
                raise InputError(f"{path} was made from {receipt.source}, not {shard.path}; choose another folder.")

    @contextmanager
    def open_draft(self, shard: Shard, threads: int, advance: Callable[[float], None]) -> Iterator[Draft]:
        """Yield a shard's draft. Unless the block fails, its files then take their places."""
        checksum = shard.checksum  # first, so that a change while the shard is read shows in the next run
        with name_in_errors(self.folder / shard.name), ExitStack() as open_files:
            draft = Draft(shard, threads, advance, self._stand_in(shard), open_files)
            yield draft
            size = draft.file().seek(0, os.SEEK_END)
            origin = str(shard.path.resolve()), shard.stamp, checksum
            receipt = _Receipt(self.job, self.request, self.layout._asdict(), vars(draft.counts), size, *origin)
            draft.file(_RECEIPT).write(json.dumps(receipt._asdict()).encode())
        for kind in (_RECEIPT, *_RESULTS):
            if kind in draft.files:
                source = Path(draft.files[kind].name)
                target = self.folder / kind.format(shard.name)
                _make_folder(target.parent, shard.path.absolute().parent)
                restrict(source, shard.path)
                move(source, target)


def _make_folder(folder: Path, source: Path) -> None:
    """Make a folder and any missing parents, each restricted as the folder of `source` at the same height is."""
    if not folder.is_dir():
        _make_folder(folder.parent, source.parent)
        folder.mkdir(exist_ok=True)  # another worker may have made it meanwhile
        restrict(folder, source)
