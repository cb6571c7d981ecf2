from lightning_swem.studies.swem import describe_interpret as describe  # SHIM # noqa
