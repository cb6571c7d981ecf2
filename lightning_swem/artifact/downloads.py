"""Turning a name into local files, from disk or the Hub."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from lightning_swem.artifact.folder import IMPORTED_FILE, SERVING_FILES, holds_model, is_imported, refuse_imported
from lightning_swem.artifact.names import is_repo_id
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice

Result = TypeVar("Result")

# The look-up is brief, because the cache may do instead.
_LOOK_UP: dict[str, Any] = {"attempts": 3, "patience": 5, "longest_pause": 10}
_DOWNLOAD: dict[str, Any] = {"attempts": 3, "patience": 60, "longest_pause": 10}
# A run asks for one repository several times. It should wait, and be told of the cache, only once.
_OUTAGE_SECONDS = 60
_served_from_cache: dict[tuple[str, str, str | None], float] = {}
_FILE_SUFFIXES, _USUAL_FILE = (".bin", ".ftz"), "model.bin"
_OTHER_WEIGHTS = (".safetensors", "pytorch_model.bin", ".index.json")  # beside these, a .bin is not fastText's


def fetch(
    repo_id: str,
    repo_type: str,
    download: Callable[[bool], Result],
    advice: str,
    token: str | None = None,
    revision: str | None = None,
) -> Result:
    """Call `download(offline)`: offline, with a note, if the Hub fails or refuses. Explain a failure with `advice`.

    A short look-up comes first, because a download that cannot succeed spends minutes on retries.
    """
    from huggingface_hub.errors import OfflineModeIsEnabled, RevisionNotFoundError

    from lightning_swem.artifact import hub

    hub.check_token(token)
    key = (repo_id, repo_type, revision)
    is_told = monotonic() - _served_from_cache.get(key, -inf) < _OUTAGE_SECONDS
    # No error is chained: a traceback would print what the server sent, uncensored.
    try:
        hub.ask(lambda: _look_up(*key, token), **_LOOK_UP | ({"attempts": 1} if is_told else {}))
    except RevisionNotFoundError:
        raise InputError(f"{repo_id} has no branch, tag or commit {revision or 'main'!r} on the Hub.") from None
    except hub.FAILURES as error:
        problem = _problem(error, repo_id, repo_type, token)
        try:
            cached = download(True)
        except hub.FAILURES:
            raise InputError(f"{problem}; {advice}.") from None
        if not is_told and not isinstance(error, OfflineModeIsEnabled):  # which is how a user asks for the cache
            notice(f"{problem}; using the copy in the cache, which may be out of date.")
            _served_from_cache[key] = monotonic()
        return cached
    _served_from_cache.pop(key, None)
    try:
        return hub.ask(lambda: download(False), **_DOWNLOAD)
    except InputError:
        raise
    except hub.FAILURES as error:
        raise InputError(f"{_problem(error, repo_id, repo_type, token)}; {advice}.") from None


def _look_up(repo_id: str, repo_type: str, revision: str | None, token: str | None) -> None:
    """Make sure that we may read it, and that the cache knows which commit the revision is at.

    When one of its own requests fails, the client takes the commit that the cache knows, and says nothing.
    """
    from huggingface_hub import HfApi, errors

    api = HfApi(token=token)
    info = api.repo_info(repo_id, repo_type=repo_type, revision=revision)
    if info.gated:  # its description is open to all
        api.auth_check(repo_id, repo_type=repo_type)
    if not hasattr(api, "resolve_revision"):  # an older client has no way to ask
        return

    def is_current(cached: bool) -> bool:
        commit = api.resolve_revision(repo_id, repo_type=repo_type, revision=revision, local_files_only=cached)
        return commit.resolved == info.sha

    with suppress(errors.RevisionResolutionError):  # the cache knows none
        if not is_current(cached=True) and not is_current(cached=False):
            raise ConnectionError("it did not confirm its newest commit")


def _problem(error: BaseException, repo_id: str, repo_type: str, token: str | None) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    from lightning_swem.artifact import hub

    if isinstance(error, GatedRepoError):
        return f"{repo_id} is gated, so it needs access from its page on the Hub, and HF_TOKEN or `hf auth login`"
    if isinstance(error, RepositoryNotFoundError):
        return f"{repo_id} is neither a local path nor a {repo_type} that you can read on the Hugging Face Hub"
    return f"{repo_id} could not be downloaded: {hub.cause_of(error, token)}"


def resolve_model(source: str | os.PathLike[str], revision: str | None = None, token: str | None = None) -> Path:
    """The folder of a model of ours that is given by its path or Hub id."""
    if is_imported(path := find_model(source, revision, token)):
        raise refuse_imported(source)
    if path.is_file():
        raise InputError(f"{source} is one file, and this needs a folder; `lightning-swem import` writes one.")
    return path


def is_on_hub(source: str | os.PathLike[str]) -> bool:
    """Whether a model's name reads as `owner/repo`, or as `owner/repo:FILE`."""
    return isinstance(source, str) and is_repo_id(source.partition(":")[0]) and not os.path.lexists(source)


def find_model(source: str | os.PathLike[str], revision: str | None = None, token: str | None = None) -> Path:
    """A model's folder or its one file, by its path or Hub id. A folder or repository around the file will do."""
    if is_on_hub(source):
        repo_id, _, name = str(source).partition(":")
        advice = "give the path of a model folder"
        return fetch(repo_id, "model", partial(_download, repo_id, name, revision, token), advice, token, revision)
    if not (path := Path(source)).is_dir() and not path.is_file():
        raise InputError(f"There is no model {'file' if path.suffix in _FILE_SUFFIXES else 'folder'} at {source}.")
    if revision is not None:
        kind = "file" if path.is_file() else "folder"
        raise InputError(f"{source} is a local {kind}, so it has no revision {revision!r}.")
    return path if path.is_file() or holds_model(path) else path / _lone_file(_names_in(path), f"{path}{os.sep}")


def _download(repo_id: str, name: str, revision: str | None, token: str | None, offline: bool) -> Path:
    from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    asked: dict[str, Any] = {"revision": revision, "token": token}
    if not name:
        wanted = [*SERVING_FILES, IMPORTED_FILE]
        folder = Path(snapshot_download(repo_id, allow_patterns=wanted, local_files_only=offline, **asked))
        if holds_model(folder):
            return folder
        if not (name := _lone_file(_names_in(folder) if offline else list_repo_files(repo_id, **asked), f"{repo_id}:")):
            return folder
    try:
        return Path(hf_hub_download(repo_id, name, local_files_only=offline, **asked))
    except LocalEntryNotFoundError:
        raise
    except EntryNotFoundError:
        raise InputError(f"{repo_id} has no file {name} on the Hub.") from None


def _names_in(folder: Path) -> list[str]:
    return [path.name for path in folder.glob("*") if path.is_file()]


def _lone_file(names: list[str], before: str) -> str:
    """The one that seems to be a whole model, or "". A user would write `before` in front of it."""
    if any(name.endswith(_OTHER_WEIGHTS) for name in names):
        return ""
    files = sorted(name for name in names if name.endswith(_FILE_SUFFIXES))
    if len(files) > 1 and _USUAL_FILE not in files:
        raise InputError(f"{before[:-1]} holds {listing(files)}; name one of them, as in {before}{files[0]}.")
    return _USUAL_FILE if _USUAL_FILE in files else "".join(files)
