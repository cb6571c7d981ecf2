from lightning_swem.data.readers.source import as_text as as_text  # SHIM
