"""VLAE against both averaging baselines: their scores, and how soon they get there (the VLAE paper's table 2)."""

from collections.abc import Sequence
from statistics import fmean
from time import perf_counter
from typing import Any

from matplotlib.figure import Figure

from lightning_swem.artifact.markdown import table
from lightning_swem.core.errors import InputError
from lightning_swem.studies.lab import Lab, outcomes, summarise
from lightning_swem.studies.presentation import points, score_title
from lightning_swem.studies.significance import Outcomes, describe_test, paired_bootstrap

_NEAR = 0.005  # on a level curve, the best epoch itself is a matter of chance


def measure(lab: Lab, encoders: Sequence[str] = ("avg-small", "avg-large", "vlae")) -> dict[str, Any]:
    lab.refuse("search", "group", because="it follows one run's macro-F1")
    lab.options.setdefault("metric", "macro_f1")
    results: dict[str, Any] = {}
    tested: dict[str, list[Outcomes]] = {}
    for name, settings in lab.model_settings(encoders).items():
        runs: list[dict[str, Any]] = []
        for seeded in lab.seeded(settings):
            corpus, curve = lab.corpus(seeded), list[dict[str, float]]()
            corpus.labelled("validation")
            fitted, record = lab.train(name, seeded, corpus, [_recorder(curve)])
            runs.append(record | {"curve": curve, "converged": _first_near_best(curve)})
            tested.setdefault(name, []).append(outcomes(fitted))
        means = {key: fmean(run["converged"][key] for run in runs) for key in ("epoch", "seconds")}
        results[name] = {"features": fitted.module.feature_dim, "converged": means, **summarise(runs)}
    return {"encoders": results, "bootstrap": paired_bootstrap(tested)}


def _recorder(curve: list[dict[str, float]]) -> Any:
    """As in the paper, the clock starts only when the head does: after word2vec, the codebook and the autoencoder."""
    from lightning.pytorch.callbacks import LambdaCallback

    starts: list[float] = []

    def after_step(trainer: Any, module: Any, *unused: Any) -> None:
        if not starts and module.model.head.output.weight.grad is not None:
            starts.append(perf_counter())

    def after_validation(trainer: Any, module: Any) -> None:
        if trainer.state.fn == "fit" and starts:
            steps = trainer.num_training_batches / trainer.accumulate_grad_batches
            point = {"epoch": trainer.global_step / steps, "seconds": perf_counter() - starts[0]}
            curve.append(point | {"macro_f1": float(trainer.callback_metrics["val_macro_f1"])})

    return LambdaCallback(on_train_batch_end=after_step, on_validation_end=after_validation)


def _first_near_best(curve: list[dict[str, float]]) -> dict[str, float]:
    if not curve:
        raise InputError("The Trainer's options left no validation, so there is no curve to follow.")
    best = max(point["macro_f1"] for point in curve)
    return next(point for point in curve if point["macro_f1"] >= best - _NEAR)


def describe(result: dict[str, Any]) -> str:
    header = ["Encoder", "Features", score_title("macro_f1"), "Epochs to converge", "Seconds to converge"]
    rows = []
    for name, its in result["encoders"].items():
        converged = [f"{mean:.1f}" for mean in its["converged"].values()]
        rows.append([name, f"{its['features']:,}", points(its["test"]["macro_f1"]), *converged])
    note = (
        f"A run has converged when it first comes within {100 * _NEAR:g} points of its own best on validation. The "
        "seconds leave out word2vec, the codebook and the autoencoder."
    )
    return "\n\n".join([table(header, rows), describe_test(result["bootstrap"]), note])


def draw(result: dict[str, Any], figure: Figure) -> None:
    panels = dict(zip(("epoch", "seconds"), figure.subplots(1, 2, sharey=True), strict=True))
    for key, axes in panels.items():
        for index, (name, encoder) in enumerate(result["encoders"].items()):
            for place, run in enumerate(encoder["runs"]):
                places, scores = zip(*((point[key], 100 * point["macro_f1"]) for point in run["curve"]), strict=True)
                axes.plot(places, scores, f"C{index}.-", linewidth=1, markersize=3, label=None if place else name)
        axes.grid(alpha=0.3)
    panels["epoch"].set(xlabel="Epochs (a line for each seed)", ylabel=score_title("macro_f1", "validation"))
    panels["seconds"].set(xlabel="Seconds of training the head")
    panels["epoch"].legend()
