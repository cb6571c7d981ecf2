"""A fastText model as an `Artifact`."""

import os
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from lightning_swem.artifact.config import Config, labels_to_config
from lightning_swem.artifact.downloads import find_model
from lightning_swem.artifact.fasttext_file import FastTextFile
from lightning_swem.artifact.folder import IMPORTED_FILE, is_imported, read_config, refuse_imported
from lightning_swem.artifact.model import Artifact, read_part
from lightning_swem.artifact.snapshot import snapshot
from lightning_swem.core.errors import InputError
from lightning_swem.kernels.fasttext_words import LABEL_PREFIX
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL, Task
from lightning_swem.tasks.classification import Classification


class _Unnormalised(Classification):
    """The logits are logarithms of probabilities that do not sum to 1, so a softmax would change them."""

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(logits, 0))


_TASKS = {"softmax": CLASSIFICATION, "hs": _Unnormalised(), "ns": _Unnormalised(), "ova": MULTI_LABEL}


@dataclass(kw_only=True)
class _ImportedConfig(Config):
    loss: str = "softmax"

    @property
    def task(self) -> Task:
        return _TASKS[self.loss]


class ImportedArtifact(Artifact):
    """Its one file is fastText's, byte for byte, and the `config` follows from that."""

    _weights = "matrix of weights"

    @staticmethod
    def _read(folder: Path, needs_tokenizer: bool) -> dict[str, Any]:
        if folder.is_file():
            return {IMPORTED_FILE: snapshot(folder)}
        read_config(folder, may_be_imported=True)
        return {IMPORTED_FILE: read_part(folder, IMPORTED_FILE, snapshot)}

    def _of_one_model(self) -> Artifact:
        if len(set(self.config.labels)) < len(self.config.labels):
            raise self._unloadable("two of its labels have the same name")
        return self

    def _unloadable(self, cause: object) -> InputError:
        return InputError(f"The fastText model {self.folder} cannot be loaded: {cause}.")

    @cached_property
    def file(self) -> FastTextFile:
        try:
            return FastTextFile.read(self.files[IMPORTED_FILE])
        except ValueError as error:
            raise self._unloadable(error) from error

    @cached_property
    def config(self) -> Config:
        """fastText does not save its prefix, so labels lose only the usual one."""
        file, prefix = self.file, LABEL_PREFIX.decode()
        labels = labels_to_config([name.removeprefix(prefix) for name in file.names(slice(file.words, None))])
        loss = file.arguments.loss
        return _ImportedConfig(id2label=labels["id2label"], problem_type=_TASKS[loss].problem_type, loss=loss)

    @cached_property
    def checksum(self) -> tuple[int, ...]:
        return (zlib.crc32(self.files[IMPORTED_FILE]),)

    def require_own(self, route: str) -> NoReturn:
        raise refuse_imported(self.repo_id or self.folder, route)

    @property
    def tokenizer(self) -> NoReturn:
        self.require_own("this")

    def arrays(self) -> NoReturn:
        self.require_own("this")


def open_model(
    source: str | os.PathLike[str],
    revision: str | None = None,
    token: str | None = None,
    *,
    needs_tokenizer: bool = True,
) -> Artifact:
    """Ours or fastText's, as a folder or a file, by its path or Hub id."""
    path = find_model(source, revision, token)
    return (ImportedArtifact if is_imported(path) else Artifact).at(path, source, needs_tokenizer)
