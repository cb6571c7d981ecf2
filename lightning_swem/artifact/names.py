from lightning_swem.artifact.hub import DatasetName as DatasetName  # SHIM
from lightning_swem.artifact.hub import is_repo_id as is_repo_id  # SHIM
from lightning_swem.artifact.hub import source_name as source_name  # SHIM
