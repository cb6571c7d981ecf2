"""The results page's sections on teachers and the labelling loop, and the plot of learning curves."""

from pathlib import Path
from statistics import fmean, median

from benchmarks.labelling import SUGGESTED
from benchmarks.stored import JsonObject, load
from lightning_swem.core.escaping import table
from lightning_swem.studies.lab import format_spread, spread

_SYSTEMS = {
    "ours": "lightning-swem",
    "unlabeled": "With `--unlabeled`",
    "tfidf": "TF-IDF + SVM",
    "fasttext": "fastText",
}
Runs = list[JsonObject]  # one for each seed or draw of rows


def _sets(part: str) -> JsonObject:
    return load(f"teaching-{part}")["sets"]


def _points(runs: Runs, key: str) -> str:
    return format_spread(spread([run[key] for run in runs]))


def _mean(runs: Runs, key: str) -> float:
    return 100 * fmean(run[key] for run in runs)


def _distillation() -> str:
    curves = _sets("curve")
    rows = []
    for name, result in _sets("encoder").items():
        few_shot = [_points(result["few"], model) for model in ("teacher", "student")]
        zero_shot = [f"{100 * result['none'][model]:.1f}" for model in ("teacher", "student")]
        rows.append([name, _points(curves[name]["10"], "ours"), *few_shot, *zero_shot])
    return table(["", "No teacher", "Teacher", "Student", "Teacher, zero-shot", "Student, zero-shot"], rows)


def _distillation_speed() -> str:
    def two_digits(value: float) -> str:
        return f"{float(f'{value:.2g}'):,.0f}"

    rows = []
    for name, result in _sets("speed").items():
        speeds = [two_digits(result[model]) for model in ("teacher", "student")]
        rows.append([name, *speeds, f"{result['student'] / result['teacher']:,.0f}", f"{result['bytes'] / 1e6:.0f}"])
    return table(["", "Teacher, rows/s", "Student", "Ratio", "Student's folder, MB"], rows)


def _learning_curve() -> str:
    curves = list(_sets("curve").values())
    sizes = list(curves[0])
    rows = [
        [title, *(f"{fmean(_mean(curve[size], system) for curve in curves):.1f}" for size in sizes)]
        for system, title in _SYSTEMS.items()
    ]
    return table(["Rows per class", *sizes], rows)


def _losses(system: str, rival: str) -> str:
    """List where the system trails the rival by half a point or more."""
    losses = []
    for name, curve in _sets("curve").items():
        for size, runs in curve.items():
            gap = _mean(runs, rival) - _mean(runs, system)
            if gap >= 0.5:
                losses.append(f"{name} at {size} ({gap:.1f})")
    return ", ".join(losses) or "none"


def _audit(sets: dict[str, Runs]) -> str:
    rows = [
        [
            name,
            *(f"{runs[0][count]:,}" for count in ("rows", "flipped")),
            format_spread(spread([run["found"] / run["flipped"] for run in runs])),
            format_spread(spread([run["mended"] / run["found"] for run in runs])),
            f"{median(run['seconds'] for run in runs):.0f}",
        ]
        for name, runs in sets.items()
    ]
    return table(["", "Rows", "Flipped (k)", "Precision at k", "Of those, corrected", "Seconds"], rows)


def _suggest(sets: dict[str, Runs]) -> str:
    rows = [
        [
            name,
            f"{SUGGESTED[name]} + {SUGGESTED[name]}",
            *(_points(runs, kind) for kind in ("start", "random", "suggested")),
            f"{sum(run['suggested'] > run['random'] for run in runs)} of {len(runs)}",
        ]
        for name, runs in sets.items()
    ]
    return table(["", "Rows", "Before", "Random rows", "Suggested rows", "Seeds won"], rows)


def _calibrate(sets: dict[str, Runs]) -> str:
    def row(title: str, runs: Runs) -> list[str]:
        with_answers = [run for run in runs if run["precision"] is not None]
        precision = _points(with_answers, "precision") if with_answers else ""
        return [title, _points(runs, "coverage"), precision, f"{fmean(run['calibration_error'] for run in runs):.3f}"]

    rows = [
        row(f"{name}, {stage}", [run[stage] for run in runs])
        for name, runs in sets.items()
        for stage in ("before", "after")
    ]
    return table(["", "Coverage", "Precision", "Calibration error"], rows)


def parts() -> dict[str, str]:
    classifier = _sets("classifier")
    labelling = load("labelling")
    return {
        "distillation": _distillation(),
        "distillation_speed": _distillation_speed(),
        "distillation_processor": load("teaching-speed")["processor"],
        "sst2_teacher": f"{_mean(classifier['sst2'], 'teacher'):.1f}",
        "sst2_student": _points(classifier["sst2"], "student"),
        "sst2_with_vectors": _points(classifier["with_vectors"], "student"),
        "learning_curve": _learning_curve(),
        "behind_tfidf": _losses("ours", "tfidf"),
        "unlabeled_losses": _losses("unlabeled", "ours"),
        "labelling_audit": _audit(labelling["audit"]),
        "labelling_suggest": _suggest(labelling["suggest"]),
        "labelling_calibrate": _calibrate(labelling["calibrate"]),
        "labelling_processor": labelling["processor"],
    }


def save_plot(path: Path) -> None:
    """Plot each dataset's test accuracy against its labelled rows."""
    from matplotlib.figure import Figure

    figure = Figure((10, 5.4), layout="constrained")
    for axes, (name, curve) in zip(figure.subplots(2, 4).flat, _sets("curve").items(), strict=True):
        sizes = list(map(int, curve))
        for system, title in _SYSTEMS.items():
            axes.plot(sizes, [_mean(runs, system) for runs in curve.values()], "o-", ms=4, label=title.replace("`", ""))
        axes.set(title=name, xscale="log")
        axes.set_xticks(sizes, list(curve))
        axes.minorticks_off()
    figure.supxlabel("Labelled rows a class")
    figure.supylabel("Test accuracy, %")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(_SYSTEMS), frameon=False)
    figure.savefig(path, dpi=90)
