from lightning_swem.artifact.model import add_fingerprint as add_fingerprint  # SHIM
