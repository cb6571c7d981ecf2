from lightning_swem.inference.fast_path import FastPath as Shortcut  # SHIM # noqa: F401
