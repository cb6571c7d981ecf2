from lightning_swem.artifact.model import NOTES_FILE as NOTES_FILE  # SHIM
from lightning_swem.artifact.model import write_archive as write_archive  # SHIM
