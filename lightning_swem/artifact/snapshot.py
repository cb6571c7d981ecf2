from lightning_swem.artifact.model import snapshot as snapshot  # SHIM
