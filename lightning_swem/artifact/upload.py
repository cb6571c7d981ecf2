"""Uploading a model folder to the Hub, in one commit."""

import json
import logging
import os
import shlex
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from time import sleep

import httpx2
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from lightning_swem.artifact.card import addressed_to
from lightning_swem.artifact.downloads import check_token
from lightning_swem.artifact.folder import CARD_FILE, CONFIG_FILE, DERIVED_FILES, OWN_FILES, WEIGHTS_FILE, read_config
from lightning_swem.base.errors import InputError, first_line

_LONGEST_PAUSE = 300  # the Hub counts requests in windows of five minutes
_FAILURES = (OSError, ValueError, RuntimeError, httpx2.HTTPError)
_LOG_IN = "set HF_TOKEN to one that may write, or run `hf auth login`"


@dataclass(frozen=True)
class Destination:
    """A branch of a repository. With `private`, the repository must be private; without, it is left as it is."""

    repo_id: str
    private: bool | None = None
    revision: str | None = None
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            validate_repo_id(self.repo_id)
        except HFValidationError as error:
            raise InputError(f"{self.repo_id!r} cannot name a repository: {first_line(error)}.") from None

    def check(self) -> None:
        """Before training: create the repository, and make sure that we may write to it."""
        try:
            _retrying(attempts=3)(self._prepare)
        except _FAILURES as error:
            if not _may_pass(error):
                raise InputError(f"The model cannot go to {self.repo_id}: {self._cause(error)}.") from None
            problem = f"{self.repo_id} could not be checked, because {self._cause(error)}"
            warnings.warn(f"{problem}; the push will be tried all the same.", stacklevel=1)

    def upload(self, folder: Path) -> str:
        """Commit the model's files, and no other file of the folder. Returns the commit's URL."""
        read_config(folder)
        if not (folder / WEIGHTS_FILE).is_file():
            raise InputError(f"The model in {folder} is incomplete: it lacks {WEIGHTS_FILE}.")
        try:
            repo_id = _retrying()(self._prepare)
            return _retrying()(self._commit, repo_id, folder)
        except _FAILURES as error:  # not chained: a traceback would print what the server sent, uncensored
            problem = f"The model was not pushed to {self.repo_id}: {self._cause(error)}"
            raise InputError(f"{problem}. It is kept; to try again, run: {self._command(folder)}") from None

    def _prepare(self) -> str:
        """Returns the full id, which for a bare name has the token's owner in it."""
        check_token(self.token)
        api = HfApi(token=self.token)
        repo_id = api.create_repo(self.repo_id, private=self.private, exist_ok=True).repo_id
        if self.private and api.model_info(repo_id).private is False:
            raise InputError("it exists and is public; make it private on the Hub, or choose another name")
        if self.revision not in (None, "main") and not self.revision.startswith("refs/"):
            api.create_branch(repo_id, branch=self.revision, exist_ok=True)
        # `create_repo` is content with a repository that we may only read. This asks to write, and sends no file.
        api.preupload_lfs_files(repo_id, [CommitOperationAdd(CONFIG_FILE, b"")], revision=self.revision)
        return str(repo_id)

    def _commit(self, repo_id: str, folder: Path) -> str:
        api = HfApi(token=self.token)
        files: dict[str, Path | bytes] = {name: folder / name for name in OWN_FILES if (folder / name).is_file()}
        if CARD_FILE in files:
            files[CARD_FILE] = addressed_to((folder / CARD_FILE).read_bytes(), repo_id, self.revision)
        stale = set(api.list_repo_files(repo_id, revision=self.revision)).intersection(DERIVED_FILES) - files.keys()
        operations: list[CommitOperation] = [CommitOperationAdd(name, content) for name, content in files.items()]
        operations += [CommitOperationDelete(name) for name in sorted(stale)]
        return api.create_commit(repo_id, operations, commit_message="Upload model", revision=self.revision).commit_url

    def _cause(self, error: BaseException) -> str:
        if (refusal := _refusal(error)) is None:
            cause = f"the Hub cannot be reached ({first_line(error)})" if _may_pass(error) else first_line(error)
        elif (status := refusal.response.status_code) == 401:
            cause = f"the Hub has no valid token for it (401); {_LOG_IN}"
        elif status == 403:
            cause = f"the token may not write there (403); check the owner's name, and {_LOG_IN}"
        else:
            said = " ".join((refusal.server_message or refusal.response.reason_phrase).split())
            cause = f"the Hub answered {status} ({said.rstrip('.')})"
        token = self.token or get_token()
        return (cause.replace(token, "***") if isinstance(token, str) else cause)[:400]

    def _command(self, folder: Path) -> str:
        path = f".{os.sep}{folder}" if str(folder).startswith("-") else str(folder)
        flags = ["--private"] * bool(self.private) + [f"--revision={self.revision}"] * bool(self.revision)
        return shlex.join(["lightning-swem", "push", path, self.repo_id, *flags])


def _retrying(attempts: int = 6) -> Retrying:
    """The client retries the transfer of files, but neither creating a repository nor the commit."""
    stop, retry = stop_after_attempt(attempts), retry_if_exception(_may_pass)
    return Retrying(sleep=_pause, stop=stop, wait=_seconds_to_wait, retry=retry, reraise=True)


def _seconds_to_wait(state: RetryCallState) -> int:
    """1, 2, 4 and so on, unless the Hub asks for more."""
    refusal = _refusal(state.outcome.exception()) if state.outcome else None
    asked = refusal.response.headers.get("Retry-After", "") if refusal else ""
    return min(max(2 ** (state.attempt_number - 1), int(asked) if asked.isdecimal() else 0), _LONGEST_PAUSE)


def _pause(seconds: float) -> None:
    logging.getLogger(__name__).warning("The Hub is busy or out of reach; trying again in %d s.", seconds)
    sleep(seconds)


def _causes(error: BaseException | None) -> list[BaseException]:
    """The client wraps the failure of a large file's transfer."""
    return [error, *_causes(error.__cause__)] if error else []


def _refusal(error: BaseException | None) -> HfHubHTTPError | None:
    return next((cause for cause in _causes(error) if isinstance(cause, HfHubHTTPError)), None)


def _may_pass(error: BaseException) -> bool:
    """Whether trying again may help."""
    if refusal := _refusal(error):
        return refusal.response.status_code in (408, 429) or refusal.response.status_code >= 500
    # The client parses the answer about the card before it looks at the status, and an error page is not JSON.
    passing = (httpx2.TransportError, ConnectionError, json.JSONDecodeError)
    return any(isinstance(cause, passing) for cause in _causes(error))
