"""The tables that set our results beside the VLAE paper's, and judge its claims."""

from statistics import fmean

from benchmarks.experiments import VLAE_RECIPES
from benchmarks.page import published
from benchmarks.page.claims import Row, holds, verdict
from benchmarks.stored import JsonObject, percent, recipe_score, study
from lightning_swem.core.escaping import table
from lightning_swem.studies.lab import format_spread
from lightning_swem.studies.vlae import is_significant

Finding = tuple[str, str]  # a claim's outcome on one recipe, and the measurement behind it


def _lead(test: JsonObject) -> str:
    first, second = test["systems"]
    low, high = test["interval"]
    p = "p < 0.001" if test["p"] < 0.001 else f"p = {test['p']:.3f}"
    return f"{first} over {second} by {100 * test['lead']:.1f} ({100 * low:.1f} to {100 * high:.1f}), {p}"


def _score(result: JsonObject, name: str) -> str:
    return format_spread(result["encoders"][name]["test"]["macro_f1"])


def _paper_setting() -> str:
    rows = []
    for recipe in VLAE_RECIPES:
        result = study(f"convergence-{recipe}")
        cells = [
            f"{_score(result, name)} ({theirs})" if recipe == "imdb" else _score(result, name)
            for name, theirs in published.VLAE_IMDB.items()
        ]
        rows.append([recipe, *cells, _lead(result["bootstrap"])])
    return table(["Recipe", *published.VLAE_IMDB, "Lead between the top two"], rows)


def _our_setting() -> str:
    rows = []
    for recipe in VLAE_RECIPES:
        result = study(f"weighted-{recipe}")
        swem = format_spread(recipe_score(f"swem-{recipe}", "macro_f1"))
        rows.append([recipe, _score(result, "avg-small"), _score(result, "vlae"), _lead(result["bootstrap"]), swem])
    return table(["Recipe", "avg-small", "vlae", "Lead", "Default SWEM"], rows)


def _by_recipe(claim: str, findings: dict[str, Finding], measured: str) -> Row:
    values = ", ".join(f"{recipe} {value}" for recipe, (_, value) in findings.items())
    return claim, verdict({recipe: outcome for recipe, (outcome, _) in findings.items()}), f"{measured}: {values}"


def _beats_avg_small(recipe: str) -> Finding:
    result = study(f"information-loss-{recipe}")
    lead = percent(result["encoders"]["vlae"], "macro_f1") - percent(result["encoders"]["avg-small"], "macro_f1")
    outcome = holds(lead > 0) if is_significant(result["bootstrap"]) else "too close"
    return outcome, f"{lead:+.1f} (p = {result['bootstrap']['p']:.3f})"


def _beats_avg_large(recipe: str) -> Finding:
    encoders = study(f"convergence-{recipe}")["encoders"]
    lead = percent(encoders["vlae"], "macro_f1") - percent(encoders["avg-large"], "macro_f1")
    return holds(lead > 0), f"{lead:+.1f}"


def _converges_sooner(recipe: str) -> Finding:
    encoders = study(f"convergence-{recipe}")["encoders"]
    epochs = {name: encoder["converged"]["epoch"] for name, encoder in encoders.items()}
    ours = epochs.pop("vlae")
    others = " and ".join(f"{epoch:.1f}" for epoch in epochs.values())
    return holds(ours < min(epochs.values())), f"{ours:.1f} against {others}"


def _grows_with_length(recipe: str) -> Finding:
    correlation = study(f"information-loss-{recipe}")["encoders"]["avg-small"]["length_correlation"]
    return holds(correlation > 0.3), f"{correlation:.2f}"


def _hurts_averaging(recipe: str) -> Finding:
    bins = study(f"information-loss-{recipe}")["encoders"]["avg-small"]["bins"]
    low, high = (100 * fmean(part["macro_f1"]["avg-small"]["mean"] for part in end) for end in (bins[:3], bins[-3:]))
    return holds(high < low), f"{low:.1f} to {high:.1f}"


def _loses_less(recipe: str) -> Finding:
    encoders = study(f"information-loss-{recipe}")["encoders"]
    averaging, ours = (encoders[name]["divergence"] for name in ("avg-small", "vlae"))
    return holds(ours < averaging), f"{averaging:.2f} to {ours:.2f}"


def _two_clusters_are_clearest(recipe: str) -> Finding:
    scores = [point["silhouette"]["mean"] for point in study(f"clusters-{recipe}")["methods"]["kmeans"]]
    return holds(scores[0] == max(scores)), f"{scores[0]:.2f} and {scores[-1]:.2f}"


def _claims() -> str:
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


def parts() -> dict[str, str]:
    return {
        "vlae_imdb": f"{100 * recipe_score('paper-imdb', 'macro_f1')['mean']:.2f}",
        "vlae_paper_setting": _paper_setting(),
        "vlae_our_setting": _our_setting(),
        "vlae_word2vec": format_spread(recipe_score("word2vec-imdb", "macro_f1")),
        "vlae_claims": _claims(),
    }
