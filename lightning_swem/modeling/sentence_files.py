"""Holds the files that make sentence-transformers take `pooler_output`, not its own mean of `last_hidden_state`."""

import json

_CONTENTS = {
    "modules.json": [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.base.modules.Transformer"}],
    "sentence_bert_config.json": {
        "transformer_task": "feature-extraction",
        "modality_config": {"text": {"method": "forward", "method_output_name": "pooler_output"}},
        "module_output_name": "sentence_embedding",
    },
}
SENTENCE_FILES = {name: json.dumps(content, indent=2).encode() + b"\n" for name, content in _CONTENTS.items()}
