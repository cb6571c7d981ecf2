"""Where a release had this class. LightningCLI's configs and checkpoints name it by its path."""

from lightning_swem.training.data_module import TextDataModule

__all__ = ["TextDataModule"]
