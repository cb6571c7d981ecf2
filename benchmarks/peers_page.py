"""The results page's comparison with other classifiers, its plot, and the README's table."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.peers.sets import OTHERS, TIMED, TWELVE
from benchmarks.stored import load
from lightning_swem.artifact.markdown import table
from lightning_swem.studies.lab import spread
from lightning_swem.studies.presentation import points

_OURS = {"ours": "lightning-swem", "vectors": "With 300-d vectors"}
_RIVALS = {"fasttext": "fastText, tuned", "tfidf": "TF-IDF + SVM", "model2vec": "model2vec"}
_SYSTEMS = _OURS | _RIVALS
Timing = dict[str, Any]  # one dataset's, from `peers.timing.measure`


def accuracies(system: str, dataset: str) -> list[float]:
    """One for each seed."""
    if system in _RIVALS:
        return [load("peers-rivals")["sets"][dataset][system]]
    return load("peers-ours")["sets"][dataset]["none" if system == "ours" else system]


def _means(system: str) -> dict[str, Any]:
    return spread(list(map(fmean, zip(*(accuracies(system, dataset) for dataset in TWELVE), strict=True))))


def _texts_a_second(timing: Timing, system: str) -> float:
    return timing["test_rows"] / timing["scoring"][system]


def headline() -> str:
    yelp, whole = (load(name)["sets"]["yelp_polarity"] for name in ("peers-speed", "command"))
    rows = [
        [
            title,
            f"{_means(system)['mean']:.1%}",
            f"{whole[system]:.1f} s" if system in whole else "",
            f"{yelp['fit'][system]:.1f} s",
            f"{round(_texts_a_second(yelp, system), -3):,.0f}",
        ]
        for system, title in _SYSTEMS.items()
    ]
    return table(["", "Mean accuracy, 12 datasets", "Whole command", "Training alone", "Texts a second"], rows)


def _accuracy() -> str:
    systems = _RIVALS | _OURS | {"distilled": "With distilled MiniLM"}

    def row(dataset: str) -> list[str]:
        return [dataset, *(points(spread(accuracies(system, dataset))) for system in systems)]

    means = ["**Mean**", *(f"**{points(_means(system))}**" for system in systems)]
    return table(["", *systems.values()], [*map(row, TWELVE), means, *map(row, OTHERS)])


def _losses() -> str:
    def behind(dataset: str, rival: str) -> float:
        return 100 * (fmean(accuracies(rival, dataset)) - fmean(accuracies("ours", dataset)))

    best = {dataset: max(_RIVALS, key=lambda rival: behind(dataset, rival)) for dataset in (*TWELVE, *OTHERS)}
    gaps = {dataset: behind(dataset, rival) for dataset, rival in best.items()}
    lost = [f"{name} ({_RIVALS[best[name]].split(',')[0]}, by {gap:.1f})" for name, gap in gaps.items() if gap >= 0.05]
    return ", ".join(lost) or "none of them"


def _timed(rows: dict[str, Callable[[Timing], str]]) -> str:
    timings = load("peers-speed")["sets"]
    return table(["", *TIMED], [[title, *(cell(timings[name]) for name in TIMED)] for title, cell in rows.items()])


def _beside(part: str, job: str, base: str, unit: Callable[[Timing, float], str]) -> Callable[[Timing], str]:
    """The job's figure, and how many times as fast as `base` it is."""

    def cell(timing: Timing) -> str:
        ratio = timing[part][base] / timing[part][job]
        return unit(timing, timing[part][job]) + ("" if job == base else f" ({ratio:.2f})")

    return cell


def _speed() -> str:
    def fit(job: str) -> Callable[[Timing], str]:
        return _beside("fit", job, "fasttext", lambda _, seconds: f"{seconds:.1f} s")

    def scoring(job: str) -> Callable[[Timing], str]:
        return _beside("scoring", job, "fasttext", lambda its, seconds: f"{round(its['test_rows'] / seconds, -2):,.0f}")

    def one_text(job: str) -> Callable[[Timing], str]:
        return _beside("one_text", job, "fasttext", lambda _, seconds: f"{1e6 * seconds:.1f} µs")

    def first(job: str) -> Callable[[Timing], str]:
        return lambda timing: f"{timing['first_prediction'][job]:.2f} s"

    return _timed(
        {
            **{f"**Fit**: {title}" if job == "ours" else title: fit(job) for job, title in _OURS.items()},
            "With `--epochs 1`": lambda its: f"{fit('one_epoch')(its)}, at {its['one_epoch_accuracy']:.1%}",
            "Beside a busy process": lambda its: f"{its['fit']['busy']:.1f} s",
            **{f"Fit: {title}": fit(job) for job, title in _RIVALS.items()},
            "**Texts a second**: lightning-swem": scoring("ours"),
            "On two threads": scoring("two_threads"),
            "With 300-d vectors, on one": scoring("vectors"),
            **{f"Texts a second: {title}": scoring(job) for job, title in _RIVALS.items()},
            "**One short text a call**: `predict`": one_text("ours"),
            "`predict`, with 300-d vectors": one_text("vectors"),
            "fastText's `predict`": one_text("fasttext"),
            "**New process to first prediction**": first("ours"),
            "model2vec's": first("model2vec"),
        }
    )


