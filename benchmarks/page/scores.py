"""The results page's sections on how true the printed scores are, on tables, and on very many labels."""

from statistics import fmean

from benchmarks.stored import JsonObject, load
from benchmarks.validation import PRECISION
from lightning_swem.core.escaping import table
from lightning_swem.studies.lab import format_spread, spread

_TABLES = {
    "github_issues": "github_issues: title, body; repo",
    "new_repositories": "The same, each repository left out in turn (macro-F1)",
    "debian_packages": "debian_packages: description, package; architecture, size",
    "library_classes": "library_classes: title; publisher, kind, year",
}


def _input_row(title: str, case: JsonObject) -> list[str]:
    if case["printed"] is None:
        return [title, "none, and why", "", f"{100 * case['new']:.1f}"]
    low, high = case["interval"]
    return [title, f"{100 * case['printed']:.1f}", f"{100 * low:.1f} to {100 * high:.1f}", f"{100 * case['new']:.1f}"]


def _promises(outcomes: list[JsonObject | None]) -> list[object]:
    """Return how many were refused and broken, and the others' mean coverage."""
    given = list(filter(None, outcomes))
    broken = sum(outcome["precision"] < PRECISION for outcome in given)
    return [len(outcomes) - len(given), broken, f"{100 * fmean(outcome['coverage'] for outcome in given):.0f}"]


def _draws_row(name: str, size: str, draws: list[JsonObject]) -> list[object]:
    covered = sum(draw["interval"][0] <= draw["new"] <= draw["interval"][1] for draw in draws)
    unbounded = _promises([draw["unbounded"] for draw in draws])[1:] if "unbounded" in draws[0] else ["", ""]
    return [name, f"{int(size):,}", covered, *_promises([draw["promised"] for draw in draws]), *unbounded]


def _printed_scores() -> dict[str, str]:
    inputs = [_input_row(*item) for item in load("validation-inputs").items()]
    draws = [_draws_row(name, *item) for name, sizes in load("validation-draws").items() for item in sizes.items()]
    header = ["", "Rows", "Interval covers", "Refused", "Broken", "Coverage", "Without a bound: broken", "Coverage"]
    return {
        "printed_inputs": table(["", "Printed", "Its interval", "On new rows"], inputs),
        "printed_draws": table(header, draws),
        **{f"rare_{name}": f"{rows:,}" for name, rows in load("validation-rare_labels").items()},
    }


def tables_headline() -> str:
    def row(name: str) -> list[str]:
        result = load(f"tables-{name}")
        theirs = f"{100 * result['scikit_learn']:.1f}" if "scikit_learn" in result else ""
        return [_TABLES[name], format_spread(spread(result["ours"])), theirs]

    return table(["Texts; features", "lightning-swem", "scikit-learn"], map(row, _TABLES))


def _tables() -> dict[str, str]:
    abstention = load("tables-library_classes")["abstention"]
    return {
        "tables": tables_headline(),
        "levels_coverage": f"{abstention['coverage']:.1%}",
        "levels_precision": f"{abstention['precision']:.1%}",
        "levels_depths": ", ".join(f"{share:.0%}" for share in abstention["by_level"]),
    }


def _costs(part: str, titles: list[str]) -> str:
    header = ["", "Precision at 1", "At 5", "Training, CPU s", "Peak GB", "Model, MB", "Texts/s"]
    rows = [
        [
            title.format(**run),
            *(f"{100 * run[f'precision_at_{k}']:.1f}" for k in (1, 5)),
            f"{run['cpu_seconds']:.0f}",
            f"{run['peak_bytes'] / 1e9:.1f}",
            f"{run['model_bytes'] / 1e6:.0f}",
            f"{round(run['texts_per_second'], -2):,.0f}",
        ]
        for title, run in zip(titles, load(f"many-labels-{part}")["runs"], strict=True)
    ]
    return table(header, rows)


def subjects_headline() -> str:
    return _costs("subjects", ["lightning-swem", "Omikuji"])


def _many_labels() -> dict[str, str]:
    return {
        "subjects": subjects_headline(),
        "subjects_processor": load("many-labels-subjects")["processor"],
        "synthetic_labels": _costs("synthetic", ["{rows:,} rows, {labels:,} labels"] * 2),
    }


def parts() -> dict[str, str]:
    return _printed_scores() | _tables() | _many_labels()
