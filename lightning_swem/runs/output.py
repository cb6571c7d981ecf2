"""A run's output folder: it is one run's at a time, and holds that one's checkpoints until it holds its model."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning_swem.artifact.saving import keep_elsewhere, write_model
from lightning_swem.core.errors import InputError
from lightning_swem.core.files import held

CHECKPOINTS, _LOCK = ".resume", ".training.lock"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Refuse it if another run has it. If this one leaves nothing, no empty folder stays either."""
    real = folder.resolve()
    made = [path for path in (real, *real.parents) if not path.exists()]
    try:
        with ExitStack() as stack:
            real.mkdir(parents=True, exist_ok=True)
            with suppress(OSError, NotImplementedError):  # not every file system has locks
                if not stack.enter_context(held(real / _LOCK, seconds=0)):
                    raise InputError(f"Another training is writing to {folder}; wait for it, or choose another folder.")
            yield
    finally:
        with suppress(OSError):
            for path in made:
                path.rmdir()


def deliver(folder: Path, files: Mapping[str, Any]) -> None:
    try:
        write_model(folder, files)
    except InputError as error:  # the folder has changed during training
        raise InputError(f"{str(error).rstrip('.')}; {keep_elsewhere(files)}.") from error
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)


def how_to_go_on(folder: Path | None) -> str:
    if folder is not None and any((folder / CHECKPOINTS).glob("*.ckpt")):
        return f"Run the same command again to go on from the checkpoint in {folder / CHECKPOINTS}."
    return "There is no checkpoint to go on from yet, so the same command starts again from the beginning."
