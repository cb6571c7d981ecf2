from lightning_swem.artifact.remote_code import register_with_transformers as register_with_transformers  # SHIM
