from lightning_swem.core.errors import interruptible as interruptible  # SHIM
from lightning_swem.core.errors import is_lack_of_memory as is_lack_of_memory  # SHIM
