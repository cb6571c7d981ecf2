"""The results page's section on a cascade."""

from statistics import fmean, median

from benchmarks.cascade import AGREEMENT, PILES
from benchmarks.stored import JsonObject, load
from lightning_swem.core.escaping import table
from lightning_swem.studies.lab import format_spread, spread

_TEACHERS = {"open": "names them", "closed": "gives old classes", "closed_from_start": "the same, from the first row"}
Runs = list[JsonObject]


def _points(runs: Runs, key: str) -> str:
    return format_spread(spread([run[key] for run in runs]))


def _outcome(runs: Runs) -> list[str]:
    kept = sum(run["agreement"] >= AGREEMENT for run in runs)
    return [_points(runs, "saved"), _points(runs, "agreement"), f"{kept} of {len(runs)}"]


def _alarms(runs: Runs) -> list[int]:
    return [run["alarm_after"] for run in runs if run["alarm_after"]]


def _steady(sets: JsonObject) -> str:
    rows = []
    for name, result in sets.items():
        runs = result["steady"]
        traffics = {f"{runs[0]['rows']:,}": runs, "100,000": [run["long"] for run in runs]}
        for size, served in traffics.items():
            alarms = f"{len(_alarms(served))} of {len(served)}"
            rows.append([name, f"{PILES[name]:,}", size, _points(runs, "alone"), *_outcome(served), alarms])
    return table(["", "Pile", "Traffic", "Model alone", "Calls saved", "Agreement", "Kept", "False alarm"], rows)


def _drift(sets: JsonObject) -> str:
    rows = []
    for name, result in sets.items():
        for key, title in _TEACHERS.items():
            runs = [run[key] for run in result["drift"]]
            alarms = _alarms(runs)
            delay = f"{median(alarms):,.0f} ({max(alarms):,})" if alarms else ""
            rows.append([name, title, f"{len(alarms)} of {len(runs)}", delay, *_outcome(runs)])
    return table(["", "The teacher", "Alarm", "Rows until it, median (most)", "Calls saved", "Agreement", "Kept"], rows)


def parts() -> dict[str, str]:
    results = load("cascade")
    runs = [run for result in results["sets"].values() for run in result["steady"]]
    return {
        "cascade_steady": _steady(results["sets"]),
        "cascade_drift": _drift(results["sets"]),
        "cascade_microseconds": f"{fmean(run['microseconds'] for run in runs):.1f}",
        "cascade_processor": results["processor"],
    }
