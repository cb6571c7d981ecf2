"""The Hugging Face Hub: telling its names from paths, downloading models and uploading them.

Retries and the cache are the client's own. The client is imported only when the Hub is used.
"""

import os
import re
import shlex
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os.path import isdir, isfile, lexists, normpath  # unlike the methods of `Path`, these never raise
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from lightning_swem.artifact.folder import (
    CARD_FILE,
    CONFIG_FILE,
    IMPORTED_FILE,
    OWN_FILES,
    SERVING_FILES,
    WEIGHTS_FILE,
    holds_model,
    is_imported,
    outdated_by,
    read_config,
    refuse_imported,
)
from lightning_swem.artifact.remote_code import read_code
from lightning_swem.core.errors import InputError, first_line, listing
from lightning_swem.core.notices import notice

Result = TypeVar("Result")
Source = str | os.PathLike[str]

TIMEOUT_SECONDS = 10  # for the first request; most of the client's calls would wait for a silent Hub for ever
_FILE_NAME = r"(?i)\.(csv|tsv|txt|jsonl?|parquet|arrow|xlsx?|ods|gz|bz2|xz|zst|zip|bin|ftz)$|\.zip/"
_MODEL_SUFFIXES = (".bin", ".ftz")
_USUAL_MODEL_FILE = "model.bin"
_OTHER_WEIGHTS = (".safetensors", "pytorch_model.bin", ".index.json")  # beside these, a .bin is not fastText's
_CARD_EXAMPLES = ("from_pretrained(", 'pipeline("text-classification", ')  # the calls that name a card's own model
_LOG_IN = "set HF_TOKEN to one that may write, or run `hf auth login`"
_PUSH_REFUSALS: dict[int | None, str] = {
    401: f"the Hub has no valid token for it (401); {_LOG_IN}",
    403: f"the token may not write there (403); check the owner's name, and {_LOG_IN}",
}


def is_repo_id(name: object) -> bool:
    """Return whether `name` reads as `owner/repo` on the Hub, rather than as a path with a mistake in it."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return False
    return not (re.search(_FILE_NAME, name) or Path(name).exists() or Path(name).parent.is_file())


def is_on_hub(source: object) -> bool:
    """Return whether a source reads as `owner/repo`, which a colon and a file or a config may follow."""
    return isinstance(source, str) and is_repo_id(source.partition(":")[0]) and not lexists(source)


@dataclass(frozen=True)
class DatasetName:
    """A dataset on the Hub, written `owner/repo[:config[:splits]]`."""

    repo_id: str
    config: str | None = None
    splits: str | None = None  # one split's name, or `role=split,role=split`

    @classmethod
    def parse(cls, source: object) -> "DatasetName | None":
        if not is_on_hub(source):
            return None
        repo_id, *rest = str(source).split(":", 2)
        return cls(repo_id, *(part or None for part in rest))

    def with_splits(self, splits: str | None) -> "DatasetName":
        return replace(self, splits=splits)

    def split_for(self, role: str) -> str:
        """Return the Hub's name of the split that the rows in this role came from."""
        if self.splits and "=" not in self.splits:
            return self.splits
        return dict(re.findall("([^,=]+)=([^,]*)", self.splits or "")).get(role, role)

    def __str__(self) -> str:
        return f"{self.repo_id}:{self.config or ''}:{self.splits or ''}".rstrip(":")


def source_name(source: Source) -> str:
    """Return what to call data, vectors or a model in a shared file: without its folders, or a URL's secrets.

    A Hub name stays as it is. So does a name that this function gave.
    """
    name = os.fspath(source)
    if is_on_hub(source):
        return name
    if re.match(r"\w[\w+.-]+://", name):
        url = urlsplit(name)
        return Path(url.path).name or url.hostname or url.scheme
    path = Path(normpath(Path(name).absolute()))
    for parent in path.parents:
        # An archive's member keeps the archive's name. If the archive is gone by now, only its suffix tells.
        if isfile(parent) or (parent.suffix == ".zip" and not isdir(parent)):  # noqa: PTH112, PTH113
            return path.relative_to(parent.parent).as_posix()
    return path.name or "."


