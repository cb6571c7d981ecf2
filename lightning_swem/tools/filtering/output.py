"""The output folder of `filter`. A shard appears there whole, after a receipt that tells what it was made from."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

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
from lightning_swem.tools.filtering.judge import Layout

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

    @property
    def dropped(self) -> int:
        return self.rows - self.kept - self.bad

    def __add__(self, other: "Counts") -> "Counts":
        total = Counts(**{name: value + getattr(other, name) for name, value in vars(self).items()})
        del total.faults[_FAULTS_NAMED:]
        return total


@dataclass(frozen=True)
class _Receipt:
    job: str
    source: str  # the shard's path
    stamp: list[int]  # the shard's
    size: int  # the result's
    counts: Counts
    # An earlier release's receipts lack these.
    checksum: str = ""  # the shard's
    request: str = ""
    layout: dict[str, Any] = field(default_factory=dict)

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
        with suppress(OSError, ValueError, TypeError, KeyError):
            fields = json.loads(path.read_bytes())
            fields["counts"] = Counts(**fields["counts"])
            receipts[path.relative_to(root).with_suffix("").as_posix()] = _Receipt(**fields)
    return receipts


def earlier_layout(folder: Path, request: str, shards: list[Shard]) -> Layout | None:
    """Return the layout of the shards that the same request has finished. Shards added since must not change it."""
    receipts = _read_receipts(folder)
    for shard in shards:
        receipt = receipts.get(shard.name)
        if receipt and receipt.request == request and receipt.matches(shard):
            return Layout(**receipt.layout)
    return None


class Draft:
    """The files of one shard, while they are being written.

    Args:
        stand_in: The files lie beside this one, and take its mode if it exists.
        open_files: Closes the files.
    """

    def __init__(self, shard: Shard, stand_in: Path, open_files: ExitStack) -> None:
        self.counts = Counts()
        self.files: dict[str, IO[bytes]] = {}  # by kind
        self._shard = shard
        self._stand_in = stand_in
        self._open_files = open_files

    def file(self, kind: str = KEPT_ROWS) -> IO[bytes]:
        """Return the file of this kind, which is created when it is first asked for."""
        if kind not in self.files:
            path = Path(unique_name(str(self._stand_in)))
            self.files[kind] = self._open_files.enter_context(create_file(path, like=self._stand_in))
        return self.files[kind]

    def set_aside(self, place: str, fault: str) -> None:
        """Count a bad row, and log why. Its format writes the row itself to `BAD_ROWS`."""
        sentence = f"{place} of {self._shard.path} {fault}."
        self.file(_FAULTS).write(f"{sentence}\n".encode(errors="backslashreplace"))
        self.counts.bad += 1
        if len(self.counts.faults) < _FAULTS_NAMED:
            self.counts.faults.append(sentence)


@dataclass(frozen=True)
class Output:
    folder: Path
    job: str  # a fingerprint of the model, the options' effect and the layout
    request: str  # a fingerprint of the model and the options
    layout: Layout

    def paths(self, name: str) -> list[Path]:
        """Return the paths that the results of the shard of this name may have."""
        return [self.folder / kind.format(name) for kind in _RESULTS]

    def claim(self, shards: list[Shard]) -> AbstractContextManager[Path]:
        """Keep other runs out of the folder. A new one is no more readable than the corpus's folders."""
        check_writable(self.folder, f"{self.folder} cannot be written")
        if not self.folder.is_dir():
            self.folder.mkdir(parents=True, exist_ok=True)
            for source in {shard.path.parents[shard.name.count("/")] for shard in shards}:
                restrict(self.folder, source)
        (self.folder / STATE / "receipts").mkdir(parents=True, exist_ok=True)
        return staged_folder(self.folder, _DRAFTS, "run", _LOCK_SECONDS)

    def resume(self, shards: list[Shard]) -> dict[Shard, Counts]:
        """Return the shards that are done. Delete the others' results, so that the folder never mixes two jobs."""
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
                done[shard] = receipt.counts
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
            for path in filter(Path.exists, self.paths(shard.name)):
                if shard in done:
                    restrict(path, shard.path)  # which may have become private since
                else:
                    path.unlink()
        return done

    def _stand_in(self, shard: Shard) -> Path:
        """Return the path of an empty file that keeps a deleted result's mode and owner until it is made again."""
        return self.folder / _DRAFTS / hashlib.sha256(os.fsencode(shard.name)).hexdigest()

    def _check_replaceable(self, shard: Shard, receipt: _Receipt | None) -> None:
        """Refuse to replace anything but this very shard's results. It may have been moved or mended, but not both."""
        for path in filter(Path.exists, self.paths(shard.name)):
            if receipt is None:
                raise InputError(f"{path} is there already, and filter did not write it; choose another folder.")
            if receipt.source != str(shard.path.resolve()) and not receipt.matches(shard):
                raise InputError(f"{path} was made from {receipt.source}, not {shard.path}; choose another folder.")

    @contextmanager
    def open_draft(self, shard: Shard) -> Iterator[Draft]:
        """Yield a shard's draft. Unless the block fails, its files then take their places."""
        checksum = shard.checksum  # first, so that a change while the shard is read shows in the next run
        with name_in_errors(self.folder / shard.name), ExitStack() as open_files:
            draft = Draft(shard, self._stand_in(shard), open_files)
            yield draft
            receipt = _Receipt(
                job=self.job,
                source=str(shard.path.resolve()),
                stamp=list(shard.stamp),
                size=draft.file().seek(0, os.SEEK_END),
                counts=draft.counts,
                checksum=checksum,
                request=self.request,
                layout=asdict(self.layout),
            )
            draft.file(_RECEIPT).write(json.dumps(asdict(receipt)).encode())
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
