"""The tables that set our results beside the SWEM paper's."""

from benchmarks.experiments import EXPERIMENTS
from benchmarks.page import published
from benchmarks.page.claims import MARGIN, claims, smallest_published_size
from benchmarks.stored import JsonObject, load, recipe_score, study
from lightning_swem.artifact.report import METRIC_TITLES
from lightning_swem.core.escaping import table
from lightning_swem.studies.lab import format_spread
from lightning_swem.studies.swem import describe_interpret, low_data_table

_COMPARED = [experiment.recipe for experiment in EXPERIMENTS.values() if experiment.study == "compare"]


def _title(recipe: str, metric: str) -> str:
    return recipe if metric == "accuracy" else f"{recipe}, {METRIC_TITLES[metric]}"


def _beside(ours: JsonObject, theirs: float | None) -> str:
    """Format our score, with the paper's in brackets if it has one."""
    return format_spread(ours) if theirs is None else f"{format_spread(ours)} ({theirs:.1f})"


def _training_rows(result: JsonObject) -> str:
    return f"{result['runs'][0]['training_rows']:,}"


def _recipes() -> str:
    rows = []
    for recipe, metric in published.SCORES:
        count = load(f"paper-{recipe}")["rows"]["train"]
        share = count / published.TRAINING_ROWS[recipe]
        ours = recipe_score(f"paper-{recipe}", metric)
        theirs = published.best_swem(recipe, metric)
        extent = "complete" if share > 0.99 else f"{share:.0%} sample"
        gap = f"{100 * ours['mean'] - theirs:+.1f}" if share > 0.99 else ""
        default = format_spread(recipe_score(f"default-{recipe}", metric))
        rows.append([_title(recipe, metric), f"{count:,}", extent, format_spread(ours), f"{theirs:.1f}", gap, default])
    header = ["Recipe", "Training rows", "Data", "`--preset paper`", "The paper", "Difference", "Default model"]
    return table(header, rows)


def _encoders() -> str:
    rows = []
    for recipe in _COMPARED:
        result = study(f"compare-{recipe}")
        encoders = result["encoders"]
        metric = result["metric"]
        theirs = published.SCORES[recipe, metric]
        cells = [_beside(encoders[name]["test"][metric], theirs[name]) for name in published.ENCODERS]
        rows.append([_title(recipe, metric), _training_rows(encoders["cnn"]), *cells])
    return table(["Recipe", "Rows", *published.ENCODERS], rows)


def _costs() -> str:
    rows = []
    for name, encoder in study("compare-yahoo")["encoders"].items():
        parameters = encoder["parameters"]
        size = f"{parameters['without_tables']:,}"
        seconds = f"{encoder['seconds']:.1f}"
        if name in published.COSTS:
            their_size, their_seconds = published.COSTS[name]
            size += f" ({their_size})"
            seconds += f" ({their_seconds})"
        rows.append([name, f"{parameters['composition']:,}", size, seconds, f"{encoder['seconds_per_epoch']:.1f}"])
    return table(["Encoder", "Compositional parameters", "All but embeddings", "Seconds", "Per epoch"], rows)


def _word_order() -> str:
    rows = []
    for name, experiment in EXPERIMENTS.items():
        if experiment.study != "word-order":
            continue
        result = study(name)
        ours = [result["original"]["test"]["accuracy"], result["shuffled"]["test"]["accuracy"], result["drop"]]
        if result["encoder"] == "lstm":
            original, shuffled = published.WORD_ORDER[experiment.recipe]
            cells = ["LSTM", *map(_beside, ours, (original, shuffled, original - shuffled))]
        else:
            cells = ["Default SWEM", *map(format_spread, ours)]
        rows.append([experiment.recipe, _training_rows(result["original"]), *cells])
    return table(["Recipe", "Rows", "Encoder", "Original", "Shuffled", "Drop"], rows)


def _dimensions() -> str:
    curve = study("dimensions-yahoo")["dimensions"]
    cells = [_beside(point["test"]["accuracy"], published.DIMENSIONS[point["width"]]) for point in curve]
    return table(["Dimensions", *(f"{point['width']:,}" for point in curve)], [["Accuracy", *cells]])


def parts() -> dict[str, str]:
    return {
        "processor": load("compare-yahoo")["machine"]["processor"],
        "margin": f"{MARGIN:g}",
        "claims": table(["The paper's claim", "Here", "Measured"], claims(_COMPARED)),
        "recipes": _recipes(),
        "encoders": _encoders(),
        "costs": _costs(),
        "word_order": _word_order(),
        "published_low_data": ", ".join(f"{name} {score:.1f}" for name, score in published.LOW_DATA.items()),
        "smallest_yahoo": _training_rows(smallest_published_size("yahoo")["swem"]),
        "low_data_yahoo": low_data_table(study("low-data-yahoo")),
        "low_data_snli": low_data_table(study("low-data-snli")),
        "dimensions": _dimensions(),
        "interpret": describe_interpret(study("interpret-yahoo")),
    }
