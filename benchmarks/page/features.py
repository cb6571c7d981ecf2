"""The results page's sections on pairs, tasks, the refit, filtering, serving, scale and the kernels."""

from collections.abc import Callable
from statistics import fmean, median

from benchmarks.experiments import PAIR_RECIPES
from benchmarks.stored import JsonObject, load, recipe_score
from benchmarks.tasks import PRECISIONS
from lightning_swem.artifact.report import METRIC_TITLES
from lightning_swem.core.escaping import table
from lightning_swem.studies.lab import format_spread, spread

_PAIR_RUNS = {"default": "Default", "vectors": "With `--vectors`", "paper": "`--preset paper`, with those vectors"}
_PAIR_MODELS = {
    "default": "Default",
    "vectors": "With `--vectors`",
    "searched": "Default, trained on the search's candidates",
}
_SHARD_FORMATS = {"jsonl": "JSON Lines", "jsonl.gz": "gzip", "jsonl.zst": "Zstandard", "parquet": "Parquet"}


def _pairs() -> dict[str, str]:
    stored = load("pairs")
    throughput = stored["pairs_per_second"]
    search = stored["search"]
    scores = [
        [
            f"{recipe}, {METRIC_TITLES[metric]}",
            *(format_spread(recipe_score(f"{run}-{recipe}", metric)) for run in _PAIR_RUNS),
        ]
        for recipe, metric in PAIR_RECIPES.items()
    ]
    speeds = [
        [_PAIR_MODELS[name], f"{seconds:.0f} s", f"{round(throughput[name], -2):,.0f}"]
        for name, seconds in stored["training_seconds"].items()
    ]
    speeds.append(["The cross-encoder ms-marco-MiniLM-L6-v2", "", f"{throughput['cross_encoder']:.0f}"])
    hits = [
        [title, *(f"{100 * search[f'{method}_{name}']:.1f}" for method in ("embed", "reranked"))]
        for name, title in _PAIR_MODELS.items()
    ]
    return {
        "pair_scores": table(["", *_PAIR_RUNS.values()], scores),
        "pair_speed": table(["", "Training", "Pairs/s"], speeds),
        "pair_processor": stored["processor"],
        "pair_search": table(["", "Searching by `embed` vectors", "Reranking TF-IDF's top ten"], hits),
        **{f"pair_{name}": f"{search[name]:,}" for name in ("queries", "known")},
        **{f"pair_{name}": f"{100 * search[name]:.1f}" for name in ("tfidf", "fetched")},
    }


def _task_scores(part: str, case: str, metric: str) -> list[float]:
    """Return one score for each seed."""
    return [run[part][case][metric] for run in load("tasks")["runs"]]


def _percent(scores: list[float]) -> str:
    return format_spread(spread(scores))


def _mean_and_maximum(scores: list[float]) -> str:
    return f"{fmean(scores):.3f} (at most {max(scores):.3f})"


def _task_table(
    part: str, cases: dict[str, str], metrics: dict[str, str], cell: Callable[[list[float]], str] = _percent
) -> str:
    """Lay out a row for each case and a column for each metric. Both map stored keys to titles."""
    rows = [[title, *(cell(_task_scores(part, case, metric)) for metric in metrics)] for case, title in cases.items()]
    return table(["", *metrics.values()], rows)


def _tasks() -> dict[str, str]:
    return {
        "multi_label": _task_table(
            "multi_label",
            {"no vectors": "Default", "vectors": "With `--vectors`"},
            {
                "macro_f1": "Macro-F1",
                "micro_f1": "Micro-F1",
                "precision_at_1": "Precision at 1",
                "recall_at_5": "Recall at 5",
            },
        ),
        "calibration": _task_table(
            "calibration",
            {name: name for name in ("yelp_full", "ag_news")},
            {"before": "Uncalibrated", "after": "Calibrated"},
            _mean_and_maximum,
        ),
        "abstention": _task_table(
            "abstention",
            {"none": "No threshold"} | {str(precision): f"`--precision {precision}`" for precision in PRECISIONS},
            {
                "precision": "Precision",
                "coverage": "Coverage",
                "in_scope_right": "In-scope recall",
                "unseen_abstained": "Out-of-scope abstention",
            },
        ),
        **{f"stars_{metric}": f"{fmean(_task_scores('regression', 'stars', metric)):.3f}" for metric in ("rmse", "r2")},
        "warm_start": _task_table(
            "continuing",
            {
                "saved": "The saved model",
                "mixed": "Warm start on 2,000 rows of all classes",
                "alone": "On only the new class's rows of those",
                "scratch": "From scratch on the 2,000 rows",
            },
            {"old": "Old classes' recall", "new": "New class's recall"},
        ),
    }


