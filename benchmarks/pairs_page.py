"""The results page's section on pairs."""

from benchmarks.experiments import PAIR_RECIPES
from benchmarks.stored import load, recipe_score
from lightning_swem.artifact.markdown import table
from lightning_swem.artifact.report import METRIC_TITLES
from lightning_swem.studies.presentation import points

_RUNS = {"default": "Default", "vectors": "With `--vectors`", "paper": "`--preset paper`, with those vectors"}
_MODELS = {
    "default": "Default",
    "vectors": "With `--vectors`",
    "searched": "Default, trained on the search's candidates",
}


def _scores() -> str:
    rows = [
        [f"{recipe}, {METRIC_TITLES[metric]}", *(points(recipe_score(f"{run}-{recipe}", metric)) for run in _RUNS)]
        for recipe, metric in PAIR_RECIPES.items()
    ]
    return table(["", *_RUNS.values()], rows)


def _speed() -> str:
    seconds, rates = (load("pairs")[part] for part in ("training_seconds", "pairs_per_second"))
    rows = [
        [_MODELS[name], f"{its:.0f} s", f"{round(rates[name], -2):,.0f} ({rates[name] / rates['cross_encoder']:.0f})"]
        for name, its in seconds.items()
    ]
    theirs = ["ms-marco-MiniLM-L6-v2, a cross-encoder", "", f"{rates['cross_encoder']:.0f}"]
    return table(["", "Training", "Pairs a second"], [*rows, theirs])


def parts() -> dict[str, str]:
    search = load("pairs")["search"]
    rows = [
        [title, *(f"{100 * search[f'{use}_{name}']:.1f}" for use in ("embed", "reranked"))]
        for name, title in _MODELS.items()
    ]
    return {
        "pair_scores": _scores(),
        "pair_speed": _speed(),
        "pair_processor": load("pairs")["processor"],
        "pair_search": table(["", "Searching by its `embed` vectors", "Reranking TF-IDF's ten"], rows),
        **{f"pair_{name}": f"{search[name]:,}" for name in ("queries", "known")},
        **{f"pair_{name}": f"{100 * search[name]:.1f}" for name in ("tfidf", "fetched")},
    }
