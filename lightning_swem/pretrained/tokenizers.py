"""Taking over someone else's Hugging Face tokenizer, given as an object, a path or a Hub id."""

import os
from pathlib import Path
from typing import Any

from lightning_swem.artifact.downloads import fetch, is_repo_id
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.text.tokenizer import Tokenizer


def resolve_tokenizer(source: Any) -> Tokenizer | None:
    if source is None or isinstance(source, Tokenizer):
        return source
    if not isinstance(source, str | os.PathLike):
        return Tokenizer.from_hugging_face(source)
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    def load(offline: bool) -> Any:
        if Path(source).is_file():
            return PreTrainedTokenizerFast(tokenizer_file=str(source))
        return AutoTokenizer.from_pretrained(source, local_files_only=offline, trust_remote_code=False)

    if is_repo_id(source):
        return Tokenizer.from_hugging_face(fetch(str(source), "model", load, "pass --tokenizer with a local folder"))
    if not Path(source).exists():
        raise InputError(f"There is no tokenizer at {source}; a Hub id has the form owner/name.")
    try:
        loaded = load(offline=True)
    except Exception as error:  # `tokenizers` raises the bare class
        raise InputError(f"{source} does not hold a Hugging Face tokenizer: {first_line(error)}.") from error
    return Tokenizer.from_hugging_face(loaded)
