"""Turning a name into local files, from disk or the Hub."""

import os
from collections.abc import Callable
from contextlib import suppress
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from lightning_swem.artifact.folder import SERVING_FILES
from lightning_swem.artifact.names import is_repo_id
from lightning_swem.base.errors import InputError
from lightning_swem.base.notices import notice

Result = TypeVar("Result")

# The look-up is brief, because the cache may do instead.
_LOOK_UP: dict[str, Any] = {"attempts": 3, "patience": 5, "longest_pause": 10}
_DOWNLOAD: dict[str, Any] = {"attempts": 3, "patience": 60, "longest_pause": 10}
# A run asks for one repository several times. It should wait, and be told of the cache, only once.
_OUTAGE_SECONDS = 60
_served_from_cache: dict[tuple[str, str, str | None], float] = {}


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
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RevisionResolutionError

    api = HfApi(token=token)
    info = api.repo_info(repo_id, repo_type=repo_type, revision=revision)
    if info.gated:  # its description is open to all
        api.auth_check(repo_id, repo_type=repo_type)

    def is_current(cached: bool) -> bool:
        commit = api.resolve_revision(repo_id, repo_type=repo_type, revision=revision, local_files_only=cached)
        return commit.resolved == info.sha

    with suppress(RevisionResolutionError):  # the cache knows none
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
    """The folder of a model that is given by its path or Hub id."""
    if not is_repo_id(source):
        if not Path(source).is_dir():
            raise InputError(f"There is no model folder at {source}.")
        if revision is not None:
            raise InputError(f"{source} is a local folder, so it has no revision {revision!r}.")
        return Path(source)
    from huggingface_hub import snapshot_download

    def download(offline: bool) -> str:
        options: dict[str, Any] = {"revision": revision, "token": token, "local_files_only": offline}
        return snapshot_download(str(source), allow_patterns=list(SERVING_FILES), **options)

    return Path(fetch(str(source), "model", download, "give the path of a model folder", token, revision))
