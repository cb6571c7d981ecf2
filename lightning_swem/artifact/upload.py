from lightning_swem.artifact.hub import Commit as Commit  # SHIM
from lightning_swem.artifact.hub import Destination as Destination  # SHIM
