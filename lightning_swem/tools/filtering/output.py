"""The output folder. A shard appears there whole, after a receipt that tells a later run what it was made from."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.files import check_writable, created, held, move, naming, unique_name
from lightning_swem.core.notices import notice
from lightning_swem.core.permissions import make_folder, restrict
from lightning_swem.tools.filtering.corpus import STATE, Shard
from lightning_swem.tools.filtering.judge import Layout

# The files of a shard, by its name. Spark, Ray and pyarrow pass over what starts with a dot or an underscore.
REJECTED = "_rejected"
KEPT_ROWS, SCORES, BAD_ROWS, _FAULTS = "{}", "_scores/{}.scores", f"{REJECTED}/{{}}.rows", f"{REJECTED}/{{}}.log"
_FILES = (_FAULTS, BAD_ROWS, SCORES, KEPT_ROWS)  # in the order in which they appear
_RECEIPTS, _DRAFTS, _LOCK = f"{STATE}/receipts", f"{STATE}/drafts", f"{STATE}/lock"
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
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        return Counts(**sums | {"faults": sums["faults"][:_FAULTS_NAMED]})


@dataclass(frozen=True)
class _Receipt:
    job: str
    source: str
    stamp: list[int]  # the source's
    size: int  # of the result
    counts: dict[str, Any]
    # An earlier release's receipts lack these.
    checksum: str = ""  # the source's
    request: str = ""
    layout: dict[str, Any] = field(default_factory=dict)

    def is_of(self, shard: Shard) -> bool:
        """Whether the shard holds what it did then. It is read only if its stamp leaves that open."""
        if tuple(self.stamp) == shard.stamp and os.name != "nt":  # where ctime is the time of creation
            return True
        return self.stamp[0] == shard.size and self.checksum == shard.checksum


def _receipts(folder: Path) -> dict[str, _Receipt]:
    receipts = {}
    for path in (folder / _RECEIPTS).rglob("*.receipt"):
        with suppress(OSError, ValueError, TypeError):
            name = path.relative_to(folder / _RECEIPTS).as_posix().removesuffix(".receipt")
            receipts[name] = _Receipt(**json.loads(path.read_bytes()))
    return receipts


def earlier_layout(folder: Path, request: str, shards: list[Shard]) -> Layout | None:
    """That of the shards which the same request has finished. Shards that were added since must not change it."""
    receipts = _receipts(folder)
    for shard in shards:
        receipt = receipts.get(shard.name)
        if receipt and receipt.request == request and receipt.is_of(shard):
            return Layout(**receipt.layout)
    return None


class Draft:
    """The files of one shard, while they are being written."""

    def __init__(self, shard: Shard, stand_in: Path, closing: ExitStack) -> None:
        """They lie beside `stand_in`, and take its mode if it exists."""
        self.counts, self.paths = Counts(), dict[str, Path]()
        self._shard, self._stand_in, self._closing, self._files = shard, stand_in, closing, dict[str, IO[bytes]]()

    def file(self, kind: str = KEPT_ROWS) -> IO[bytes]:
        """It is made when it is first asked for."""
        if kind not in self._files:
            self.paths[kind] = path = self._stand_in.with_name(unique_name(self._stand_in.name))
            self._files[kind] = self._closing.enter_context(created(path, like=self._stand_in))
        return self._files[kind]

    def set_aside(self, place: str, fault: str) -> None:
        """Count a bad row, and say why. Its format writes the row itself to `BAD_ROWS`."""
        sentence = f"{place} of {self._shard.path} {fault}."
        self.file(_FAULTS).write(f"{sentence}\n".encode(errors="backslashreplace"))
        self.counts.bad += 1
        if len(self.counts.faults) < _FAULTS_NAMED:
            self.counts.faults.append(sentence)


@dataclass(frozen=True)
class Output:
    folder: Path
    job: str  # the same only if the model, the options' effect and the layout are
    request: str  # the same only if the model and the options are
    layout: Layout

    def paths(self, name: str) -> list[Path]:
        return [self.folder / kind.format(name) for kind in _FILES]

    @contextmanager
    def claimed(self, shards: list[Shard]) -> Iterator[None]:
        """Keeps other runs out, and clears away any drafts that a killed one has left."""
        check_writable(self.folder, f"{self.folder} cannot be written")
        if not self.folder.is_dir():
            self.folder.mkdir(parents=True, exist_ok=True)
            for source in {shard.path.parents[shard.name.count("/")] for shard in shards}:
                restrict(self.folder, source)
        (self.folder / _RECEIPTS).mkdir(parents=True, exist_ok=True)
        with held(self.folder / _LOCK, _LOCK_SECONDS) as is_ours:
            if not is_ours:
                raise InputError(f"Another run is writing to {self.folder}; wait for it, or choose another folder.")
            shutil.rmtree(self.folder / _DRAFTS, ignore_errors=True)
            (self.folder / _DRAFTS).mkdir(0o700, exist_ok=True)
            try:
                yield
            finally:
                shutil.rmtree(self.folder / _DRAFTS, ignore_errors=True)

    def resume(self, shards: list[Shard]) -> dict[Shard, Counts]:
        """The shards that are done. The others' results go now, so that the folder never mixes two jobs."""
        receipts = _receipts(self.folder)
        absent = receipts.keys() - {shard.name for shard in shards}
        others = sorted(name for name in absent if (self.folder / name).exists())
        for name in others:
            if receipts[name].job != self.job:
                problem = f"{self.folder / name} was filtered with another model or other options"
                raise InputError(f"{problem}, and is not among these shards; choose another folder.")
        for shard in shards:
            self._check_place(shard, receipts.get(shard.name))
        finished = (shard for shard in shards if self._is_done(shard, receipts.get(shard.name)))
        done = {shard: Counts(**receipts[shard.name].counts) for shard in finished}
        stale = [shard for shard in shards if shard not in done and (self.folder / shard.name).exists()]
        if any(receipts[shard.name].job != self.job for shard in stale):
            notice(f"The model or the options are not those of the last run into {self.folder}, so this starts over.")
        elif stale:
            notice(f"Shards that have changed since the last run are filtered again: {len(stale):,}.")
        if others:  # they stay, since their shards may have been deleted to make room
            problem = f"{self.folder} also holds old results, of shards that were deleted or are not among these"
            notice(f"{problem} ({len(others):,}, not counted): {listing(others)}.")
        for shard in stale:
            with created(self._stand_in(shard), like=self.folder / shard.name):
                pass
        for shard in shards:
            for path in filter(Path.exists, self.paths(shard.name)):
                if shard in done:
                    restrict(path, shard.path)  # which may have become private since
                else:
                    path.unlink()
        return done

    def _stand_in(self, shard: Shard) -> Path:
        """An empty file, which keeps who may read a result while that is made again."""
        return self.folder / _DRAFTS / hashlib.sha256(os.fsencode(shard.name)).hexdigest()

    def _check_place(self, shard: Shard, receipt: _Receipt | None) -> None:
        """Only the result of this very shard is ever replaced. A corpus may have been moved, or a shard mended."""
        if not (there := next((path for path in self.paths(shard.name) if path.exists()), None)):
            return
        if receipt is None:
            raise InputError(f"{there} is there already, and filter did not write it; choose another folder.")
        if receipt.source != str(shard.path.resolve()) and not receipt.is_of(shard):
            raise InputError(f"{there} was made from {receipt.source}, not {shard.path}; choose another folder.")

    def _is_done(self, shard: Shard, receipt: _Receipt | None) -> bool:
        if receipt is None or not (result := self.folder / shard.name).is_file():
            return False
        return (receipt.job, receipt.size) == (self.job, result.stat().st_size) and receipt.is_of(shard)

    @contextmanager
    def drafting(self, shard: Shard) -> Iterator[Draft]:
        """Unless this ends in an error, the draft's files then take their places."""
        checksum = shard.checksum  # first, so that a change while it is read shows in the next run
        with naming(self.folder / shard.name), ExitStack() as closing:
            draft = Draft(shard, self._stand_in(shard), closing)
            yield draft
        size = draft.paths[KEPT_ROWS].stat().st_size
        receipt = _Receipt(
            job=self.job,
            source=str(shard.path.resolve()),
            stamp=list(shard.stamp),
            size=size,
            counts=asdict(draft.counts),
            checksum=checksum,
            request=self.request,
            layout=asdict(self.layout),
        )
        written = self._stand_in(shard).with_suffix(".receipt")
        with naming(self.folder / shard.name), created(written, like=written) as file:
            file.write(json.dumps(asdict(receipt)).encode())
        moves = {written: self.folder / _RECEIPTS / f"{shard.name}.receipt"}
        moves |= {draft.paths[kind]: self.folder / kind.format(shard.name) for kind in _FILES if kind in draft.paths}
        for source, target in moves.items():
            make_folder(target.parent, shard.path.absolute().parent)
            restrict(source, shard.path)
            move(source, target)
