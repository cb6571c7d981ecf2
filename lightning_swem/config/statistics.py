from lightning_swem.config.resolve import Statistics  # SHIM # noqa
