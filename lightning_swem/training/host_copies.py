"""What a channel's kernels need of its fixed buffers, worked out once and kept on the host."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from torch import nn

Made = TypeVar("Made")
_MADE: WeakKeyDictionary[nn.Module, tuple[object, Any]] = WeakKeyDictionary()  # each after the buffers' addresses


def host_copy(channel: Any, names: Sequence[str], make: Callable[[dict[str, np.ndarray]], Made]) -> Made:
    """What `make` gives for the buffers of these `names`."""
    buffers = {name: getattr(channel, name) for name in names}
    stamp = [(buffer.data_ptr(), len(buffer)) for buffer in buffers.values()]
    if channel not in _MADE:
        channel.register_load_state_dict_post_hook(forget)
    if channel not in _MADE or _MADE[channel][0] != stamp:
        _MADE[channel] = stamp, make({name: buffer.cpu().numpy() for name, buffer in buffers.items()})
    return _MADE[channel][1]


def forget(channel: nn.Module, missing: object = None) -> None:
    """After its buffers have changed, as when a checkpoint is loaded."""
    if channel in _MADE:
        _MADE[channel] = None, None
