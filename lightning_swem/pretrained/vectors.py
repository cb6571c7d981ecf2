"""What `--vectors` may name: a file, an alias, or a model on the Hub or in a folder."""

import os
from pathlib import Path

from lightning_swem.artifact.downloads import fetch, is_repo_id
from lightning_swem.core.errors import InputError
from lightning_swem.pretrained.vector_models import model_vectors
from lightning_swem.text.packing import archive_and_member
from lightning_swem.text.vectors import WordVectors, load_vectors

_GLOVE_REPO = "stanfordnlp/glove"
_GLOVE = {  # alias: archive, and the file in it
    "glove-840b": ("glove.840B.300d.zip", None),
    "glove-42b": ("glove.42B.300d.zip", None),
    "glove-6b": ("glove.6B.zip", "glove.6B.300d.txt"),
    **{f"glove-6b-{width}d": ("glove.6B.zip", f"glove.6B.{width}d.txt") for width in (50, 100, 200)},
    "glove-twitter": ("glove.twitter.27B.zip", "glove.twitter.27B.200d.txt"),
}
_VECTOR_SUFFIXES = (".bin", ".vec")  # `is_repo_id` knows the others


def _is_hub_model(source: str | os.PathLike[str]) -> bool:
    return is_repo_id(source) and not str(source).lower().endswith(_VECTOR_SUFFIXES)


def vectors_name(source: str | os.PathLike[str]) -> str:
    """What a model card calls them: a Hub id, or a name without its local path."""
    return str(source) if _is_hub_model(source) else Path(source).name


def resolve_vectors(source: str | os.PathLike[str] | WordVectors | None) -> WordVectors | None:
    """None for "none"."""
    if source is None or isinstance(source, WordVectors):
        return source
    path, alias = Path(source), str(source).lower()
    if alias == "none":
        return None
    if path.is_file():
        return load_vectors(path)
    if (packed := archive_and_member(path))[1] is not None:
        return load_vectors(*packed)
    if alias in _GLOVE:
        return _glove(*_GLOVE[alias])
    if path.is_dir() or _is_hub_model(source):
        return model_vectors(source)
    others = f"a Hub id has the form owner/name, and the aliases are none, {', '.join(_GLOVE)}"
    raise InputError(f"There is no vector file at {source}; {others}.")


def _glove(name: str, member: str | None) -> WordVectors:
    from huggingface_hub import hf_hub_download

    def download(offline: bool) -> str:
        return hf_hub_download(_GLOVE_REPO, name, local_files_only=offline)

    return load_vectors(Path(fetch(_GLOVE_REPO, "model", download, "pass --vectors with a local file")), member)
