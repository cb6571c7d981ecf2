from lightning_swem.tasks.calibration import Decisions, per_label  # SHIM # noqa
