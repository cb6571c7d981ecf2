"""The results page's section on few labels and teachers, and its learning curves."""

from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.stored import load
from lightning_swem.artifact.markdown import table
from lightning_swem.studies.lab import spread
from lightning_swem.studies.presentation import points

_SYSTEMS = {
    "ours": "lightning-swem",
    "unlabeled": "With `--unlabeled`",
    "tfidf": "TF-IDF + SVM",
    "fasttext": "fastText",
}


def _sets(part: str) -> dict[str, Any]:
    return load(f"teaching-{part}")["sets"]


def _over(runs: list[dict[str, float]], name: str) -> str:
    return points(spread([run[name] for run in runs]))


def _taught() -> str:
    curves, rows = _sets("curve"), []
    for name, its in _sets("encoder").items():
        zero_shot = (f"{100 * its['none'][who]:.1f}" for who in ("teacher", "student"))
        alone = _over(curves[name]["10"], "ours")
        rows.append([name, alone, _over(its["few"], "teacher"), _over(its["few"], "student"), *zero_shot])
    return table(["", "Alone", "Teacher", "Student", "Teacher, no labels", "Student, no labels"], rows)


def _speed() -> str:
    def row(name: str, its: dict[str, float]) -> list[str]:
        rates = (f"{float(f'{its[who]:.2g}'):,.0f}" for who in ("teacher", "student"))
        return [name, *rates, f"{its['student'] / its['teacher']:,.0f}", f"{its['bytes'] / 1e6:.0f}"]

    header = ["", "Teacher, rows a second", "Student", "Ratio", "Student's folder, MB"]
    return table(header, [row(*entry) for entry in _sets("speed").items()])


def _mean(runs: list[dict[str, float]], system: str) -> float:
    return 100 * fmean(run[system] for run in runs)


def _curve() -> str:
    sets = _sets("curve")
    sizes = list(next(iter(sets.values())))
    rows = [
        [title, *(f"{fmean(_mean(its[size], system) for its in sets.values()):.1f}" for size in sizes)]
        for system, title in _SYSTEMS.items()
    ]
    return table(["Rows a class", *sizes], rows)


def _losses(system: str, rival: str) -> str:
    """Where the one trails the other by half a point or more."""
    gaps = (
        (name, size, _mean(runs, rival) - _mean(runs, system))
        for name, its in _sets("curve").items()
        for size, runs in its.items()
    )
    return ", ".join(f"{name} at {size} ({gap:.1f})" for name, size, gap in gaps if gap >= 0.5) or "none"


def parts() -> dict[str, str]:
    sst2 = _sets("classifier")["sst2"]
    return {
        "taught": _taught(),
        "taught_speed": _speed(),
        "taught_processor": load("teaching-speed")["processor"],
        "sst2_teacher": f"{_mean(sst2, 'teacher'):.1f}",
        "sst2_student": _over(sst2, "student"),
        "sst2_with_vectors": _over(_sets("classifier")["with_vectors"], "student"),
        "few_curve": _curve(),
        "behind_tfidf": _losses("ours", "tfidf"),
        "unlabeled_losses": _losses("unlabeled", "ours"),
    }


def save_plot(path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 5.4), layout="constrained")
    for axes, (name, its) in zip(figure.subplots(2, 4).flat, _sets("curve").items(), strict=True):
        sizes = list(map(int, its))
        for system, title in _SYSTEMS.items():
            axes.plot(sizes, [_mean(runs, system) for runs in its.values()], "o-", ms=4, label=title.replace("`", ""))
        axes.set(title=name, xscale="log")
        axes.set_xticks(sizes, list(its))
        axes.minorticks_off()
    figure.supxlabel("Labelled rows a class")
    figure.supylabel("Test accuracy, %")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(_SYSTEMS), frameon=False)
    figure.savefig(path, dpi=90)
