"""A fastText model as an `Artifact`, and the folder that `import` writes for it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.folder import (
    CARD_FILE,
    CONFIG_FILE,
    IMPORTED_FILE,
    IMPORTED_TYPE,
    is_imported,
    json_file,
    read_config,
    refuse_imported,
    with_checksum,
)
from lightning_swem.artifact.hub import find_model, source_name
from lightning_swem.artifact.model import Artifact, read_part, snapshot
from lightning_swem.core.errors import InputError
from lightning_swem.core.escaping import code, table
from lightning_swem.fasttext.format import FastTextFile
from lightning_swem.kernels.fasttext_words import LABEL_PREFIX
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL, Task
from lightning_swem.tasks.classification import Classification

_LABELS_ON_CARD = 200
_CARD = """---
library_name: lightning-swem
pipeline_tag: text-classification
tags:
- lightning-swem
- fasttext
---

# A fastText classifier

This model was trained with fastText, and `lightning-swem import` copied it unchanged from {source}.
That file does not say what it was trained on, how well it does, or what its licence is: those of the original hold.

```python
from lightning_swem import Predictor

predictor = Predictor.from_pretrained(".")
print(predictor.top_k(["Your text here."], 2))
```

It splits a text at white space and does not lower-case it, so prepare your texts as those of its training were.
fastText's own `load_model` opens `{file}`. `transformers` cannot load this model.

{arguments}

Labels: {labels}.
"""


class _Unnormalised(Classification):
    """The logits are log-probabilities that do not sum to 1, so a softmax would change them."""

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
    """Holds fastText's file, byte for byte, and derives the `config` from it."""

    @staticmethod
    def _read(folder: Path, needs_tokenizer: bool) -> dict:
        if folder.is_file():
            return {IMPORTED_FILE: snapshot(folder)}
        read_config(folder, may_be_imported=True)
        return {IMPORTED_FILE: read_part(folder, IMPORTED_FILE, snapshot)}

    def _validate(self) -> Artifact:
        if len(set(self.config.labels)) < len(self.config.labels):
            raise self._load_error("two of its labels have the same name")
        return self

    def _load_error(self, cause: object) -> InputError:
        return InputError(f"The fastText model {self.folder} cannot be loaded: {cause}.")

    @cached_property
    def file(self) -> FastTextFile:
        try:
            return FastTextFile(self.files[IMPORTED_FILE])
        except ValueError as error:
            raise self._load_error(error) from error

    @cached_property
    def config(self) -> Config:
        """fastText does not save its label prefix, so labels lose only the default one."""
        names = self.file.names(slice(self.file.word_count, None), "backslashreplace")
        id2label = {index: name.removeprefix(LABEL_PREFIX) for index, name in enumerate(names)}
        loss = self.file.arguments.loss
        return _ImportedConfig(id2label=id2label, problem_type=_TASKS[loss].problem_type, loss=loss)

    def require_own(self, feature: str) -> NoReturn:
        raise refuse_imported(self.repo_id or self.folder, feature)

    def folder_files(self) -> dict[str, bytes]:
        """Return the files of its model folder: fastText's file, a config and a card."""
        config = {"model_type": IMPORTED_TYPE, "format_version": 1, "arguments": self.file.arguments._asdict()}
        return {
            IMPORTED_FILE: self.files[IMPORTED_FILE],
            CONFIG_FILE: json_file(config),
            CARD_FILE: with_checksum(self._card()),
        }

    def _card(self) -> str:
        labels = [code(str(label)) for label in self.config.labels]
        if len(labels) > _LABELS_ON_CARD:
            labels[_LABELS_ON_CARD:] = [f"and {len(labels) - _LABELS_ON_CARD:,} more"]
        return _CARD.format(
            source=code(self.repo_id or source_name(str(self.folder))),
            file=IMPORTED_FILE,
            arguments=table(["Argument", "Value"], self.file.arguments._asdict().items()),
            labels=", ".join(labels),
        )


def open_model(
    source: str | os.PathLike, revision: str | None = None, token: str | None = None, *, needs_tokenizer: bool = True
) -> Artifact:
    """Open a model of ours or of fastText's, which is a folder or a file, by its path or Hub id."""
    path = find_model(source, revision, token)
    artifact_class = ImportedArtifact if is_imported(path) else Artifact
    return artifact_class.read(path, source, needs_tokenizer)
