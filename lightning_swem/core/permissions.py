"""A result is no more readable than the data that it was made from."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO


def restrict(path: Path, source: Path) -> None:
    """Shut out the group and others, unless they can read `source`."""
    status = path.stat()
    group = source.stat().st_gid
    denied = _denied(source.resolve(), path.resolve())
    if status.st_gid != group and denied in (_GROUP, _OTHERS):  # it matters who is in the group
        try:
            os.chown(path, -1, group)
        except (OSError, AttributeError):  # Windows has no chown
            denied = _GROUP | _OTHERS
    if status.st_mode & denied:
        with suppress(OSError):  # not every file system has modes
            path.chmod(stat.S_IMODE(status.st_mode) & ~denied)


def restrict_to_all(path: Path, sources: Iterable[Path]) -> None:
    """`restrict`, for each of any number of files."""
    alike = {(source.parent, source.stat().st_mode, source.stat().st_gid): source for source in sources}
    for source in alike.values():
        restrict(path, source)


def make_folder(folder: Path, source: Path) -> None:
    """With any missing parents, each restricted as the folder of `source` at the same height is."""
    if folder.is_dir():
        return
    make_folder(folder.parent, source.parent)
    folder.mkdir(exist_ok=True)  # another worker may have made it meanwhile
    restrict(folder, source)


def _denied(source: Path, path: Path) -> int:
    """The mode bits of those who cannot read `source`, or cannot pass a folder on the way to it."""
    group = source.stat().st_gid
    denied = 0
    for step in (source, *source.parents):
        if path.is_relative_to(step):  # from here up, the same folders guard both
            break
        status = step.stat()
        needed = stat.S_IROTH if step == source else stat.S_IXOTH
        if not status.st_mode & needed:
            denied |= _OTHERS
        if not status.st_mode & (needed << 3 if status.st_gid == group else needed):
            denied |= _GROUP
    return denied
