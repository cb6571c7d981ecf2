from lightning_swem.core.environment import channel_file as channel_file  # SHIM
