from lightning_swem.artifact.hub import fetch as fetch  # SHIM
from lightning_swem.artifact.hub import find_model as find_model  # SHIM
from lightning_swem.artifact.hub import is_repo_id as is_repo_id  # SHIM
from lightning_swem.artifact.hub import resolve_model as resolve_model  # SHIM
