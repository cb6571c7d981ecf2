"""The sizes that are refused as too large. Each lies well above real use, so passing one usually means a mistake."""

TEXT_CHARACTERS = 1 << 25
CLASSES = 250_000
VECTOR_WIDTH = 16_384
JSON_DOCUMENT_BYTES = 1 << 29  # unlike JSON Lines, a document is parsed whole
_DECOMPRESSED_BYTES = 1 << 28  # any file may grow to this
_COMPRESSION_RATIO = 250  # that of prose is about 3


def decompressed_bytes(compressed_bytes: int) -> int:
    """Return the most that a file of this size may decompress to."""
    return max(_DECOMPRESSED_BYTES, _COMPRESSION_RATIO * compressed_bytes)
