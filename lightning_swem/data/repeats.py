from lightning_swem.data.sampling import Tokenizing as Tokenizing  # SHIM
from lightning_swem.data.sampling import first_occurrences as first_equals  # SHIM # noqa
