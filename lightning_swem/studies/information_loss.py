"""How far words lie from the average that stands for them, against length and macro-F1 (the VLAE paper's figure 1)."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lightning_swem.artifact.markdown import table
from lightning_swem.core.errors import InputError
from lightning_swem.studies.lab import Lab, outcomes, spread, summarise
from lightning_swem.studies.presentation import score_title
from lightning_swem.studies.significance import Outcomes, describe_test, macro_f1, paired_bootstrap
from lightning_swem.text.ragged import Ragged

_MOST_BINS, _FEWEST_ROWS_IN_A_BIN = 10, 20


def divergences(table: np.ndarray, word_clusters: np.ndarray, texts: Ragged) -> np.ndarray:
    """(texts,): one less the cosine of a word with the mean of the text's words in its cluster, averaged over words.

    With one cluster, that is the paper's equation 1. A text whose words all lack vectors gives NaN.
    """
    values = np.full(len(texts), np.nan)
    for text, (start, stop) in enumerate(pairwise(texts.offsets.tolist())):
        ids = texts.ids[start:stop]
        if not len(ids := ids[word_clusters[ids] >= 0]):
            continue
        vectors, (_, owners) = table[ids], np.unique(word_clusters[ids], return_inverse=True)
        sums = ((np.arange(owners.max() + 1)[:, None] == owners) @ vectors)[owners]  # a cosine ignores their scale
        norms = np.linalg.norm(vectors, axis=1) * np.linalg.norm(sums, axis=1)
        values[text] = np.mean(1 - (vectors * sums).sum(1) / np.maximum(norms, 1e-12))
    return values


def measure(lab: Lab) -> dict[str, Any]:
    lab.options.setdefault("metric", "macro_f1")
    models = lab.model_settings(["avg-small", "vlae"])
    if lab.materials.splits["train"].pairs is not None:
        raise InputError("This study measures single texts, and the data has pairs.")
    records: dict[str, list[dict[str, Any]]] = {name: [] for name in models}
    tested: dict[str, list[Outcomes]] = {name: [] for name in models}
    measured: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {name: [] for name in models}
    for name, settings in models.items():
        for seeded in lab.seeded(settings):
            fitted, record = lab.train(name, seeded)
            encoder, texts = fitted.module.model.swem.cpu(), fitted.data.corpus.word_ids("test")
            values = divergences(encoder.embed_tokens.weight.float().numpy(), encoder.word_clusters.numpy(), texts)
            records[name].append(record)
            tested[name].append(outcomes(fitted))
            measured[name].append((values, np.diff(texts.offsets)))
    encoders = {name: _binned(measured[name], tested) | summarise(records[name]) for name in models}
    return {"encoders": encoders, "bootstrap": paired_bootstrap(tested)}


def _binned(seeds: list[tuple[np.ndarray, np.ndarray]], tested: Mapping[str, list[Outcomes]]) -> dict[str, Any]:
    """Bins of equal size along one model's divergences, each with every model's score. All are means over the seeds."""
    orders = [np.argsort(values)[: np.count_nonzero(~np.isnan(values))] for values, _ in seeds]  # NaN sorts last
    if not (rows := min(map(len, orders))):
        raise InputError("No test text has a word with a vector, so there is no divergence to measure.")
    count = min(_MOST_BINS, max(1, rows // _FEWEST_ROWS_IN_A_BIN))

    def means(parts: tuple[np.ndarray, ...]) -> dict[str, Any]:
        figures = [(values[at].mean(), lengths[at].mean()) for (values, lengths), at in zip(seeds, parts, strict=True)]
        divergence, length = np.mean(figures, axis=0).tolist()
        scores = {name: spread(list(map(_macro_f1_at, runs, parts))) for name, runs in tested.items()}
        return {"rows": len(parts[0]), "divergence": divergence, "length": length, "macro_f1": scores}

    bins = zip(*(np.array_split(order, count) for order in orders), strict=True)
    correlation = float(np.mean(list(map(_rank_correlation, seeds, orders))))
    divergence = means(tuple(orders))["divergence"]
    return {"divergence": divergence, "length_correlation": correlation, "bins": list(map(means, bins))}


def _macro_f1_at(run: Outcomes, rows: np.ndarray) -> float:
    return macro_f1(run[0][rows], run[1][rows])


def _rank_correlation(measured: tuple[np.ndarray, np.ndarray], rows: np.ndarray) -> float:
    from scipy.stats import spearmanr

    one, other = (values[rows] for values in measured)
    return float(spearmanr(one, other).statistic) if np.ptp(one) and np.ptp(other) else 0.0


def describe(result: dict[str, Any]) -> str:
    sections, names = [], list(result["encoders"])
    for name, encoder in result["encoders"].items():
        rows = []
        for part in encoder["bins"]:
            scores = [f"{100 * part['macro_f1'][model]['mean']:.1f}" for model in names]
            rows.append([f"{part['divergence']:.3f}", f"{part['length']:.0f}", *scores])
        sections += [
            f"Under {name}, the mean divergence is {encoder['divergence']:.3f}. Its rank correlation with length is "
            f"{encoder['length_correlation']:.2f}. The test texts, in bins of about {encoder['bins'][-1]['rows']:,}:",
            table(["Divergence", "Tokens", *(f"Macro-F1 of {model} (%)" for model in names)], rows),
        ]
    return "\n\n".join([*sections, describe_test(result["bootstrap"])])


def draw(result: dict[str, Any], figure: Figure) -> None:
    figure.set_figheight(5)
    panels = figure.subplots(2, len(result["encoders"]), sharex="col", sharey="row")
    for (name, encoder), (lengths, scores) in zip(result["encoders"].items(), panels.T, strict=True):
        places = [part["divergence"] for part in encoder["bins"]]
        lengths.plot(places, [part["length"] for part in encoder["bins"]], "k.-")
        for model in result["encoders"]:
            scores.plot(places, [100 * part["macro_f1"][model]["mean"] for part in encoder["bins"]], ".-", label=model)
        scores.set_xlabel(f"Divergence under {name}")
    for axes in panels.flat:
        axes.grid(alpha=0.3)
    panels[0, 0].set_ylabel("Tokens in a text")
    panels[1, 0].set_ylabel(score_title("macro_f1"))
    panels[1, 0].legend()
