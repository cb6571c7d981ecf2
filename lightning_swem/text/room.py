"""`tokenizers` ends the whole process when memory runs out, so for a long text we find that out first."""

import tokenizers

_LONG, _SAMPLE = 1 << 18, 1 << 12  # characters
_FOR_A_BYTE, _FOR_A_TOKEN = 60, 520  # bytes at its peak, a little above those measured with 0.23


def check_room(backend: tokenizers.Tokenizer, text: str) -> None:
    """Raise MemoryError if encoding the text, which has no lone surrogate, is likely not to fit."""
    if len(text) > _LONG:
        sample = text[len(text) // 2 :][:_SAMPLE]
        size = _FOR_A_BYTE * len(sample.encode()) + _FOR_A_TOKEN * len(backend.encode(sample))
        bytes(size * len(text) // _SAMPLE)  # asked of the system, but never touched
