from lightning_swem.tasks.labels import SoftLabel, SoftTargets  # SHIM # noqa
