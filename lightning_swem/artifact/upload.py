"""Uploading a model folder to the Hub, in one commit."""

import os
import shlex
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from lightning_swem.artifact.card import addressed_to
from lightning_swem.artifact.folder import (
    CARD_FILE,
    CONFIG_FILE,
    IMPORTED_FILE,
    OWN_FILES,
    WEIGHTS_FILE,
    is_imported,
    outdated_by,
    read_config,
)
from lightning_swem.artifact.hub import FAILURES, ask, cause_of, check_token, may_pass, status_of
from lightning_swem.core.errors import InputError, first_line

# Training does not wait long for the check. The push sits out a rate limit, whose window is five minutes.
_CHECK: dict[str, Any] = {"attempts": 3, "patience": 10, "longest_pause": 10}
_PUSH: dict[str, Any] = {"attempts": 6, "patience": 120, "longest_pause": 310}
_LOG_IN = "set HF_TOKEN to one that may write, or run `hf auth login`"


class Commit(NamedTuple):
    url: str
    is_private: bool

    def __str__(self) -> str:
        return f"Pushed to {self.url}\nThe repository is {'private' if self.is_private else 'public'}."


@dataclass(frozen=True)
class Destination:
    """A branch of a repository.

    A new repository is private unless `private` is False. One that exists is left as it is, and True refuses it if it
    is public.
    """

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
            ask(self._prepare, **_CHECK)
        except FAILURES as error:
            if not may_pass(error):
                raise InputError(f"The model cannot go to {self.repo_id}: {self._cause(error)}.") from None
            problem = f"{self.repo_id} could not be checked, because {self._cause(error)}"
            warnings.warn(f"{problem}; the push will be tried all the same.", stacklevel=1)

    def upload(self, folder: Path) -> Commit:
        """Commit the model's files, and no other file of the folder."""
        read_config(folder, may_be_imported=True)
        if not (folder / (weights := IMPORTED_FILE if is_imported(folder) else WEIGHTS_FILE)).is_file():
            raise InputError(f"The model in {folder} is incomplete: it lacks {weights}.")
        try:
            repo_id, is_private = ask(self._prepare, **_PUSH)
            return Commit(ask(lambda: self._commit(repo_id, folder), **_PUSH), is_private)
        except FAILURES as error:  # not chained: a traceback would print what the server sent, uncensored
            problem = f"The model was not pushed to {self.repo_id}: {self._cause(error)}"
            raise InputError(f"{problem}. It is kept; to try again, run: {self._command(folder)}") from None

    def _prepare(self) -> tuple[str, bool]:
        """Returns the full id, which for a bare name has the token's owner in it, and whether it is private."""
        check_token(self.token)
        api = HfApi(token=self.token)
        repo_id = api.create_repo(self.repo_id, private=self.private is not False, exist_ok=True).repo_id
        is_private = bool(api.model_info(repo_id).private)
        if self.private and not is_private:
            raise InputError("it exists and is public; make it private on the Hub, or choose another name")
        if self.revision not in (None, "main") and not self.revision.startswith("refs/"):
            api.create_branch(repo_id, branch=self.revision, exist_ok=True)
        # `create_repo` is content with a repository that we may only read. This asks to write, and sends no file.
        api.preupload_lfs_files(repo_id, [CommitOperationAdd(CONFIG_FILE, b"")], revision=self.revision)
        return str(repo_id), is_private

    def _commit(self, repo_id: str, folder: Path) -> str:
        api = HfApi(token=self.token)
        files: dict[str, Path | bytes] = {name: folder / name for name in OWN_FILES if (folder / name).is_file()}
        if CARD_FILE in files:
            files[CARD_FILE] = addressed_to((folder / CARD_FILE).read_bytes(), repo_id, self.revision)
        stale = set(api.list_repo_files(repo_id, revision=self.revision)).intersection(outdated_by(files))
        operations: list[CommitOperation] = [CommitOperationAdd(name, content) for name, content in files.items()]
        operations += [CommitOperationDelete(name) for name in sorted(stale)]
        return api.create_commit(repo_id, operations, commit_message="Upload model", revision=self.revision).commit_url

    def _cause(self, error: BaseException) -> str:
        if (status := status_of(error)) == 401:
            return f"the Hub has no valid token for it (401); {_LOG_IN}"
        if status == 403:
            return f"the token may not write there (403); check the owner's name, and {_LOG_IN}"
        return cause_of(error, self.token)

    def _command(self, folder: Path) -> str:
        path = f".{os.sep}{folder}" if str(folder).startswith("-") else str(folder)
        flags = [] if self.private is None else ["--private" if self.private else "--public"]
        if self.revision:
            flags.append(f"--revision={self.revision}")
        return shlex.join(["lightning-swem", "push", path, self.repo_id, *flags])