def _refit() -> dict[str, str]:
    rows = []
    all_gains = []
    for name, result in load("refit")["sets"].items():
        gains = [100 * (refit - single) for refit, single in zip(result["refit"], result["no_refit"], strict=True)]
        all_gains += gains
        sizes = [f"{result[split]:,}" for split in ("training_rows", "test_rows")]
        gain = f"{fmean(gains):+.1f} ({min(gains):+.1f} to {max(gains):+.1f})"
        rows.append([name, *sizes, _percent(result["no_refit"]), _percent(result["refit"]), gain])
    header = ["", "Training rows", "Test rows", "`--no-refit`", "`--refit`", "Gain (worst to best seed)"]
    return {
        "refit": table(header, rows),
        "refit_gain": f"{fmean(all_gains):.1f}",
        "refit_losses": f"{sum(gain < 0 for gain in all_gains)} of {len(all_gains)}",
    }


def _filtering_row(case: JsonObject) -> list[str]:
    megabytes = case["bytes"] / 1e6
    row = [_SHARD_FORMATS[case["format"]], f"{megabytes:,.0f}"]
    row += [f"{megabytes / case[job]['seconds']:.0f}" if job in case else "" for job in ("ours", "loop", "tuned")]
    return [*row, f"{case['ours']['peak_bytes'] / 1e6:.0f}"]


def _filtering() -> dict[str, str]:
    stored = load("filtering")
    header = ["Shards", "MB", "`filter`, MB/s", "fastText loop, MB/s", "Tuned loop, MB/s", "Our largest process, MB"]
    return {
        "filtering": table(header, map(_filtering_row, stored["cases"])),
        "filtering_machine": f"{stored['cores']} cores ({stored['processor']})",
    }


def _serving() -> dict[str, str]:
    stored = load("serving")
    templates = {
        "service": "`serve`, with {clients} clients: {requests_per_second:,} requests/s, at {median_ms:.0f} ms each "
        "({p99_ms:.0f}). Of {requests:,} requests, with {distinct_answers:,} distinct answers, {lost} were lost and "
        "{wrong} wrong.",
        "open_pipe": "`predict`, one line into an open pipe: {median_ms:.2f} ms ({p99_ms:.2f}).",
        "full_pipe": "`predict` on {rows:,} lines: {pipe_seconds:.1f} s from a pipe, {file_seconds:.1f} s from a file.",
    }
    return {
        "serving": "\n".join(f"- {template.format(**stored[part])}" for part, template in templates.items()),
        "serving_processor": stored["machine"]["processor"],
        "install_megabytes": f"{stored['small_install']['added_bytes'] / 1e6:.0f}",
        "environment_megabytes": f"{stored['small_install']['all_bytes'] / 1e6:.0f}",
    }


def _scale() -> dict[str, str]:
    def costs(run: JsonObject) -> list[str]:
        return [f"{run['seconds']:.0f}", f"{run['private_bytes'] / 1e9:.2f} ({run['resident_bytes'] / 1e9:.2f})"]

    stored = load("scale")
    rows = [
        [size["copies"], f"{size['rows']:,}", f"{size['vocabulary']:,}", *costs(size["train"]), *costs(size["predict"])]
        for size in stored["sizes"]
    ]
    return {
        "scale": table(["Copies", "Rows", "Vocabulary", "`train`, s", "GB", "`predict`, s", "GB"], rows),
        "scale_processor": stored["machine"]["processor"],
        "recipe_seconds": f"{median(run['seconds'] for run in load('default-yelp')['runs']):.0f}",
        "two_devices": format_spread(recipe_score("two-devices-yelp")),
    }


def _kernels() -> dict[str, str]:
    stored = load("speed")
    results = {
        "Tokenizing, against the same rules": stored["tokenizing"]["same_rules"],
        "Tokenizing, against `Whitespace`": stored["tokenizing"]["whitespace_rules"],
        "Training the default model": stored["training"]["default_model"],
        "Training without n-grams": stored["training"]["without_ngrams"],
    }
    rows = []
    for title, result in results.items():
        speeds = [f"{result[side] / 1e6:.2f}" for side in ("tokens_per_second", "baseline_tokens_per_second")]
        lowest, highest = result["ratio_range"]
        rows.append([title, *speeds, f"{result['ratio']:.1f} ({lowest:.1f} to {highest:.1f})"])
    return {
        "speed": table(["", "Million tokens/s", "Baseline", "Ratio"], rows),
        "speed_processor": stored["machine"]["processor"],
    }


def _vlae_costs() -> dict[str, str]:
    (run,) = load("memory-imdb")["runs"]
    rows = [
        [clusters, *(f"{job['tokens_per_second'] / 1e6:.1f} ({job['ratio']:.1f}x)" for job in jobs.values())]
        for clusters, jobs in load("vlae-speed")["clusters"].items()
    ]
    header = ["Clusters", "The kernel, against `embedding_bag`", "`Predictor`, against `transformers`"]
    return {
        "vlae_gigabytes": f"{run['peak_bytes'] / 1e9:.1f}",
        "vlae_minutes": f"{run['seconds'] / 60:.0f}",
        "vlae_speed": table(header, rows),
    }


def parts() -> dict[str, str]:
    return _pairs() | _tasks() | _refit() | _filtering() | _serving() | _scale() | _kernels() | _vlae_costs()
