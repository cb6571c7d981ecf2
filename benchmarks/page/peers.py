"""The comparisons with other classifiers, for the results page and the README."""

from pathlib import Path
from statistics import fmean

from benchmarks.peers.sets import OTHERS, SPELLING, SPELLING_TIMED, TIMED, TWELVE
from benchmarks.stored import JsonObject, load
from lightning_swem.core.escaping import table
from lightning_swem.studies.lab import format_spread, spread

_OURS = {"ours": "lightning-swem", "vectors": "With 300-d vectors"}
_RIVALS = {"fasttext": "fastText, tuned", "tfidf": "TF-IDF + SVM", "model2vec": "model2vec"}
_SYSTEMS = _OURS | _RIVALS
_SPELLING_SYSTEMS = {"ours": "lightning-swem", "fasttext": "fastText, character n-grams", "svm": "Character SVM"}
_SPELLING_HEADLINES = {  # the datasets that a column averages, and whether their test texts have typos
    "Surnames": (["surnames"], False),
    "113 languages": (["langid_tatoeba"], False),
    "736 tags": (["cooking"], False),
    "1,377 job titles": (["job_titles"], False),
    "64 intents, with typos": (["hwu64"], True),
    "Russian, Korean, Arabic": (["rusentiment", "nsmc_ko", "tweets_ar"], False),
}


def _accuracies(system: str, dataset: str) -> list[float]:
    """Return one accuracy for each seed."""
    if system in _RIVALS:
        return [load("peers-rivals")["sets"][dataset][system]]
    return load("peers-ours")["sets"][dataset]["none" if system == "ours" else system]


def _mean_accuracy(system: str) -> JsonObject:
    by_seed = zip(*(_accuracies(system, dataset) for dataset in TWELVE), strict=True)
    return spread(list(map(fmean, by_seed)))


def _spelling_accuracies(system: str, dataset: str, has_typos: bool) -> list[float]:
    """Return one accuracy for each seed."""
    name = "peers-spelling-ours" if system == "ours" else "peers-spelling-rivals"
    return [with_typos if has_typos else plain for plain, with_typos in load(name)["sets"][dataset][system]]


def _throughput(timing: JsonObject, job: str) -> float:
    return timing["test_rows"] / timing["scoring"][job]


def headline() -> str:
    """Return the README's table. Its timings are all from one run, so that they can be compared."""
    yelp = load("peers-speed")["sets"]["yelp_polarity"]
    rows = [
        ["Mean test accuracy, 12 datasets", *(f"{_mean_accuracy(system)['mean']:.1%}" for system in _SYSTEMS)],
        ["Training", *(f"{yelp['fit'][system]:.1f} s" for system in _SYSTEMS)],
        ["Texts/s, one thread", *(f"{round(_throughput(yelp, system), -3):,.0f}" for system in _SYSTEMS)],
    ]
    return table(["", *_SYSTEMS.values()], rows)


def command_headline() -> str:
    """Return the README's words on the whole command: only a ratio, since its seconds are from another run."""
    yelp = load("command")["sets"]["yelp_polarity"]
    return f"{yelp['fasttext'] / yelp['ours']:.1f} times as fast as fastText's"


def spelling_headline() -> str:
    def cell(system: str, datasets: list[str], has_typos: bool) -> str:
        means = [fmean(_spelling_accuracies(system, dataset, has_typos)) for dataset in datasets]
        return f"{fmean(means):.1%}"

    rows = [
        [title, *(cell(system, *column) for column in _SPELLING_HEADLINES.values())]
        for system, title in _SPELLING_SYSTEMS.items()
    ]
    return table(["", *_SPELLING_HEADLINES], rows)


def _accuracy() -> str:
    systems = _RIVALS | _OURS | {"distilled": "With distilled MiniLM"}

    def row(dataset: str) -> list[str]:
        return [dataset, *(format_spread(spread(_accuracies(system, dataset))) for system in systems)]

    means = ["**Mean**", *(f"**{format_spread(_mean_accuracy(system))}**" for system in systems)]
    return table(["", *systems.values()], [*map(row, TWELVE), means, *map(row, OTHERS)])


def _losses() -> str:
    """List the datasets on which a rival beats our model without vectors."""
    losses = []
    for dataset in (*TWELVE, *OTHERS):
        ours = fmean(_accuracies("ours", dataset))
        leads = {rival: 100 * (fmean(_accuracies(rival, dataset)) - ours) for rival in _RIVALS}
        best = max(leads, key=leads.__getitem__)
        if leads[best] >= 0.05:
            losses.append(f"{dataset} ({_RIVALS[best].split(',')[0]}, by {leads[best]:.1f})")
    return ", ".join(losses) or "none of them"


