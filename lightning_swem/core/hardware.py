from lightning_swem.core.environment import processor as processor  # SHIM