def _scoring() -> str:
    def faster(part: str, job: str, base: str = "fasttext") -> Callable[[Timing], str]:
        return _beside(part, job, base, lambda _, seconds: f"{1e6 * seconds:.1f} µs")

    def slower(job: str) -> Callable[[Timing], str]:
        return lambda its: f"{its['start'][job]:.2f} s ({its['start'][job] / its['start']['numpy']:.1f} times as long)"

    rows = {
        "**A text in a batch, on one thread**": faster("batch", "ours"),
        "fastText": faster("batch", "fasttext"),
        "**One short text a call**: `predict_proba`": faster("one_text", "predict_proba"),
        "The fastText module's `predict(k=-1)`": faster("one_text", "module"),
        "fastText's `predict(k=-1)`": faster("one_text", "fasttext"),
        "**New process to first prediction, with no kernels cached**: `Predictor`": slower("predictor"),
        "The `predict` command": slower("command"),
        "`import numpy` alone": lambda its: f"{its['start']['numpy']:.2f} s",
    }
    timings = load("peers-scoring")["sets"]
    return table(["", *timings], [[title, *map(cell, timings.values())] for title, cell in rows.items()])


def _compressed() -> str:
    def cell(system: str) -> Callable[[Timing], str]:
        def change(timing: Timing) -> str:
            found = timing["compressed"][system]
            sides = zip(found["bytes"], found["accuracy"], strict=True)
            return " to ".join(f"{size / 1e6:.2f} MB at {accuracy:.2%}" for size, accuracy in sides)

        return change

    return _timed({title: cell(system) for system, title in _OURS.items()})


def _subwords() -> str:
    def cell(name: str) -> Callable[[Timing], str]:
        return lambda timing: "{:.1f}, then {:.0f}".format(
            *(timing["subwords"][name]["tokenizers"] / timing["subwords"][name][turn] for turn in ("first", "again"))
        )

    return _timed({f"`{name}`": cell(name) for name in load("peers-speed")["sets"][TIMED[0]]["subwords"]})


def _bandwidth() -> str:
    def cell(job: str) -> Callable[[Timing], str]:
        def share(timing: Timing) -> str:
            rates = timing["bytes_per_second"]
            return f"{rates[job] / 1e9:.1f} GB/s" + (
                "" if job == "memory" else f" ({rates[job] / rates['memory']:.0%})"
            )

        return share

    titles = {
        "memory": "Reading 1 GB in order",
        "random_rows": "Pooling random rows of a 1 GB table",
        "real_texts": "Pooling the test texts",
    }
    return _timed({title: cell(job) for job, title in titles.items()})


def parts() -> dict[str, str]:
    speed, tuned = load("peers-speed"), load("peers-rivals")["sets"]
    return {
        "peers_accuracy": _accuracy(),
        "peers_losses": _losses(),
        "peers_speed": _speed(),
        "peers_scoring": _scoring(),
        "peers_scoring_processor": load("peers-scoring")["processor"],
        "peers_epochs": " and ".join(str(tuned[name]["fasttext_settings"]["epoch"]) for name in TIMED),
        "peers_compressed": _compressed(),
        "peers_subwords": _subwords(),
        "peers_bandwidth": _bandwidth(),
        "peers_processor": speed["processor"],
        "peers_versions": ", ".join(f"{name} {version}" for name, version in speed["versions"].items()),
    }


def save_plot(path: Path) -> None:
    from matplotlib.figure import Figure

    figure, yelp = Figure(figsize=(7, 3.4), dpi=110, layout="constrained"), load("peers-speed")["sets"]["yelp_polarity"]
    axes = figure.subplots()
    for system, title in _SYSTEMS.items():
        place = (_texts_a_second(yelp, system), 100 * _means(system)["mean"])
        axes.plot(*place, "o", markersize=8, color="C0" if system in _OURS else "gray")
        rise = -16 if system == "model2vec" else 8  # it lies beside fastText
        axes.annotate(title, place, (0, rise), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Yelp reviews a second, on one thread", ylabel="Mean test accuracy, 12 datasets (%)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    figure.savefig(path)