def _by_dataset(columns: dict[str, dict[str, str]]) -> str:
    """Lay out a table from each dataset's cells, which are keyed by their rows' titles."""
    titles = next(iter(columns.values()))
    return table(["", *columns], [[title, *(cells[title] for cells in columns.values())] for title in titles])


def _speedup(seconds: dict[str, float], job: str) -> str:
    return "" if job == "fasttext" else f" ({seconds['fasttext'] / seconds[job]:.2f}x)"


def _fit(timing: JsonObject, job: str) -> str:
    return f"{timing['fit'][job]:.1f} s{_speedup(timing['fit'], job)}"


def _scoring(timing: JsonObject, job: str) -> str:
    return f"{round(_throughput(timing, job), -2):,.0f}{_speedup(timing['scoring'], job)}"


def _microseconds(seconds: dict[str, float], job: str) -> str:
    return f"{1e6 * seconds[job]:.1f} µs{_speedup(seconds, job)}"


def _speed(timing: JsonObject) -> dict[str, str]:
    return {
        "**Fit**: lightning-swem": _fit(timing, "ours"),
        "With 300-d vectors": _fit(timing, "vectors"),
        "With `--epochs 1`": f"{_fit(timing, 'one_epoch')}, at {timing['one_epoch_accuracy']:.1%}",
        "Beside a busy process": f"{timing['fit']['busy']:.1f} s",
        **{f"Fit: {title}": _fit(timing, job) for job, title in _RIVALS.items()},
        "**Texts/s**: lightning-swem": _scoring(timing, "ours"),
        "On two threads": _scoring(timing, "two_threads"),
        "With 300-d vectors, on one": _scoring(timing, "vectors"),
        **{f"Texts/s: {title}": _scoring(timing, job) for job, title in _RIVALS.items()},
        "**One short text per call**: `predict`": _microseconds(timing["one_text"], "ours"),
        "`predict`, with 300-d vectors": _microseconds(timing["one_text"], "vectors"),
        "fastText's `predict`": _microseconds(timing["one_text"], "fasttext"),
        "**New process to first prediction**": f"{timing['first_prediction']['ours']:.2f} s",
        "model2vec's": f"{timing['first_prediction']['model2vec']:.2f} s",
    }


def _latency(timing: JsonObject) -> dict[str, str]:
    return {
        "**Per text in a batch, one thread**": _microseconds(timing["batch"], "ours"),
        "fastText": _microseconds(timing["batch"], "fasttext"),
        "**One short text per call**: `predict_proba`": _microseconds(timing["one_text"], "predict_proba"),
        "Our fastText module's `predict(k=-1)`": _microseconds(timing["one_text"], "module"),
        "fastText's `predict(k=-1)`": _microseconds(timing["one_text"], "fasttext"),
        "**First prediction, no kernels cached**: `Predictor`": f"{timing['start']['predictor']:.2f} s",
        "The `predict` command": f"{timing['start']['command']:.2f} s",
        "`import numpy` alone": f"{timing['start']['numpy']:.2f} s",
    }


def _compression(timing: JsonObject) -> dict[str, str]:
    def cell(result: JsonObject) -> str:
        before_and_after = zip(result["bytes"], result["accuracy"], strict=True)
        return " to ".join(f"{size / 1e6:.2f} MB at {accuracy:.2%}" for size, accuracy in before_and_after)

    return {title: cell(timing["compressed"][system]) for system, title in _OURS.items()}


def _subwords(timing: JsonObject) -> dict[str, str]:
    def cell(seconds: dict[str, float]) -> str:
        return f"{seconds['tokenizers'] / seconds['first']:.1f}x, then {seconds['tokenizers'] / seconds['again']:.0f}x"

    return {f"`{name}`": cell(seconds) for name, seconds in timing["subwords"].items()}


def _bandwidth(timing: JsonObject) -> dict[str, str]:
    titles = {
        "memory": "Reading 1 GB in order",
        "random_rows": "Pooling random rows of a 1 GB table",
        "real_texts": "Pooling the test texts",
    }
    return {title: f"{timing['bytes_per_second'][job] / 1e9:.1f} GB/s" for job, title in titles.items()}


def _whole_command(seconds: dict[str, float]) -> dict[str, str]:
    return {
        "`lightning-swem train`": f"{seconds['ours']:.1f} s{_speedup(seconds, 'ours')}",
        "fastText, tuned": f"{seconds['fasttext']:.1f} s",
    }


