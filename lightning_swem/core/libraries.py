from lightning_swem.core.environment import REMEDIES as REMEDIES  # SHIM
from lightning_swem.core.environment import advise_on_missing_libraries as advise_on_missing_libraries  # SHIM
from lightning_swem.core.environment import what_to_install as what_to_install  # SHIM
