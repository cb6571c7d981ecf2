"""Telling Hub names from paths, and what to call a source in a card."""

import os
import re
from dataclasses import dataclass, replace
from os.path import isdir, isfile, lexists, normpath  # unlike those of `Path`, these never raise
from pathlib import Path
from urllib.parse import urlsplit

_FILE_SUFFIX = r"\.(csv|tsv|txt|jsonl?|parquet|arrow|xlsx?|ods|gz|bz2|xz|zst|zip|bin|ftz)$|\.zip/"


def is_repo_id(name: object) -> bool:
    """Whether `name` reads as `owner/repo` on the Hub, rather than as a path with a mistake in it."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return False
    is_local = Path(name).exists() or Path(name).parent.is_file()
    return not re.search(_FILE_SUFFIX, name, re.IGNORECASE) and not is_local


@dataclass(frozen=True)
class DatasetName:
    """A dataset on the Hub, written `owner/repo[:config[:splits]]`."""

    repo_id: str
    config: str | None = None
    splits: str | None = None  # one split's name, or `role=split,role=split`

    @classmethod
    def parse(cls, source: object) -> "DatasetName | None":
        if not isinstance(source, str):
            return None
        repo_id, *rest = source.split(":", 2)
        is_on_hub = is_repo_id(repo_id) and not lexists(source)
        return cls(repo_id, *(part or None for part in rest)) if is_on_hub else None

    def with_splits(self, splits: str | None) -> "DatasetName":
        return replace(self, splits=splits)

    def split_for(self, role: str) -> str:
        """The name on the Hub of the split that the rows in this role came from."""
        if self.splits and "=" not in self.splits:
            return self.splits
        return dict(pair.partition("=")[::2] for pair in (self.splits or "").split(",")).get(role, role)

    def __str__(self) -> str:
        return f"{self.repo_id}:{self.config or ''}:{self.splits or ''}".rstrip(":")


def source_name(source: str | os.PathLike[str]) -> str:
    """What to call data, vectors or a model in what is shared: never the folders that it lies in, nor a URL's secrets.

    A Hub name stays as it is. So does a name that this function gave.
    """
    if DatasetName.parse(source):
        return str(source)
    if re.match(r"\w[\w+.-]+://", name := os.fspath(source)):
        url = urlsplit(name)
        return Path(url.path).name or url.hostname or url.scheme
    path = Path(normpath(Path(name).absolute()))
    # An archive may be gone by now, and then only its suffix tells.
    archives = (up for up in path.parents if isfile(up) or (up.suffix == ".zip" and not isdir(up)))  # noqa: PTH112, PTH113
    return path.relative_to(next(archives, path).parent).as_posix()
