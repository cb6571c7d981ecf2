"""What lets the layers be built under `transformers` 5, under 4, or without importing it."""

import sys
from typing import Any

import torch


class _Init:
    """The functions of `torch.nn.init`. Those of `transformers` 5 leave alone the tensors that it has loaded.

    4 does not initialise a module that it has loaded, so there torch's own will do.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules.get("transformers.initialization", torch.nn.init), name)


init = _Init()
