from lightning_swem.studies.vlae import is_significant as is_significant  # SHIM
