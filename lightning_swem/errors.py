"""Where a release had this class."""

from lightning_swem.base.errors import InputError

__all__ = ["InputError"]
