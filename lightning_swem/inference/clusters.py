from lightning_swem.inference.explanation import typical_words as typical_words  # SHIM
