from lightning_swem.artifact.weights import dequantise as unpacked  # SHIM # noqa: F401
from lightning_swem.artifact.weights import table_names as table_names  # SHIM
from lightning_swem.artifact.weights import weight_name as weight_name  # SHIM
