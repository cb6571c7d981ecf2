from lightning_swem.cli.main import lightning_main as main  # SHIM # noqa
