from lightning_swem.studies.lab import format_spread as points  # SHIM # noqa
