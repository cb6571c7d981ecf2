"""Write docs/results.md and its plots, from benchmarks/results and the prose in page_template.md."""

from pathlib import Path
from statistics import median
from string import Template
from typing import Any

from benchmarks import (
    command,
    filtering_page,
    imported,
    labelling_page,
    pairs_page,
    peers_page,
    published,
    serving_page,
    spelling_page,
    tasks_page,
    teaching_page,
    vlae_page,
)
from benchmarks.claims import MARGIN, claims, few_rows
from benchmarks.experiments import EXPERIMENTS, ROOT
from benchmarks.stored import load, recipe_score, study
from lightning_swem.artifact.markdown import code, table
from lightning_swem.artifact.report import METRIC_TITLES
from lightning_swem.studies import interpret, low_data
from lightning_swem.studies.presentation import points
from lightning_swem.studies.study import save_plot

PAGE = ROOT / "docs" / "results.md"
PLOTTED = (
    "compare-yahoo",
    "low-data-yahoo",
    "low-data-snli",
    "interpret-yahoo",
    "information-loss-imdb",
    "clusters-imdb",
    "convergence-imdb",
)
_COMPARED = [experiment.recipe for experiment in EXPERIMENTS.values() if experiment.study == "compare"]


def _title(recipe: str, metric: str) -> str:
    return recipe if metric == "accuracy" else f"{recipe}, {METRIC_TITLES[metric]}"


def _beside(ours: dict[str, Any], theirs: float | None) -> str:
    return points(ours) + ("" if theirs is None else f" ({theirs:.1f})")


def _training_rows(result: dict[str, Any]) -> str:
    return f"{result['runs'][0]['training_rows']:,}"


def recipes() -> str:
    rows = []
    for recipe, metric in published.SCORES:
        count, ours = load(f"paper-{recipe}")["rows"]["train"], recipe_score(f"paper-{recipe}", metric)
        share, theirs = count / published.TRAINING_ROWS[recipe], published.best_swem(recipe, metric)
        state = "complete" if share > 0.99 else f"{share:.0%} sample"
        gap = f"{100 * ours['mean'] - theirs:+.1f}" if share > 0.99 else ""
        default = points(recipe_score(f"default-{recipe}", metric))
        rows.append([_title(recipe, metric), f"{count:,}", state, points(ours), f"{theirs:.1f}", gap, default])
    header = ["Recipe", "Training rows", "Data", "`--preset paper`", "The paper", "Difference", "Default model"]
    return table(header, rows)


def comparison() -> str:
    rows = []
    for recipe in _COMPARED:
        found = study(f"compare-{recipe}")
        encoders, metric = found["encoders"], found["metric"]
        cells = [_beside(encoders[name]["test"][metric], its) for name, its in published.SCORES[recipe, metric].items()]
        rows.append([_title(recipe, metric), _training_rows(encoders["cnn"]), *cells])
    return table(["Recipe", "Rows", *published.ENCODERS], rows)


def costs() -> str:
    rows = []
    for name, encoder in study("compare-yahoo")["encoders"].items():
        size, seconds = (f" ({value})" for value in published.COSTS[name]) if name in published.COSTS else ("", "")
        composing, every = (f"{encoder['parameters'][part]:,}" for part in ("composition", "without_tables"))
        times = f"{encoder['seconds']:.1f}{seconds}", f"{encoder['seconds_per_epoch']:.1f}"
        rows.append([name, composing, every + size, *times])
    return table(["Encoder", "Composing parameters", "All but embeddings", "Seconds", "Seconds an epoch"], rows)


def word_order() -> str:
    rows = []
    for name in (name for name, experiment in EXPERIMENTS.items() if experiment.study == "word-order"):
        found, recipe = study(name), EXPERIMENTS[name].recipe
        theirs = published.WORD_ORDER[recipe] if found["encoder"] == "lstm" else None
        ours = found["original"]["test"]["accuracy"], found["shuffled"]["test"]["accuracy"], found["drop"]
        cells = map(_beside, ours, (*theirs, theirs[0] - theirs[1]) if theirs else (None,) * 3)
        rows.append([recipe, "LSTM" if theirs else "Default SWEM", _training_rows(found["original"]), *cells])
    return table(["Recipe", "Encoder", "Rows", "Original", "Shuffled", "Drop"], rows)


def smallest_yahoo() -> str:
    at = few_rows("yahoo")
    scores = (f"{name} {_beside(at[name]['test']['accuracy'], theirs)}" for name, theirs in published.LOW_DATA.items())
    return f"{_training_rows(at['swem'])} rows give {', '.join(scores)}"


def dimensions() -> str:
    curve = study("dimensions-yahoo")["dimensions"]
    cells = [_beside(point["test"]["accuracy"], published.DIMENSIONS[point["width"]]) for point in curve]
    return table(["Dimensions", *(f"{point['width']:,}" for point in curve)], [["Accuracy", *cells]])


def speed() -> str:
    stored = load("speed")
    measured = {
        "Tokenizing, against the same rules": stored["tokenizing"]["same_rules"],
        "Tokenizing, against `Whitespace`": stored["tokenizing"]["whitespace_rules"],
        "Training the default model": stored["training"]["default_model"],
        "Training without n-grams": stored["training"]["without_ngrams"],
    }
    rows = [
        [
            task,
            *(f"{row[side] / 1e6:.2f}" for side in ("tokens_per_second", "baseline_tokens_per_second")),
            "{:.1f} ({:.1f} to {:.1f})".format(row["ratio"], *row["ratio_range"]),
        ]
        for task, row in measured.items()
    ]
    return table(["Task", "Million tokens a second", "Baseline", "Ratio"], rows)


def recipe_seconds() -> str:
    return f"{median(run['seconds'] for run in load('default-yelp')['runs']):.0f}"


def commands() -> str:
    names = [name for name, experiment in EXPERIMENTS.items() if experiment.study]
    return table(["Command", "Seeds"], [[code(load(name)["command"]), len(study(name)["seeds"])] for name in names])


def render() -> str:
    return Template(Path(__file__).with_name("page_template.md").read_text(encoding="utf-8")).substitute(
        processor=load("compare-yahoo")["machine"]["processor"],
        margin=f"{MARGIN:g}",
        claims=table(["The paper's claim", "Here", "Measured"], claims(_COMPARED)),
        recipes=recipes(),
        two_devices=points(recipe_score("two-devices-yelp")),
        comparison=comparison(),
        costs=costs(),
        word_order=word_order(),
        low_data_yahoo=low_data.curve_table(study("low-data-yahoo")),
        low_data_snli=low_data.curve_table(study("low-data-snli")),
        smallest_yahoo=smallest_yahoo(),
        dimensions=dimensions(),
        interpret=interpret.describe(study("interpret-yahoo")),
        speed_processor=load("speed")["machine"]["processor"],
        speed=speed(),
        recipe_seconds=recipe_seconds(),
        commands=commands(),
        **peers_page.parts(),
        **command.parts(),
        **spelling_page.parts(),
        **pairs_page.parts(),
        **teaching_page.parts(),
        **labelling_page.parts(),
        **imported.parts(),
        **filtering_page.parts(),
        **serving_page.parts(),
        **vlae_page.parts(),
        **tasks_page.parts(),
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
    peers_page.save_plot(PAGE.parent / "plots" / "peers.png")
    teaching_page.save_plot(PAGE.parent / "plots" / "few-labels.png")
    for plotted in PLOTTED:
        save_plot(study(plotted), PAGE.parent / "plots" / f"{plotted}.png")
