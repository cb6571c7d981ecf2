"""The VLAE paper's studies: convergence, information-loss and clusters, with the significance test that two use."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from time import perf_counter

import numpy as np
from matplotlib.figure import Figure

from lightning_swem.config.defaults import VLAE
from lightning_swem.core.errors import InputError
from lightning_swem.core.escaping import table
from lightning_swem.core.options import CHOICES, CLUSTER_GRID, NO_VECTORS
from lightning_swem.runs.settings import Settings
from lightning_swem.studies.lab import (
    Json,
    Lab,
    Outcomes,
    Run,
    draw_curve,
    format_spread,
    score_title,
    spread,
    summarise,
)
from lightning_swem.text.ragged import Ragged
from lightning_swem.training.codebook import fit_centres, most_frequent_rows, nearest_centres

_RESAMPLES = 10_000
_SIGNIFICANCE_LEVEL = 0.05
_CONVERGENCE_TOLERANCE = 0.005  # of macro-F1; on a level curve, the best epoch itself is a matter of chance
_MAX_BINS = 10
_MIN_ROWS_PER_BIN = 20
_MAX_SILHOUETTE_WORDS = 10_000  # a silhouette takes the distance of every pair


def macro_f1(outcomes: Outcomes, rows: np.ndarray) -> float:
    """Score these test rows, averaging over the classes that are true or predicted for any of them."""
    truths, predictions = (classes[rows] for classes in outcomes)
    mentions = np.bincount(np.append(truths, predictions))
    correct = np.bincount(truths[truths == predictions], minlength=len(mentions))
    return fmean(2 * correct[mentions > 0] / mentions[mentions > 0])


def paired_bootstrap(systems: dict[str, list[Outcomes]]) -> Json | None:
    """Test the best system's lead over the second best (Koehn 2004), in macro-F1 averaged over the seeds.

    Returns None if there is only one system, or only one test row.
    """
    from scipy.stats import bootstrap

    all_rows = np.arange(min(len(truths) for runs in systems.values() for truths, _ in runs))
    if len(systems) < 2 or len(all_rows) < 2:
        return None

    def score(name: str, rows: np.ndarray = all_rows) -> float:
        return fmean(macro_f1(outcomes, rows) for outcomes in systems[name])

    first, second, *_ = sorted(systems, key=score, reverse=True)

    def lead(rows: np.ndarray) -> float:
        return score(first, rows) - score(second, rows)

    result = bootstrap(
        [all_rows],
        lead,
        n_resamples=_RESAMPLES,
        batch=100,
        vectorized=False,
        confidence_level=1 - _SIGNIFICANCE_LEVEL,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    reversals = int(sum(result.bootstrap_distribution <= 0))
    return {
        "systems": [first, second],
        "lead": lead(all_rows),
        "interval": list(map(float, result.confidence_interval)),
        "p": min(1.0, 2 * (reversals + 1) / (_RESAMPLES + 1)),  # two-sided, since the test rows chose the leader
    }


def is_significant(test: Json) -> bool:
    return test["p"] < _SIGNIFICANCE_LEVEL


def describe_test(test: Json | None) -> str:
    if test is None:
        return "There is no second system to test against."
    first, second = test["systems"]
    low, high = test["interval"]
    p_value = "p < 0.001" if test["p"] < 0.001 else f"p = {test['p']:.3f}"
    verdict = "is significant" if is_significant(test) else "could be chance"
    return (
        f"{first} leads {second} by {100 * test['lead']:.2f} points of macro-F1 (paired bootstrap: 95% interval "
        f"{100 * low:.2f} to {100 * high:.2f}, {p_value}), which {verdict}."
    )


def measure_convergence(lab: Lab, encoders: Sequence[str] = ("avg-small", "avg-large", "vlae")) -> Json:
    """Measure the scores of VLAE and both averaging baselines, and how soon each gets there (table 2)."""
    lab.refuse("search", "group", because="it follows one run's macro-F1")
    lab.options.setdefault("metric", "macro_f1")
    results = {}
    outcomes = defaultdict(list)
    for name, settings in lab.model_settings(encoders).items():
        records = []
        for seeded in lab.each_seed(settings):
            run = _train_with_curve(lab, name, seeded)
            records.append(run.record)
            outcomes[name].append(run.outcomes())
        converged = {key: fmean(record["converged"][key] for record in records) for key in ("epoch", "seconds")}
        results[name] = {"features": run.model.config.pooled_dim, "converged": converged, **summarise(records)}
    return {"encoders": results, "bootstrap": paired_bootstrap(outcomes)}


def _train_with_curve(lab: Lab, name: str, settings: Settings) -> Run:
    """Train a model, and add its validation curve and the point at which it converged to its record.

    As in the paper, the clock starts only when the head trains: after word2vec, the codebook and the autoencoder.
    """
    corpus = lab.corpus(settings)
    corpus.require_labelled("validation")  # raises if there is no such split

    from lightning import LightningModule, Trainer
    from lightning.pytorch.callbacks import LambdaCallback

    curve = []
    start = 0.0

    def after_step(trainer: Trainer, module: LightningModule, *_: object) -> None:
        nonlocal start
        if not start and module.get_parameter("model.head.output.weight").grad is not None:
            start = perf_counter()

    def after_validation(trainer: Trainer, module: LightningModule) -> None:
        if start and trainer.state.fn == "fit":
            epoch = trainer.global_step * trainer.accumulate_grad_batches / trainer.num_training_batches
            score = float(trainer.callback_metrics["val_macro_f1"])
            curve.append({"epoch": epoch, "seconds": perf_counter() - start, "macro_f1": score})

    recorder = LambdaCallback(on_train_batch_end=after_step, on_validation_end=after_validation)
    run = lab.train(name, settings, corpus, [recorder])
    if not curve:
        raise InputError("The Trainer's options left no validation, so there is no curve to follow.")
    best = max(point["macro_f1"] for point in curve)
    converged = next(point for point in curve if point["macro_f1"] >= best - _CONVERGENCE_TOLERANCE)
    run.record.update(curve=curve, converged=converged)
    return run


def describe_convergence(result: Json) -> str:
    header = ["Encoder", "Features", score_title("macro_f1"), "Epochs to converge", "Seconds to converge"]
    rows = [
        [
            name,
            f"{encoder['features']:,}",
            format_spread(encoder["test"]["macro_f1"]),
            f"{encoder['converged']['epoch']:.1f}",
            f"{encoder['converged']['seconds']:.1f}",
        ]
        for name, encoder in result["encoders"].items()
    ]
    return (
        f"{table(header, rows)}\n\n{describe_test(result['bootstrap'])}\n\n"
        f"A run has converged when it first comes within {100 * _CONVERGENCE_TOLERANCE:g} points of its own best on "
        "validation. The seconds leave out word2vec, the codebook and the autoencoder."
    )


def draw_convergence(result: Json, figure: Figure) -> None:
    by_epoch, by_time = figure.subplots(1, 2, sharey=True)
    for axes, key in (by_epoch, "epoch"), (by_time, "seconds"):
        for colour, (name, encoder) in enumerate(result["encoders"].items()):
            for index, run in enumerate(encoder["runs"]):
                points = np.array([[point[key], 100 * point["macro_f1"]] for point in run["curve"]])
                axes.plot(*points.T, f"C{colour}.-", linewidth=1, markersize=3, label=None if index else name)
        axes.grid(alpha=0.3)
    by_epoch.set(xlabel="Epochs (a line for each seed)", ylabel=score_title("macro_f1", "validation"))
    by_epoch.legend()
    by_time.set_xlabel("Seconds of training the head")


def divergences(vectors: np.ndarray, word_clusters: np.ndarray, texts: Ragged) -> np.ndarray:
    """Return (texts,): the mean cosine distance of a text's words from the mean of its words in the same cluster.

    With one cluster, that is the paper's equation 1. A text whose words all lack vectors gives NaN.
    """
    values = np.full(len(texts), np.nan)
    for text, ids in enumerate(np.split(texts.ids, texts.offsets[1:-1])):
        ids = ids[word_clusters[ids] >= 0]
        if len(ids):
            words = vectors[ids]  # (words, width)
            clusters, members = np.unique(word_clusters[ids], return_inverse=True)
            membership = clusters[:, None] == word_clusters[ids]  # (clusters, words)
            sums = (membership @ words)[members]  # they stand for the means, since a cosine ignores scale
            norms = np.linalg.norm(words, axis=1) * np.linalg.norm(sums, axis=1)
            values[text] = np.mean(1 - (words * sums).sum(1) / norms.clip(1e-12))
    return values


def measure_information_loss(lab: Lab) -> Json:
    """Measure each test text's divergence under averaging and under VLAE, against length and macro-F1 (figure 1)."""
    lab.options.setdefault("metric", "macro_f1")
    models = lab.model_settings(["avg-small", "vlae"])
    if lab.materials.splits["train"].pairs is not None:
        raise InputError("This study measures single texts, and the data has pairs.")
    records = defaultdict(list)
    outcomes = defaultdict(list)
    measures = defaultdict(list)
    for name, settings in models.items():
        for seeded in lab.each_seed(settings):
            run = lab.train(name, seeded)
            encoder = run.model.swem
            texts = run.corpus.word_ids("test")
            values = divergences(encoder.embed_tokens.weight.float().numpy(), encoder.word_clusters.numpy(), texts)
            records[name].append(run.record)
            outcomes[name].append(run.outcomes())
            measures[name].append(np.stack([values, np.diff(texts.offsets)], axis=1))
    encoders = {name: _bin_by_divergence(measures[name], outcomes) | summarise(records[name]) for name in models}
    return {"encoders": encoders, "bootstrap": paired_bootstrap(outcomes)}


