"""A channel turns token ids into logits. A model is a list of channels, their weighted sum, and a calibration."""

from torch import Tensor, nn

from .configuration_swem import SWEMConfig


class Channel(nn.Module):
    """It is made from the config alone, and listed in `modeling_swem.CHANNELS`."""

    margin = 0.0  # by how much its loss asks the true class to lead

    def __init__(self, config: SWEMConfig) -> None:
        super().__init__()

    @staticmethod
    def is_wanted(config: SWEMConfig) -> bool:
        """Whether a new model with this config has the channel."""
        return True

    def initialise(self) -> None:
        """Fill its own tensors with `transformers.initialization`, which leaves loaded ones alone."""

    def logits(self, encoder: nn.Module, ids: Tensor, offsets: Tensor) -> Tensor:
        """(rows, labels) from ragged ids (tokens,) and offsets (texts + 1,). In a pair model, a row is two texts."""
        raise NotImplementedError
