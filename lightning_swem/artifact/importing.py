"""The folder that `import` writes of a fastText model: its file as it was, a config and a card."""

import json
from typing import Any

from lightning_swem.artifact.folder import CARD_FILE, CONFIG_FILE, IMPORTED_FILE, IMPORTED_TYPE
from lightning_swem.artifact.imported import ImportedArtifact
from lightning_swem.artifact.markdown import code, table, with_checksum
from lightning_swem.artifact.names import source_name

_MOST_LABELS = 200
_LOSSES = {"softmax": "Softmax", "hs": "Hierarchical softmax", "ns": "Negative sampling", "ova": "One-vs-all"}
_CARD = """---
library_name: lightning-swem
pipeline_tag: text-classification
tags:
- lightning-swem
- fasttext
---

# A fastText classifier

This model was trained with fastText, and `lightning-swem import` copied it unchanged from {source}.
That file does not say what it was trained on, how well it does, or what its licence is: those of the original hold.

```python
from lightning_swem import Predictor

predictor = Predictor.from_pretrained(".")
print(predictor.top_k(["Your text here."], 2))
```

It splits a text at white space and lowers nothing, so prepare your texts as those of its training were.
fastText's own `load_model` opens `{file}`. `transformers` cannot load this model.

{facts}

Labels: {labels}.
"""


def imported_files(saved: ImportedArtifact) -> dict[str, Any]:
    config = {"model_type": IMPORTED_TYPE, "format_version": 1, "arguments": saved.file.arguments._asdict()}
    return {
        IMPORTED_FILE: saved.files[IMPORTED_FILE],
        CONFIG_FILE: json.dumps(config, indent=2).encode() + b"\n",
        CARD_FILE: with_checksum(_card(saved)),
    }


def _card(saved: ImportedArtifact) -> str:
    file, given, labels = saved.file, saved.file.arguments, saved.config.labels
    facts = {
        "Loss": _LOSSES[given.loss],
        "Words": f"{file.words:,}",
        "Numbers in a vector": given.dim,
        "Word n-grams": f"Up to {given.wordNgrams} words" if given.wordNgrams > 1 else "None",
        "Character n-grams": f"{max(given.minn, 1)} to {given.maxn} letters"
        if given.maxn >= max(given.minn, 1)
        else "None",
        "Quantised": "Yes" if file.is_quantised else "No",
        "Pruned": "No" if file.kept is None else "Yes",
    }
    more = f", and {len(labels) - _MOST_LABELS:,} more" * (len(labels) > _MOST_LABELS)
    return _CARD.format(
        source=code(saved.repo_id or source_name(str(saved.folder))),
        file=IMPORTED_FILE,
        facts=table(["Setting", "Value"], facts.items()),
        labels=", ".join(code(str(label)) for label in labels[:_MOST_LABELS]) + more,
    )
