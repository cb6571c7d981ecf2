"""The model card, from a model's config and the run that trained it."""

from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from lightning_swem.hub.folder import is_embedder
from lightning_swem.hub.markdown import code, table
from lightning_swem.hub.report import METRIC_TITLES, RunReport, format_metric

_MOST_LABELS = 30
_USAGE = """\
```python
from lightning_swem import Predictor

Predictor.from_pretrained("MODEL").predict({ours})
```

`MODEL` is this folder's path or Hub id. `transformers` loads it too, without the package:

```python
from transformers import pipeline

pipeline("text-classification", "MODEL", trust_remote_code=True)({theirs})
```"""
_TEXT_USAGE = _USAGE.format(ours='["Your text here."]', theirs='"Your text here."')
_PAIR_USAGE = _USAGE.format(
    ours='["One text."], pairs=["The other."]', theirs='[{"text": "One text.", "text_pair": "The other."}]'
)
_EMBEDDER_USAGE = """\
```python
from lightning_swem import Predictor

Predictor.from_pretrained("MODEL").encode(["Your text here."])
```

`MODEL` is this folder's path or Hub id. `transformers` loads it too, without the package:

```python
from transformers import AutoModel, AutoTokenizer

inputs = AutoTokenizer.from_pretrained("MODEL", trust_remote_code=True)("Your text here.", return_tensors="pt")
AutoModel.from_pretrained("MODEL", trust_remote_code=True)(**inputs).pooler_output
```"""
_ENCODERS = {
    "swem": "Pooled word vectors",
    "vlae": "Word vectors, averaged within {clusters} clusters",
    "cnn": "A CNN over word vectors",
    "lstm": "An LSTM over word vectors",
}
_NO_ORDER = "The model sees no word order beyond a few neighbouring tokens, so it misses irony and distant negation. "


def model_card(config: dict[str, Any], parameters: int, report: RunReport | None) -> str:
    encoder, order, features = config["encoder"], config["ngram_order"], config["pair_features"]
    name = f"SWEM-{config['pooling']}" if encoder == "swem" else encoder.upper()
    channel = f", and a linear channel over n-grams of up to {order} tokens" if order else ""
    pairs = f"Both texts of a pair share the encoder, and the head sees: {', '.join(features)}. " if features else ""
    labels = [code(label) for label in config["id2label"].values()]
    task = f"Labels: {', '.join(labels[:_MOST_LABELS])}{', ...' * (len(labels) > _MOST_LABELS)}"
    kind, usage = ("pair classifier", _PAIR_USAGE) if features else ("text classifier", _TEXT_USAGE)
    if embedder := is_embedder(config):
        kind, usage = "document embedder", _EMBEDDER_USAGE
        task = "It was trained without labels, and gives each text a vector."
    words = _ENCODERS[encoder].format_map(config)
    sections = [
        f"# {name} {kind}",
        f"{words} ({config['vocab_size']:,} tokens, {config['embedding_dim']} dimensions)"
        f"{channel}: {parameters:,} parameters in all. {pairs}Trained with lightning-swem.",
        task,
        "## Use",
        usage,
        *(_results(report) if report else []),
        "## Limits",
        ("" if encoder == "lstm" else _NO_ORDER)
        + "It knows only the language and subject of its training data"
        + ("." if embedder else ", and its scores are not calibrated."),
    ]
    metadata = ModelCardData(
        model_name=name,
        library_name="transformers",
        pipeline_tag="feature-extraction" if embedder else "text-classification",
        tags=["lightning-swem", encoder],
        eval_results=_eval_results(report) if report and "test" in report.scores and not embedder else None,
    )
    return f"---\n{metadata.to_yaml()}\n---\n\n" + "\n\n".join(sections) + "\n"


def _results(report: RunReport) -> list[str]:
    vectors = "no pretrained vectors"
    if report.vectors and report.vector_coverage:
        vectors = f"the word vectors {code(report.vectors)} (covering {report.vector_coverage['tokens']:.1%} of tokens)"
    sections = [
        "## Training",
        f"{report.rows['train']:,} rows of {code(report.data)}, {vectors}, seed {report.seed}. "
        f"The weights are those after epoch {report.best_epoch} of {report.epochs}."
        + " The test figures are from other models, one for each fold, trained in the same way."
        * bool(report.folds),
    ]
    if report.scores:
        names = list(next(iter(report.scores.values())))
        titles = [title[0].upper() + title[1:] for title in map(METRIC_TITLES.__getitem__, names)]
        rows = [
            [report.title(split), f"{report.rows[split]:,}", *(format_metric(name, scores[name]) for name in names)]
            for split, scores in report.scores.items()
        ]
        sections.append(table(["Split", "Rows", *titles], rows))
    return sections


def _eval_results(report: RunReport) -> list[EvalResult]:
    split = "cross-validation" if report.folds else "test"
    dataset: dict[str, Any] = {"dataset_type": report.data, "dataset_name": report.data, "dataset_split": split}
    return [
        EvalResult(task_type="text-classification", metric_type=name, metric_value=round(value, 4), **dataset)
        for name, value in report.scores["test"].items()
    ]
