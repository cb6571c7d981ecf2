from lightning_swem.core.environment import is_first_process as is_first_process  # SHIM
from lightning_swem.core.environment import launched_layout as launched_layout  # SHIM
