"""What is refused as too large. Each lies well above real use, so passing one usually means a mistake."""

TEXT_CHARACTERS = 1 << 25
CLASSES = 50_000
VECTOR_WIDTH = 16_384
JSON_DOCUMENT_BYTES = 1 << 29  # unlike JSON Lines, it is parsed whole
_UNPACKED_BYTES, _UNPACKED_RATIO = 1 << 28, 250  # prose packs to about a third


def unpacked_bytes(packed_bytes: int) -> int:
    """The most that a file of this size may unpack to."""
    return max(_UNPACKED_BYTES, _UNPACKED_RATIO * packed_bytes)
