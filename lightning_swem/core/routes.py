"""A route to a model's logits (compiled, ONNX, training) has a folder with a file for each channel, named after it."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


@cache
def channel_file(package: str, channel: str) -> ModuleType | None:
    """None if the route lacks that channel. The name comes from a config, so it may be anything."""
    is_there = channel.isidentifier() and not channel.startswith("_") and find_spec(f"{package}.{channel}")
    return import_module(f"{package}.{channel}") if is_there else None
