"""How distinct a codebook's clusters are, against their number (the VLAE paper's figure 3). No model is trained."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lightning_swem.artifact.markdown import table
from lightning_swem.config.defaults import VLAE
from lightning_swem.core.errors import InputError
from lightning_swem.core.options import CHOICES, CLUSTER_GRID, NO_VECTORS
from lightning_swem.studies.lab import Lab, spread
from lightning_swem.studies.presentation import draw_curve
from lightning_swem.training.codebook import commonest_rows, fit_centres, nearest_centres

_MOST_SCORED_WORDS = 10_000  # a silhouette takes the distance of every pair


def measure(lab: Lab) -> dict[str, Any]:
    from sklearn.metrics import silhouette_score

    lab.refuse("clusters", "codebook", "search", because="it fits a codebook of every size")
    settings = lab.model_settings(["vlae"])["vlae"].with_preset()
    distance = settings.cluster_distance or VLAE.cluster_distance
    methods = [settings.clustering] if settings.clustering else CHOICES["clustering"]
    scores: dict[str, dict[int, list[float]]] = {method: {} for method in methods}
    for seeded in lab.seeded(settings):
        corpus = lab.corpus(seeded)
        if (vectors := lab.materials.vectors_for(seeded, corpus)) is None:
            raise InputError(NO_VECTORS)
        places = vectors.rows_for(corpus.own_tokenizer(vectors))
        vocabulary = np.where(places[:, None] >= 0, vectors.table[places], 0)  # as the model's table would be
        counts = corpus.training_ids().counts(len(places))
        words = vocabulary[commonest_rows(vocabulary, counts, settings.codebook_words or VLAE.codebook_words, 2)]
        scored = words[np.random.default_rng(seeded.seed).permutation(len(words))[:_MOST_SCORED_WORDS]]
        for method, curve in scores.items():
            for clusters in (clusters for clusters in CLUSTER_GRID if clusters < len(words)):
                centres = fit_centres(words, clusters, method, distance, seeded.seed % 2**32)
                groups = nearest_centres(scored, centres, distance)
                score = silhouette_score(scored, groups, metric=distance) if np.ptp(groups) else 0
                curve.setdefault(clusters, []).append(float(score))
        lab.announce(f"Seed {seeded.seed}: clustered {len(words):,} words")
    curves = {
        method: [{"clusters": clusters, "silhouette": spread(values)} for clusters, values in curve.items()]
        for method, curve in scores.items()
    }
    return {"words": len(words), "distance": distance, "methods": curves}


def describe(result: dict[str, Any]) -> str:
    sizes = [point["clusters"] for point in next(iter(result["methods"].values()))]
    rows = [
        [name, *(f"{point['silhouette']['mean']:.3f}" for point in curve)] for name, curve in result["methods"].items()
    ]
    return (
        f"The mean silhouette of the {result['words']:,} commonest words, by {result['distance']} distance. It is 1 "
        f"for clusters far apart, and 0 for ones that overlap.\n\n{table(['Clusters', *map(str, sizes)], rows)}"
    )


def draw(result: dict[str, Any], figure: Figure) -> None:
    axes = figure.subplots()
    for method, curve in result["methods"].items():
        draw_curve(axes, [point["clusters"] for point in curve], [point["silhouette"] for point in curve], method, 1)
    axes.set(xlabel="Clusters", ylabel="Mean silhouette")
    axes.legend()
