from lightning_swem.config.defaults import options_for  # SHIM # noqa
