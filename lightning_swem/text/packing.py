from lightning_swem.text.compressed_files import archive_and_member as archive_and_member  # SHIM
from lightning_swem.text.compressed_files import is_compressed as is_packed  # SHIM # noqa
from lightning_swem.text.compressed_files import open_decompressed as open_unpacked  # SHIM # noqa
