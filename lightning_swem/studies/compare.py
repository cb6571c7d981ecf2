"""Accuracy, parameters and training time of each encoder (the paper's tables 1, 2 and 4 to 6)."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from lightning_swem.artifact.markdown import table
from lightning_swem.studies.lab import MODELS, Lab, summarise
from lightning_swem.studies.presentation import draw_rows, points, score_title


def measure(lab: Lab, encoders: Sequence[str] | None = None) -> dict[str, Any]:
    if encoders is None:  # under the paper's preset, plain "swem" would repeat one of its poolings
        skipped = {"swem"} if lab.options.get("preset") == "paper" else set()
        encoders = [name for name, fixed in MODELS.items() if name not in skipped and fixed["encoder"] != "vlae"]
    results = {}
    for name, settings in lab.model_settings(encoders).items():
        corpus = lab.corpus(settings)

        from lightning_swem.runs.fit import fit

        # Compiling kernels and torch's lazy imports are paid once, so one step on a few rows comes before the clock.
        corpus.splits = {"train": lab.corpus(replace(settings, train_rows=8)).splits["train"]}
        trial = replace(settings, trainer={**settings.trainer, "max_steps": 1})
        if settings.encoder == "vlae":
            trial = replace(trial, clusters=1, code_size=1, codebook=None, autoencoder_steps=1)
        fit(trial, corpus, lab.materials.vectors_for(settings, corpus))
        runs = []
        for seeded in lab.seeded(settings):
            fitted, record = lab.train(name, seeded)
            runs.append(record)
        results[name] = {
            "parameters": _parameters(fitted.module.model),
            "seconds": fmean(run["seconds"] for run in runs),
            "seconds_per_epoch": fmean(run["seconds"] / run["epochs"] for run in runs),
            **summarise(runs),
        }
    return {"encoders": results}


def _parameters(model: Any) -> dict[str, int]:
    """Those that compose words (table 1), and with them those of the head and any per-word layer (table 4)."""
    sizes = {name: weight.numel() for name, weight in model.named_parameters()}
    tables = sizes["swem.embed_tokens.weight"] + sizes.get("ngrams.weight", 0) + sizes.get("lexicon.weight", 0)
    composition = sum(size for name, size in sizes.items() if name.startswith("swem.composition."))
    return {"composition": composition, "without_tables": sum(sizes.values()) - tables, "tables": tables}


def describe(result: dict[str, Any]) -> str:
    first = next(iter(result["encoders"].values()))
    columns = [(split, metric) for split in first if split.startswith("test") for metric in first[split]]
    header = ["Encoder", *(score_title(metric, split) for split, metric in columns)]
    header += ["Composing parameters", "All but tables", "Seconds", "Seconds an epoch"]
    rows = []
    for name, encoder in result["encoders"].items():
        scores = [points(encoder[split][metric]) for split, metric in columns]
        sizes = [f"{encoder['parameters'][part]:,}" for part in ("composition", "without_tables")]
        rows.append([name, *scores, *sizes, f"{encoder['seconds']:.1f}", f"{encoder['seconds_per_epoch']:.2f}"])
    return f"{table(header, rows)}\n\nSeconds are those of `Trainer.fit`: tokenizing, training and validation."


def draw(result: dict[str, Any], figure: Figure) -> None:
    encoders, metric = result["encoders"], result["metric"]
    scores, times = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    draw_rows(scores, {name: encoder["test"][metric] for name, encoder in encoders.items()})
    scores.set_xlabel(score_title(metric))
    times.bar_label(times.barh(list(encoders), [encoder["seconds"] for encoder in encoders.values()], 0.5), fmt=" %.1f")
    times.margins(x=0.2)
    times.set_xlabel("Training time (seconds)")
