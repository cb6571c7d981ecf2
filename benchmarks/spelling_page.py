"""The results page's section on spelling, other languages and many labels, and the README's table of it."""

from statistics import fmean
from typing import Any

from benchmarks.peers.sets import SPELLING, SPELLING_TIMED
from benchmarks.stored import load
from lightning_swem.artifact.markdown import table
from lightning_swem.studies.lab import spread
from lightning_swem.studies.presentation import points

_SYSTEMS = {"ours": "lightning-swem", "fasttext": "fastText, with letters", "svm": "Character SVM"}
_HEADLINES = {  # the sets that are averaged, and whether with typos
    "Surnames": (["surnames"], False),
    "113 languages": (["langid_tatoeba"], False),
    "736 tags": (["cooking"], False),
    "1,377 job titles": (["job_titles"], False),
    "64 intents, with typos": (["hwu64"], True),
    "Russian, Korean, Arabic": (["rusentiment", "nsmc_ko", "tweets_ar"], False),
}


def _accuracies(system: str, dataset: str, typos: bool) -> list[float]:
    """One for each seed."""
    sets = load(f"peers-spelling-{'ours' if system == 'ours' else 'rivals'}")["sets"]
    return [run[typos] for run in sets[dataset][system]]


def headline() -> str:
    def cell(system: str, datasets: list[str], typos: bool) -> str:
        return f"{fmean(fmean(_accuracies(system, dataset, typos)) for dataset in datasets):.1%}"

    rows = [[title, *(cell(system, *column) for column in _HEADLINES.values())] for system, title in _SYSTEMS.items()]
    return table(["", *_HEADLINES], rows)


def _accuracy() -> str:
    def cell(system: str, dataset: str) -> str:
        plain, mistyped = (_accuracies(system, dataset, typos) for typos in (False, True))
        return f"{points(spread(plain))} / {100 * fmean(mistyped):.1f}"

    sizes = {name: f"{its['bytes'] / 1e6:.1f}" for name, its in load("peers-spelling-ours")["sets"].items()}
    rows = [[dataset, *(cell(system, dataset) for system in _SYSTEMS), sizes[dataset]] for dataset in SPELLING]
    return table(["", *_SYSTEMS.values(), "Our folder, MB"], rows)


def _speed() -> str:
    def seconds(timing: dict[str, Any], job: str) -> str:
        return f"{timing['fit'][job]:.1f} s ({timing['fit']['fasttext'] / timing['fit'][job]:.2f})"

    def rate(timing: dict[str, Any], job: str) -> str:
        ratio = timing["scoring"]["fasttext"] / timing["scoring"][job]
        return f"{round(timing['test_rows'] / timing['scoring'][job], -2):,.0f} ({ratio:.2f})"

    jobs = {
        "**Fit**: lightning-swem": (seconds, "ours"),
        "With `--no-refit`": (seconds, "no_refit"),
        "Fit: fastText, with letters": (seconds, "fasttext"),
        "**Texts a second**: lightning-swem": (rate, "ours"),
        "Texts a second: fastText, with letters": (rate, "fasttext"),
    }
    timings = load("peers-spelling-speed")["sets"]
    rows = [[title, *(cell(timings[name], job) for name in SPELLING_TIMED)] for title, (cell, job) in jobs.items()]
    return table(["", *SPELLING_TIMED], rows)


def parts() -> dict[str, str]:
    processor = load("peers-spelling-speed")["processor"]
    return {"spelling_accuracy": _accuracy(), "spelling_speed": _speed(), "spelling_processor": processor}
