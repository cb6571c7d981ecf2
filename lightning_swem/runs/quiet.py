from lightning_swem.runs.process import quiet_lightning  # SHIM # noqa
