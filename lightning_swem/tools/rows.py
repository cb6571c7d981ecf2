from lightning_swem.tools.mistakes import sides_by_row as sides_by_row  # SHIM
