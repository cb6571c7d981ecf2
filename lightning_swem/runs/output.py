"""A run's output folder. It belongs to one run at a time, and stages that run's checkpoints until it gets the model."""

import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from lightning_swem.artifact.saving import check_destination, keep_elsewhere, write_model
from lightning_swem.core.errors import InputError
from lightning_swem.core.files import staged_folder

CHECKPOINTS = ".resume"


def claim_output(folder: Path) -> AbstractContextManager[Path]:
    """Refuse a folder that another run is writing to. Checkpoints outlive a run that fails."""
    return staged_folder(folder, CHECKPOINTS, "training", 0, keep=lambda: any(folder.glob(f"{CHECKPOINTS}/*")))


def deliver(folder: Path, files: Mapping[str, bytes]) -> None:
    """Save the trained model, and delete its checkpoints."""
    try:
        check_destination(folder, files)
    except InputError as error:  # the folder has changed during training
        raise InputError(f"{str(error).rstrip('.')}; {keep_elsewhere(files)}.") from error
    write_model(folder, files)
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)


def how_to_resume(folder: Path | None) -> str:
    if folder and any(folder.glob(f"{CHECKPOINTS}/*.ckpt")):
        return f"Run the same command again to resume from the checkpoint in {folder / CHECKPOINTS}."
    return "There is no checkpoint to resume from yet, so the same command starts again from the beginning."
