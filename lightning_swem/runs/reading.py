from lightning_swem.runs.inputs import read_source  # SHIM # noqa
