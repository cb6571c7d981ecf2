from lightning_swem.fasttext.artifact import open_model as open_model  # SHIM
