from lightning_swem.config.resolve import resolve as make_plan  # SHIM # noqa
