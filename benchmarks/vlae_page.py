"""The results page's tables for VLAE, and which of its paper's claims hold in the stored results."""

from statistics import fmean
from typing import Any

from benchmarks import published
from benchmarks.claims import Row, holds, verdict
from benchmarks.experiments import VLAE_RECIPES
from benchmarks.stored import load, percent, recipe_score, study
from lightning_swem.artifact.markdown import table
from lightning_swem.studies.presentation import points
from lightning_swem.studies.significance import is_significant


def _test(test: dict[str, Any]) -> str:
    (first, second), (low, high) = test["systems"], test["interval"]
    p = "p < 0.001" if test["p"] < 0.001 else f"p = {test['p']:.3f}"
    return f"{first} over {second} by {100 * test['lead']:.1f} ({100 * low:.1f} to {100 * high:.1f}), {p}"


def _score(found: dict[str, Any], name: str) -> str:
    return points(found["encoders"][name]["test"]["macro_f1"])


def paper_setting() -> str:
    rows = []
    for recipe in VLAE_RECIPES:
        found, theirs = study(f"convergence-{recipe}"), published.VLAE_IMDB if recipe == "imdb" else {}
        cells = [_score(found, name) + (f" ({theirs[name]})" if theirs else "") for name in published.VLAE_IMDB]
        rows.append([recipe, *cells, _test(found["bootstrap"])])
    return table(["Recipe", *published.VLAE_IMDB, "Lead between the top two"], rows)


def our_setting() -> str:
    rows = []
    for recipe in VLAE_RECIPES:
        found, swem = study(f"weighted-{recipe}"), points(recipe_score(f"swem-{recipe}", "macro_f1"))
        rows.append([recipe, _score(found, "avg-small"), _score(found, "vlae"), _test(found["bootstrap"]), swem])
    return table(["Recipe", "avg-small", "vlae", "Lead", "Default SWEM"], rows)


def _by_recipe(claim: str, findings: dict[str, tuple[str, str]], measured: str) -> Row:
    """From each recipe's outcome and figure."""
    figures = ", ".join(f"{recipe} {figure}" for recipe, (_, figure) in findings.items())
    return claim, verdict({recipe: outcome for recipe, (outcome, _) in findings.items()}), f"{measured}: {figures}"


def _beats_avg_small(recipe: str) -> tuple[str, str]:
    found = study(f"information-loss-{recipe}")
    lead = percent(found["encoders"]["vlae"], "macro_f1") - percent(found["encoders"]["avg-small"], "macro_f1")
    outcome = holds(lead > 0) if is_significant(found["bootstrap"]) else "too close"
    return outcome, f"{lead:+.1f} (p = {found['bootstrap']['p']:.3f})"


def _beats_avg_large(recipe: str) -> tuple[str, str]:
    encoders = study(f"convergence-{recipe}")["encoders"]
    lead = percent(encoders["vlae"], "macro_f1") - percent(encoders["avg-large"], "macro_f1")
    return holds(lead > 0), f"{lead:+.1f}"


def _converges_sooner(recipe: str) -> tuple[str, str]:
    epochs = {name: its["converged"]["epoch"] for name, its in study(f"convergence-{recipe}")["encoders"].items()}
    ours = epochs.pop("vlae")
    return holds(
        ours < min(epochs.values())
    ), f"{ours:.1f} against {' and '.join(f'{its:.1f}' for its in epochs.values())}"


def _grows_with_length(recipe: str) -> tuple[str, str]:
    correlation = study(f"information-loss-{recipe}")["encoders"]["avg-small"]["length_correlation"]
    return holds(correlation > 0.3), f"{correlation:.2f}"


def _hurts_averaging(recipe: str) -> tuple[str, str]:
    bins = study(f"information-loss-{recipe}")["encoders"]["avg-small"]["bins"]
    low, high = (100 * fmean(part["macro_f1"]["avg-small"]["mean"] for part in end) for end in (bins[:3], bins[-3:]))
    return holds(high < low), f"{low:.1f} to {high:.1f}"


def _loses_less(recipe: str) -> tuple[str, str]:
    averaging, ours = (its["divergence"] for its in study(f"information-loss-{recipe}")["encoders"].values())
    return holds(ours < averaging), f"{averaging:.2f} to {ours:.2f}"


def _two_clusters_are_clearest(recipe: str) -> tuple[str, str]:
    scores = [point["silhouette"]["mean"] for point in study(f"clusters-{recipe}")["methods"]["kmeans"]]
    return holds(scores[0] == max(scores)), f"{scores[0]:.2f} and {scores[-1]:.2f}"


def claims() -> str:
    checks = [
        ("VLAE beats Avg_small", _beats_avg_small, "Its lead, and the paired test"),
        ("VLAE beats Avg_large", _beats_avg_large, "Its lead"),
        ("VLAE converges sooner than both", _converges_sooner, "Epochs, against Avg_small and Avg_large"),
        ("Divergence grows with length", _grows_with_length, "Rank correlation"),
        ("Averaging scores less where divergence is high", _hurts_averaging, "The lowest three bins to the highest"),
        ("Clusters lessen the divergence", _loses_less, "Averaging to VLAE"),
        ("The silhouette is highest at two clusters", _two_clusters_are_clearest, "At 2 and 128"),
    ]
    rows = [_by_recipe(claim, {name: check(name) for name in VLAE_RECIPES}, what) for claim, check, what in checks]
    return table(["The paper's claim", "Here", "Measured"], rows)


def speed() -> str:
    rows = [
        [clusters, *(f"{row['tokens_per_second'] / 1e6:.1f} ({row['ratio']:.1f} times)" for row in tasks.values())]
        for clusters, tasks in load("vlae-speed")["clusters"].items()
    ]
    return table(["Clusters", "The kernel, against `embedding_bag`", "`Predictor`, against `transformers`"], rows)


def parts() -> dict[str, str]:
    """By their names in the template."""
    (memory,) = load("memory-imdb")["runs"]
    return {
        "vlae_imdb": f"{100 * recipe_score('paper-imdb', 'macro_f1')['mean']:.2f}",
        "vlae_paper_setting": paper_setting(),
        "vlae_our_setting": our_setting(),
        "vlae_word2vec": points(recipe_score("word2vec-imdb", "macro_f1")),
        "vlae_claims": claims(),
        "vlae_gigabytes": f"{memory['peak_bytes'] / 1e9:.1f}",
        "vlae_minutes": f"{memory['seconds'] / 60:.0f}",
        "vlae_speed": speed(),
    }
