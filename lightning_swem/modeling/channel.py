"""A channel turns token ids into logits. A model is a list of channels, their weighted sum, and a calibration."""

from torch import Tensor, nn

from .model_config import ModelConfig
from .words import trust


class Channel(nn.Module):
    """It is made from the config alone, and listed in `networks.CHANNELS`."""

    margin = 0.0  # by how much its loss asks the true class to lead
    is_hinged = False  # its loss instead asks each label's logit to lie that far on the right side of zero
    reads_letters = False  # it gets the ids of words that are spelled out, rather than one unknown id for each

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()

    @staticmethod
    def is_wanted(config: ModelConfig) -> bool:
        """Whether a new model with this config has the channel."""
        return True

    def initialise(self) -> None:
        """Fill its own tensors with `compatibility.init`, which leaves loaded ones alone."""

    def logits(self, encoder: nn.Module, ids: Tensor, offsets: Tensor) -> Tensor:
        """(rows, labels) from ragged ids (tokens,) and offsets (texts + 1,). In a pair model, a row is two texts."""
        raise NotImplementedError

    def trust(self, config: ModelConfig, ids: Tensor, offsets: Tensor) -> Tensor:
        """(rows, 1), from 0 to 1: how much its logits count in a model that `doubts`."""
        return trust(config, ids != (config.unknown_id or 0), offsets)
