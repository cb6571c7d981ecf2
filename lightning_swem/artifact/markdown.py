from lightning_swem.artifact.folder import with_checksum as with_checksum  # SHIM
from lightning_swem.core.escaping import code as code  # SHIM
from lightning_swem.core.escaping import table as table  # SHIM
