"""The callback that sends a module to the Hub when its training ends."""

import os
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from lightning_swem.artifact.saving import check_destination
from lightning_swem.artifact.upload import Destination
from lightning_swem.core.errors import InputError
from lightning_swem.modules.module import TextModule
from lightning_swem.training.ranks import from_first_rank


class PushToHub(Callback):
    """Checks before `fit` that it may write to the repository, and afterwards pushes the module's final weights.

    The token comes from `HF_TOKEN` or `hf auth login`. It is no argument, because LightningCLI saves those.

    Args:
        repo_id: The repository, which is created if need be.
        folder: Where to save the model too.
        private: A new repository is private, unless this is False. True refuses one that exists and is public.
        revision: The branch, which is created if need be.

    Attributes:
        url: That of the commit, on the first rank, once it is made.
    """

    def __init__(
        self,
        repo_id: str,
        *,
        folder: str | os.PathLike[str] | None = None,
        private: bool | None = None,
        revision: str | None = None,
    ) -> None:
        self.url: str | None = None
        self._destination = Destination(repo_id, private, revision)
        self._folder = None if folder is None else Path(folder)

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if not isinstance(pl_module, TextModule):
            name = type(pl_module).__name__
            raise InputError(f"PushToHub cannot push a {name}; call push_to_hub on the module of ours that it holds.")
        if stage == "fit" and not getattr(trainer, "fast_dev_run", False):
            from_first_rank(trainer, self._check)

    def _check(self) -> None:
        if self._folder is not None:
            check_destination(self._folder)
        self._destination.check()

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not trainer.is_global_zero or getattr(trainer, "fast_dev_run", False):
            return
        target = self._destination
        if self._folder is None:
            self.url = pl_module.push_to_hub(target.repo_id, private=target.private, revision=target.revision)
        else:
            pl_module.save_pretrained(self._folder)
            self.url = target.upload(self._folder).url
