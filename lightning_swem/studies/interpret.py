"""What SWEM-max puts into word vectors that start from U[0, 0.001] (the paper's table 3, and figures 1 and 3)."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lightning_swem.artifact.markdown import code, table
from lightning_swem.data.corpus import Corpus
from lightning_swem.studies.lab import Lab, summarise
from lightning_swem.studies.presentation import points, score_title

_WIDTH = 300  # unless there are pretrained vectors to match
_WORDS_A_DIMENSION, _WORDS_OVERALL, _DIMENSIONS_SHOWN = 10, 20, 12
# Values are measured in their table's root mean square, or a table would pass for sparse by being small.
_EDGES, _NEAR_ZERO = np.linspace(-5.05, 5.05, 102), 0.1


def measure(lab: Lab) -> dict[str, Any]:
    fixed = {"encoder": "swem", "pooling": "max", "ngram_order": 0, "embedding_mode": "finetune"}
    changed = [name for name, value in fixed.items() if lab.options.get(name, value) != value]
    lab.refuse(*changed, "search", because="it looks into one SWEM-max that is trained from scratch")
    lab.seeds, settings, vectors = 1, lab.settings(**fixed), lab.materials.vectors
    width = settings.embedding_dim or (vectors.width if vectors else _WIDTH)

    from lightning.pytorch.callbacks import LambdaCallback

    start = LambdaCallback(on_fit_start=lambda _, module: module.model.swem.embed_tokens.weight.data.uniform_(0, 0.001))
    fitted, record = lab.train("swem-max", replace(settings, vectors="none", embedding_dim=width), callbacks=[start])

    corpus = fitted.data.corpus
    seen = np.setdiff1d(corpus.word_ids("train").ids, corpus.tokenizer().unknown_id)
    words = [corpus.tokenizer().words[index] for index in seen.tolist()]
    learned = fitted.module.model.swem.embed_tokens.weight.detach().float().cpu().numpy()[seen]  # (words, width)
    values = {"learned": _distribution(learned)}
    if vectors and ((rows := vectors.find(words)) >= 0).any():
        values["pretrained"] = _distribution(vectors.table[rows[rows >= 0]])

    by_class, dimensions = _counts_by_class(corpus)[seen], []  # (words, classes)
    for dimension, top in enumerate(np.argsort(-learned, axis=0, kind="stable")[:_WORDS_A_DIMENSION].T):
        shares = (by_class[top] / by_class[top].sum(1, keepdims=True)).mean(0)
        leaning = {"class": corpus.classes()[shares.argmax()], "share": round(float(shares.max()), 4)}
        dimensions.append({"dimension": dimension, "words": [words[index] for index in top], **leaning})
    overall = [words[index] for index in np.argsort(-learned.sum(1), kind="stable")[:_WORDS_OVERALL]]
    return {**summarise([record]), "values": values, "top_words": overall, "dimensions": dimensions}


def _distribution(values: np.ndarray) -> dict[str, Any]:
    scale = float(np.sqrt(np.mean(np.square(values)))) or 1.0
    return {
        "words": len(values),
        "root_mean_square": scale,
        "near_zero": float(np.mean(np.abs(values) < _NEAR_ZERO * scale)),
        "bin_edges": np.round(_EDGES, 2).tolist(),
        "counts": np.histogram(values / scale, _EDGES)[0].tolist(),
        "beyond_bins": int(np.sum(np.abs(values / scale) > _EDGES[-1])),
    }


def _counts_by_class(corpus: Corpus) -> np.ndarray:
    """(vocabulary, classes): how often each token occurs in the training rows of each class."""
    texts, targets = corpus.word_ids("train"), np.asarray(corpus.targets("train").values)
    counts = np.zeros((corpus.tokenizer().vocab_size, len(corpus.classes())), np.int32)
    np.add.at(counts, (texts.ids, targets.repeat(len(texts) // len(targets)).repeat(np.diff(texts.offsets))), 1)
    return counts


def describe(result: dict[str, Any]) -> str:
    values = [
        [name, f"{kind['words']:,}", f"{kind['root_mean_square']:.3f}", f"{kind['near_zero']:.1%}"]
        for name, kind in result["values"].items()
    ]
    clearest: dict[str, dict[str, Any]] = {}
    for dimension in sorted(result["dimensions"], key=lambda dimension: -dimension["share"]):
        clearest.setdefault(str(dimension["class"]), dimension)
    rows = [
        [dimension["dimension"], code(label), f"{dimension['share']:.0%}", " ".join(map(code, dimension["words"]))]
        for label, dimension in list(clearest.items())[:_DIMENSIONS_SHOWN]
    ]
    mean_share = np.mean([dimension["share"] for dimension in result["dimensions"]])
    return "\n\n".join(
        [
            f"{score_title(result['metric'])}: {points(result['test'][result['metric']])}.",
            table(["Vectors", "Words", "Root mean square", "Values within a tenth of that from zero"], values),
            *([] if "pretrained" in result["values"] else ["Pass `--vectors` to compare with pretrained ones."]),
            f"A dimension's top words fall in one class {mean_share:.0%} of the time, on average over "
            f"{len(result['dimensions'])} dimensions. The clearest dimension of each class:",
            table(["Dimension", "Class", "Share", "Top words"], rows),
            f"The words with the largest sums: {' '.join(map(code, result['top_words']))}",
        ]
    )


def draw(result: dict[str, Any], figure: Figure) -> None:
    axes = figure.subplots()
    for name, kind in result["values"].items():
        shares = 100 * np.array(kind["counts"]) / (sum(kind["counts"]) + kind["beyond_bins"])
        axes.stairs(shares, kind["bin_edges"], fill=True, alpha=0.6, label=name)
    axes.set(xlabel="Value, over its table's root mean square", ylabel="Share of values (%)")
    axes.legend()
