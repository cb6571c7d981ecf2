from lightning_swem.pretrained.models import resolve_tokenizer as resolve_tokenizer  # SHIM