def fetch(
    repo_id: str,
    repo_type: str,
    download: Callable[[bool], Result],
    advice: str,
    token: str | None = None,
    revision: str | None = None,
) -> Result:
    """Return `download(offline)`, which reads only the cache if the Hub is down or refuses. `advice` ends an error.

    One request comes first, because the client would take its cache in silence, or retry for minutes.
    """
    from huggingface_hub import HfApi, errors

    _check_token(token)
    api = HfApi(token=token)
    problem = None
    is_offline_mode = False  # which is how a user asks for the cache
    # No error is chained: a traceback would print what the server sent, which may quote the token.
    try:
        if api.repo_info(repo_id, repo_type=repo_type, revision=revision, timeout=TIMEOUT_SECONDS).gated:
            api.auth_check(repo_id, repo_type=repo_type)
    except errors.RevisionNotFoundError:
        raise InputError(f"{repo_id} has no branch, tag or commit {revision or 'main'!r} on the Hub.") from None
    except errors.GatedRepoError:
        problem = f"{repo_id} is gated, so it needs access from its page on the Hub, and HF_TOKEN or `hf auth login`"
    except errors.RepositoryNotFoundError:
        problem = f"{repo_id} is neither a local path nor a {repo_type} that you can read on the Hugging Face Hub"
    except errors.OfflineModeIsEnabled:
        problem = f"{repo_id} could not be downloaded: HF_HUB_OFFLINE is set"
        is_offline_mode = True
    except Exception as error:  # each major release of the client has another HTTP library, with its own errors
        problem = f"{repo_id} could not be downloaded: {_cause(error, token)}"
    try:
        result = download(problem is not None)
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, InputError) and not problem:
            raise
        problem = problem or f"{repo_id} could not be downloaded: {_cause(error, token)}"
        raise InputError(f"{problem}; {advice}.") from None
    if problem and not is_offline_mode:
        notice(f"{problem}; using the copy in the cache, which may be out of date.")
    return result


def resolve_model(source: Source, revision: str | None = None, token: str | None = None) -> Path:
    """Return the folder of a model that was trained here, by its path or Hub id."""
    path = find_model(source, revision, token)
    if is_imported(path):
        raise refuse_imported(source)
    if path.is_file():
        raise InputError(f"{source} is one file, and this needs a folder; `lightning-swem import` writes one.")
    return path


def find_model(source: Source, revision: str | None = None, token: str | None = None) -> Path:
    """Return a model's folder or its one file, by its path or Hub id. A folder or repository with the file will do."""
    if is_on_hub(source):
        return _download_model(str(source), revision, token)
    path = Path(source)
    if not path.is_dir() and not path.is_file():
        raise InputError(f"There is no model {'file' if path.suffix in _MODEL_SUFFIXES else 'folder'} at {source}.")
    if revision is not None:
        kind = "file" if path.is_file() else "folder"
        raise InputError(f"{source} is a local {kind}, so it has no revision {revision!r}.")
    if path.is_file() or holds_model(path):
        return path
    return path / _single_model_file(_file_names(path), f"{path}{os.sep}")


def _download_model(source: str, revision: str | None, token: str | None) -> Path:
    """Download only the files that scoring needs, of `owner/repo` or `owner/repo:FILE`."""
    from huggingface_hub import HfApi, errors

    repo_id, _, given_name = source.partition(":")
    api = HfApi(token=token)

    def download(offline: bool) -> Path:
        name = given_name
        if not name:
            wanted = [*SERVING_FILES, IMPORTED_FILE]
            folder = Path(
                api.snapshot_download(repo_id, revision=revision, allow_patterns=wanted, local_files_only=offline)
            )
            if holds_model(folder):
                return folder
            names = _file_names(folder) if offline else api.list_repo_files(repo_id, revision=revision)
            name = _single_model_file(names, f"{repo_id}:")
            if not name:
                return folder
        try:
            return Path(api.hf_hub_download(repo_id, name, revision=revision, local_files_only=offline))
        except errors.LocalEntryNotFoundError:
            raise
        except errors.EntryNotFoundError:
            raise InputError(f"{repo_id} has no file {name} on the Hub.") from None

    return fetch(repo_id, "model", download, "give the path of a model folder", token, revision)


def _file_names(folder: Path) -> list[str]:
    return [path.name for path in folder.glob("*") if path.is_file()]


def _single_model_file(names: list[str], prefix: str) -> str:
    """Return the name that seems to be a whole model's, or "". A user would write `prefix` in front of it."""
    candidates = sorted(name for name in names if name.endswith(_MODEL_SUFFIXES))
    if not candidates or any(name.endswith(_OTHER_WEIGHTS) for name in names):
        return ""
    if _USUAL_MODEL_FILE in candidates:
        return _USUAL_MODEL_FILE
    if len(candidates) > 1:
        raise InputError(f"{prefix[:-1]} holds {listing(candidates)}; name one of them, as in {prefix}{candidates[0]}.")
    return candidates[0]


class Commit(NamedTuple):
    url: str
    is_private: bool

    def __str__(self) -> str:
        return f"Pushed to {self.url}\nThe repository is {'private' if self.is_private else 'public'}."


