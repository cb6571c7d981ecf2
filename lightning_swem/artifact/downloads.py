"""Turning a name into local files, from disk or the Hub."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from lightning_swem.artifact.folder import SERVING_FILES
from lightning_swem.base.errors import InputError, first_line

Result = TypeVar("Result")

_PATIENCE_SECONDS = 5
_FILE_SUFFIX = r"\.(csv|tsv|txt|jsonl?|parquet|arrow|xlsx?|ods|gz|bz2|xz|zst|zip)$"


def is_repo_id(name: str | os.PathLike[str]) -> bool:
    """Whether `name` reads as `owner/repo` on the Hub, rather than as a path with a mistake in it."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return False
    is_local = Path(name).exists() or Path(name).parent.is_file()
    return not re.search(_FILE_SUFFIX, name, re.IGNORECASE) and not is_local


def check_token(token: str | None) -> None:
    """Refuse a token that cannot go into a header, because the HTTP client's own error would quote it."""
    from huggingface_hub import get_token

    if isinstance(used := token or get_token(), str) and not re.fullmatch("[!-~]*", used):
        raise InputError("The Hugging Face token holds a space, a line break or another stray character.")


def fetch(
    repo_id: str, repo_type: str, download: Callable[[bool], Result], advice: str, token: str | None = None
) -> Result:
    """Call `download(offline)`, offline if the Hub does not answer, and explain a failure with `advice`.

    One short request comes first, because a download that cannot succeed spends minutes on retries.
    """
    import httpx2
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RepositoryNotFoundError

    check_token(token)
    problem = None
    try:
        HfApi(token=token).repo_info(repo_id, repo_type=repo_type, timeout=_PATIENCE_SECONDS)
    except RepositoryNotFoundError:
        problem = f"{repo_id} is neither a local path nor a {repo_type} that you can read on the Hugging Face Hub"
    except (OSError, httpx2.HTTPError) as error:
        problem = f"The Hugging Face Hub cannot be reached for {repo_id} ({first_line(error)})"
    try:
        return download(problem is not None)
    except (OSError, ValueError, RuntimeError, httpx2.HTTPError) as error:
        problem = problem or f"{repo_id} could not be loaded from the Hugging Face Hub ({first_line(error)})"
        raise InputError(f"{problem}; {advice}.") from error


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

    return Path(fetch(str(source), "model", download, "give the path of a model folder", token))