def _bin_by_divergence(measures: list[np.ndarray], outcomes: dict[str, list[Outcomes]]) -> Json:
    """Sort the test texts by one model's divergence into bins of equal size, and score every model in each bin.

    `measures` has an array (texts, 2) of divergences and lengths for each seed. The results are means over the seeds.
    """
    from scipy.stats import spearmanr

    orders = []
    correlations = []
    for measure in measures:
        order = np.argsort(measure[:, 0])
        order = order[~np.isnan(measure[order, 0])]
        if not len(order):
            raise InputError("No test text has a word with a vector, so there is no divergence to measure.")
        orders.append(order)
        both_vary = np.ptp(measure[order], axis=0).all()
        correlations.append(spearmanr(measure[order]).statistic if both_vary else 0)

    def summarise_bin(*rows_by_seed: np.ndarray) -> Json:
        means = [measure[rows].mean(0) for measure, rows in zip(measures, rows_by_seed, strict=True)]
        divergence, length = np.mean(means, axis=0).tolist()
        scores = {name: spread(list(map(macro_f1, runs, rows_by_seed))) for name, runs in outcomes.items()}
        return {"rows": len(rows_by_seed[0]), "divergence": divergence, "length": length, "macro_f1": scores}

    count = min(_MAX_BINS, min(map(len, orders)) // _MIN_ROWS_PER_BIN) or 1
    bins_by_seed = [np.array_split(order, count) for order in orders]
    return {
        "divergence": summarise_bin(*orders)["divergence"],
        "length_correlation": fmean(correlations),
        "bins": list(map(summarise_bin, *bins_by_seed)),
    }


def describe_information_loss(result: Json) -> str:
    encoders = result["encoders"]
    header = ["Divergence", "Tokens", *(f"Macro-F1 of {name} (%)" for name in encoders)]
    sections = []
    for name, encoder in encoders.items():
        rows = []
        for part in encoder["bins"]:
            scores = [f"{100 * score['mean']:.1f}" for score in part["macro_f1"].values()]
            rows.append([f"{part['divergence']:.3f}", f"{part['length']:.0f}", *scores])
        sections += [
            f"Under {name}, the mean divergence is {encoder['divergence']:.3f}. Its rank correlation with length is "
            f"{encoder['length_correlation']:.2f}. The test texts, in bins of about {encoder['bins'][-1]['rows']:,}:",
            table(header, rows),
        ]
    return "\n\n".join([*sections, describe_test(result["bootstrap"])])


def draw_information_loss(result: Json, figure: Figure) -> None:
    encoders = result["encoders"]
    figure.set_figheight(5)
    panels = figure.subplots(2, len(encoders), sharex="col", sharey="row")
    for name, (lengths, scores) in zip(encoders, panels.T, strict=True):
        bins = encoders[name]["bins"]
        positions = [part["divergence"] for part in bins]
        lengths.plot(positions, [part["length"] for part in bins], "k.-")
        for model in encoders:
            scores.plot(positions, [100 * part["macro_f1"][model]["mean"] for part in bins], ".-", label=model)
        scores.set_xlabel(f"Divergence under {name}")
    for axes in panels.flat:
        axes.grid(alpha=0.3)
    panels[0, 0].set_ylabel("Tokens in a text")
    panels[1, 0].set_ylabel(score_title("macro_f1"))
    panels[1, 0].legend()


def measure_clusters(lab: Lab) -> Json:
    """Measure the silhouette of a codebook's clusters against their number (figure 3). No model is trained."""
    from sklearn.metrics import silhouette_score

    lab.refuse("clusters", "codebook", "search", because="it fits a codebook of every size")
    settings = lab.model_settings(["vlae"])["vlae"]
    distance = settings.cluster_distance or VLAE.cluster_distance
    methods = [settings.clustering] if settings.clustering else CHOICES["clustering"]
    scores: dict[str, dict[int, list]] = {method: defaultdict(list) for method in methods}
    for seeded in lab.each_seed(settings):
        words = _codebook_vectors(lab, seeded)
        sample = np.random.default_rng(seeded.seed).permutation(words)[:_MAX_SILHOUETTE_WORDS]
        sizes = [clusters for clusters in CLUSTER_GRID if clusters < len(words)]
        for method in methods:
            for clusters in sizes:
                centres = fit_centres(words, clusters, method, distance, seeded.seed % 2**32)
                assignments = nearest_centres(sample, centres, distance)
                score = silhouette_score(sample, assignments, metric=distance) if np.ptp(assignments) else 0
                scores[method][clusters].append(float(score))
        lab.announce(f"Seed {seeded.seed}: clustered {len(words):,} words")
    curves = {
        method: [{"clusters": clusters, "silhouette": spread(values)} for clusters, values in scores[method].items()]
        for method in methods
    }
    return {"words": len(words), "distance": distance, "methods": curves}


def _codebook_vectors(lab: Lab, settings: Settings) -> np.ndarray:
    """Return (words, width): the word vectors that a VLAE model would cluster."""
    corpus = lab.corpus(settings)
    vectors = lab.materials.loaded_vectors(settings, corpus)
    if vectors is None:
        raise InputError(NO_VECTORS)
    rows = vectors.rows_for(corpus.own_tokenizer(vectors))
    embeddings = np.where(rows[:, None] >= 0, vectors.table[rows], 0)
    counts = corpus.training_ids().counts(len(rows))
    return embeddings[most_frequent_rows(embeddings, counts, settings.codebook_words or VLAE.codebook_words, 2)]


def describe_clusters(result: Json) -> str:
    curves = result["methods"]
    first, *_ = curves.values()
    header = ["Clusters", *(point["clusters"] for point in first)]
    rows = [[method, *(f"{point['silhouette']['mean']:.3f}" for point in curves[method])] for method in curves]
    return (
        f"The mean silhouette of the {result['words']:,} commonest words, by {result['distance']} distance. It is 1 "
        f"for clusters far apart, and 0 for ones that overlap.\n\n{table(header, rows)}"
    )


def draw_clusters(result: Json, figure: Figure) -> None:
    axes = figure.add_subplot(xlabel="Clusters", ylabel="Mean silhouette")
    for method, curve in result["methods"].items():
        draw_curve(axes, {point["clusters"]: point["silhouette"] for point in curve}, method, unit=1)
