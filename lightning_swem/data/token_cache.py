from lightning_swem.data.corpus import encode_cached as encoded  # SHIM # noqa
