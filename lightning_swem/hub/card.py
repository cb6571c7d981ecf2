"""The model card, from a model's config and the run that trained it."""

import re
from dataclasses import dataclass
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

_MOST_LABELS = 30
_USAGE = """\
```python
from lightning_swem import Predictor

Predictor.from_pretrained("MODEL").predict(["Your text here."])
```

`MODEL` is this folder's path or Hub id. `transformers` loads it too, without the package:

```python
from transformers import pipeline

pipeline("text-classification", "MODEL", trust_remote_code=True)("Your text here.")
```"""


@dataclass(frozen=True)
class RunReport:
    """What a finished run knows of itself."""

    data: str
    rows: dict[str, int]  # by split
    vectors: str | None
    vector_coverage: dict[str, float] | None  # the share of training "tokens" and distinct "words"
    seed: int
    epochs: int
    best_epoch: int  # from 1
    metrics: dict[str, Any]  # the content of metrics.json


def model_card(config: dict[str, Any], parameters: int, report: RunReport | None) -> str:
    name = f"SWEM-{config['pooling']}"
    channel = f", and a linear channel over n-grams of up to {config['ngram_order']} tokens" * bool(
        config["ngram_order"]
    )
    labels = [_code(label) for label in config["id2label"].values()]
    sections = [
        f"# {name} text classifier",
        f"Pooled word vectors ({config['vocab_size']:,} tokens, {config['embedding_dim']} dimensions){channel}: "
        f"{parameters:,} parameters in all. Trained with lightning-swem.",
        f"Labels: {', '.join(labels[:_MOST_LABELS])}{', ...' * (len(labels) > _MOST_LABELS)}",
        "## Use",
        _USAGE,
        *(_results(report) if report else []),
        "## Limits",
        "The model sees no word order beyond a few neighbouring tokens, so it misses irony and distant negation. "
        "It knows only the language and subject of its training data, and its scores are not calibrated.",
    ]
    metadata = ModelCardData(
        model_name=name,
        library_name="transformers",
        pipeline_tag="text-classification",
        tags=["lightning-swem", "swem"],
        eval_results=_eval_results(report) if report and "test" in report.metrics else None,
    )
    return f"---\n{metadata.to_yaml()}\n---\n\n" + "\n\n".join(sections) + "\n"


def _results(report: RunReport) -> list[str]:
    vectors = "no pretrained vectors"
    if report.vectors and report.vector_coverage:
        vectors = (
            f"the word vectors {_code(report.vectors)} (covering {report.vector_coverage['tokens']:.1%} of tokens)"
        )
    table = ["| Split | Rows | Accuracy | Macro-F1 |", "| --- | --- | --- | --- |"]
    for split in ("validation", "test"):
        if scores := report.metrics.get(split):
            table += [f"| {split} | {report.rows[split]:,} | {scores['accuracy']:.2%} | {scores['macro_f1']:.2%} |"]
    return [
        "## Training",
        f"{report.rows['train']:,} rows of {_code(report.data)}, {vectors}, seed {report.seed}. "
        f"The weights are those after epoch {report.best_epoch} of {report.epochs}.",
        *(["\n".join(table)] if len(table) > 2 else []),
    ]


def _eval_results(report: RunReport) -> list[EvalResult]:
    dataset: dict[str, Any] = {"dataset_type": report.data, "dataset_name": report.data, "dataset_split": "test"}
    return [
        EvalResult(task_type="text-classification", metric_type=name, metric_value=round(value, 4), **dataset)
        for name, value in report.metrics["test"].items()
    ]


def _code(text: str) -> str:
    """`text` as a Markdown code span, inside which nothing is markup."""
    text = " ".join(text.split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
