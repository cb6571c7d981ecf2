from lightning_swem.training.internals import sigterm_checked_only_if as sigterm_checked_only_if  # SHIM
from lightning_swem.training.internals import times_changed as times_changed  # SHIM