@dataclass(frozen=True)
class Destination:
    """A branch of a repository that a model is pushed to.

    A new repository is private unless `private` is False. One that exists is left as it is, and True refuses it if it
    is public.
    """

    repo_id: str
    private: bool | None = None
    revision: str | None = None
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        from huggingface_hub.utils import validate_repo_id

        try:
            validate_repo_id(self.repo_id)
        except ValueError as error:
            raise InputError(f"{self.repo_id!r} cannot name a repository: {first_line(error)}.") from None

    def check(self) -> None:
        """Create the repository before training, and make sure that we may write to it. An outage only warns."""
        try:
            self._prepare()
        except Exception as error:
            status = _status(error) or 0
            if not (_is_network_error(error) or status in (408, 429) or status >= 500):
                raise InputError(f"The model cannot go to {self.repo_id}: {self._cause(error)}.") from None
            problem = f"{self.repo_id} could not be checked, because {self._cause(error)}"
            warnings.warn(f"{problem}; the push will be tried all the same.", stacklevel=1)

    def upload(self, folder: Path) -> Commit:
        """Push the model's files in one commit, and no other file of the folder."""
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

        read_config(folder, may_be_imported=True)
        weights = IMPORTED_FILE if is_imported(folder) else WEIGHTS_FILE
        names = sorted({*OWN_FILES, *read_code(folder)}.intersection(_file_names(folder)))
        if weights not in names:
            raise InputError(f"The model in {folder} is incomplete: it lacks {weights}.")
        api = HfApi(token=self.token)
        try:
            repo_id, is_private = self._prepare()
            additions = [CommitOperationAdd(name, self._content(folder / name, repo_id)) for name in names]
            outdated = outdated_by(names).intersection(api.list_repo_files(repo_id, revision=self.revision))
            deletions = map(CommitOperationDelete, outdated)
            commit = api.create_commit(
                repo_id, [*additions, *deletions], commit_message="Upload model", revision=self.revision
            )
        except Exception as error:  # not chained, as in `fetch`
            problem = f"The model was not pushed to {self.repo_id}: {self._cause(error)}"
            raise InputError(f"{problem}. It is kept; to try again, run: {self._command(folder)}") from None
        return Commit(commit.commit_url, is_private)

    def _prepare(self) -> tuple[str, bool]:
        """Create the repository and branch. Return its full id, which names the owner, and whether it is private."""
        from huggingface_hub import CommitOperationAdd, HfApi, errors

        _check_token(self.token)
        api = HfApi(token=self.token)
        with suppress(errors.RepositoryNotFoundError):  # this finds a silent Hub, since `create_repo` has no timeout
            api.model_info(self.repo_id, timeout=TIMEOUT_SECONDS)
        repo_id = api.create_repo(self.repo_id, private=self.private is not False, exist_ok=True).repo_id
        is_private = bool(api.model_info(repo_id).private)
        if self.private and not is_private:
            raise InputError("it exists and is public; make it private on the Hub, or choose another name")
        if self.revision not in (None, "main") and not self.revision.startswith("refs/"):
            api.create_branch(repo_id, branch=self.revision, exist_ok=True)
        # `create_repo` is content with a repository that we may only read. This asks to write, and sends no file.
        api.preupload_lfs_files(repo_id, [CommitOperationAdd(CONFIG_FILE, b"")], revision=self.revision)
        return repo_id, is_private

    def _content(self, path: Path, repo_id: str) -> Path | bytes:
        """Return what to upload for a file. A card's examples load "."; on the Hub they must load the repository."""
        if path.name != CARD_FILE:
            return path
        address = f'"{repo_id}", revision="{self.revision}"' if self.revision else f'"{repo_id}"'
        card = path.read_bytes()
        for call in _CARD_EXAMPLES:
            card = card.replace(f'{call}"."'.encode(), f"{call}{address}".encode())
        return card

    def _cause(self, error: Exception) -> str:
        return _PUSH_REFUSALS.get(_status(error)) or _cause(error, self.token)

    def _command(self, folder: Path) -> str:
        """Return the command line that pushes the folder here."""
        path = f".{os.sep}{folder}" if str(folder).startswith("-") else str(folder)
        words = ["lightning-swem", "push", path, self.repo_id]
        if self.private is not None:
            words.append("--private" if self.private else "--public")
        if self.revision:
            words.append(f"--revision={self.revision}")
        return shlex.join(words)


def _check_token(token: str | None) -> None:
    """Refuse a token that cannot go into a header, because the HTTP library's own error would quote it."""
    from huggingface_hub import get_token

    if not re.fullmatch("[!-~]*", str(token or get_token())):
        raise InputError("The Hugging Face token holds a space, a line break or another stray character.")


def _status(error: Exception) -> int | None:
    """Return the HTTP status behind an error, if there is one. The client wraps the failure of a file's transfer."""
    response = getattr(error, "response", getattr(error.__cause__, "response", None))
    return getattr(response, "status_code", None)


def _is_network_error(error: Exception) -> bool:
    return not _status(error) and type(error).__module__.startswith(("httpx", "requests"))


def _cause(error: Exception, token: str | None) -> str:
    """Return a clause that says why a call failed, without the token, which a server may have quoted."""
    from huggingface_hub import get_token

    if status := _status(error):
        message = getattr(error, "server_message", None) or first_line(error)
        cause = f"the Hub answered {status} ({' '.join(message.split()).rstrip('.')})"
    elif _is_network_error(error):
        cause = f"the Hub cannot be reached ({first_line(error)})"
    else:
        cause = first_line(error.__cause__ or error)
    if token := token or get_token():
        cause = cause.replace(str(token), "***")
    return cause[:400]