def _second_run(result: JsonObject) -> str:
    titles = {"reading": "Reading the rows", "whole": "The whole command"}
    rows = [[title, *(f"{seconds:.1f} s" for seconds in result[part])] for part, title in titles.items()]
    return table([f"{result['rows']:,} rows, {result['bytes'] / 1e6:.0f} MB", "First run", "Second run"], rows)


def _start(result: JsonObject) -> str:
    titles = {"first": "With no kernels cached", "later": "Later runs"}
    rows = [
        [title, f"{result['seconds'][run]:.1f} s", f"{result['times_torch'][run]:.1f}"] for run, title in titles.items()
    ]
    return table(["", "The whole command", 'In times of `python -c "import torch"`'], rows)


def _spelling_accuracy() -> str:
    def cell(system: str, dataset: str) -> str:
        plain = _spelling_accuracies(system, dataset, has_typos=False)
        with_typos = _spelling_accuracies(system, dataset, has_typos=True)
        return f"{format_spread(spread(plain))} / {100 * fmean(with_typos):.1f}"

    ours = load("peers-spelling-ours")["sets"]
    rows = [
        [dataset, *(cell(system, dataset) for system in _SPELLING_SYSTEMS), f"{ours[dataset]['bytes'] / 1e6:.1f}"]
        for dataset in SPELLING
    ]
    return table(["", *_SPELLING_SYSTEMS.values(), "Our folder, MB"], rows)


def _spelling_speed(timing: JsonObject) -> dict[str, str]:
    return {
        "**Fit**: lightning-swem": _fit(timing, "ours"),
        "Fit: fastText": _fit(timing, "fasttext"),
        "**Texts/s**: lightning-swem": _scoring(timing, "ours"),
        "Texts/s: fastText": _scoring(timing, "fasttext"),
        "**One text per call**: `predict`": _microseconds(timing["one_text"], "ours"),
        "fastText's `predict`": _microseconds(timing["one_text"], "fasttext"),
    }


def parts() -> dict[str, str]:
    speed = load("peers-speed")
    latency = load("peers-scoring")
    command = load("command")
    spelling = load("peers-spelling-speed")
    rivals = load("peers-rivals")["sets"]
    return {
        "peers_versions": ", ".join(f"{name} {version}" for name, version in speed["versions"].items()),
        "peers_accuracy": _accuracy(),
        "peers_losses": _losses(),
        "peers_processor": speed["processor"],
        "peers_epochs": " and ".join(str(rivals[name]["fasttext_settings"]["epoch"]) for name in TIMED),
        "peers_speed": _by_dataset({name: _speed(speed["sets"][name]) for name in TIMED}),
        "peers_compressed": _by_dataset({name: _compression(speed["sets"][name]) for name in TIMED}),
        "peers_subwords": _by_dataset({name: _subwords(speed["sets"][name]) for name in TIMED}),
        "peers_bandwidth": _by_dataset({name: _bandwidth(speed["sets"][name]) for name in TIMED}),
        "latency_processor": latency["processor"],
        "latency": _by_dataset({name: _latency(timing) for name, timing in latency["sets"].items()}),
        "command_processor": command["processor"],
        "whole_command": _by_dataset({name: _whole_command(command["sets"][name]) for name in TIMED}),
        "second_run": _second_run(command["large_file"]),
        "start_processor": command["start"]["processor"],
        "start": _start(command["start"]),
        "spelling_accuracy": _spelling_accuracy(),
        "spelling_processor": spelling["processor"],
        "spelling_speed": _by_dataset({name: _spelling_speed(spelling["sets"][name]) for name in SPELLING_TIMED}),
    }


def save_plot(path: Path) -> None:
    """Plot each system's mean accuracy against its scoring speed."""
    from matplotlib.figure import Figure

    yelp = load("peers-speed")["sets"]["yelp_polarity"]
    figure = Figure(figsize=(7, 3.4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for system, title in _SYSTEMS.items():
        point = (_throughput(yelp, system), 100 * _mean_accuracy(system)["mean"])
        axes.plot(*point, "o", markersize=8, color="C0" if system in _OURS else "gray")
        offset = -16 if system == "model2vec" else 8  # its label would cover fastText's
        axes.annotate(title, point, (0, offset), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Yelp reviews a second, on one thread", ylabel="Mean test accuracy, 12 datasets (%)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    figure.savefig(path)
