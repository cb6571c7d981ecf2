"""Renders the model card from a model's config and its run's report. The wording is in `model_cards/template.md`."""

import re
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import jinja2
from huggingface_hub import EvalResult, ModelCardData

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.folder import (
    CARD_DATA_FILE,
    CARD_FILE,
    METRICS_FILE,
    PLAN_FILE,
    WEIGHTS_FILE,
    json_file,
    with_checksum,
)
from lightning_swem.artifact.hub import DatasetName, source_name
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import (
    METRIC_TITLES,
    RunReport,
    class_scores,
    describe_interval,
    describe_scores,
    format_metric,
    format_share,
)
from lightning_swem.core.escaping import code, code_block, table

_MOST_LABELS = 200
_SOURCE_FIELDS = ("data", "vectors", "base_model", "teacher")  # an older checkpoint may hold whole paths in these


def with_report(artifact: Artifact, parameters: int, report: RunReport) -> Artifact:
    """Add to a model's files its card, the report behind that, and any scores and plan."""
    files = card_files(artifact.config, parameters, len(artifact.files[WEIGHTS_FILE]), report)
    if report.evaluations or report.command:
        files[METRICS_FILE] = json_file(report.metrics)
    if report.plan is not None:
        files[PLAN_FILE] = json_file(report.plan)
    return Artifact({**artifact.files, **files})


def card_files(config: Config, parameters: int, weight_bytes: int, report: RunReport) -> dict[str, bytes]:
    """Return the card, and the file from which it can be rendered again."""
    report = replace(report, plan=None, search=None, construction=None if report.command else report.construction)
    public = asdict(report, dict_factory=_public_fields)
    return {
        CARD_FILE: model_card(config, parameters, weight_bytes, RunReport.from_dict(public)),
        CARD_DATA_FILE: json_file({"parameters": parameters, "report": public}),
    }


def _public_fields(fields: list[tuple[str, object]]) -> dict[str, object]:
    """Cut a dataclass's fields to what the card shows of them."""
    public = dict(fields)
    for name, value in fields:
        if name in _SOURCE_FIELDS and isinstance(value, str):
            public[name] = source_name(value)
        elif name == "class_counts" and isinstance(value, list):
            public[name] = value[:_MOST_LABELS]
    return public


def model_card(config: Config, parameters: int, weight_bytes: int, report: RunReport) -> bytes:
    """Render the card from a report that names no folders, as `card_files` makes it."""
    name = f"SWEM-{config.pooling}" if config.encoder == "swem" else config.encoder.upper()
    labels = [code(str(label)) for label in config.labels[:_MOST_LABELS]]
    dataset = DatasetName.parse(report.training and report.training.data)
    scores_are_outdated = report.calibration and not config.task.is_exclusive  # calibrating changed the answers
    metadata = ModelCardData(
        model_name=name,
        library_name="transformers",
        pipeline_tag="feature-extraction" if config.is_embedder else "text-classification",
        tags=["lightning-swem", config.encoder],
        datasets=[dataset.repo_id] if dataset else None,
        eval_results=None if config.is_embedder or scores_are_outdated else _eval_results(report) or None,
    )
    counts = {split: evaluation.class_counts for split, evaluation in report.evaluations.items()}
    class_split = next(filter(counts.get, ("test", *counts)), None)
    teacher_rows = report.teacher and report.teacher_table()
    card = _template().render(
        metadata=metadata.to_yaml(),
        name=name,
        config=config,
        parameters=parameters,
        weight_bytes=weight_bytes,
        labels=labels,
        report=report,
        score_table=_score_table(report),
        teacher_table=teacher_rows and table(teacher_rows[0], teacher_rows[1:]),
        class_split=class_split,
        class_table=class_split and _class_table(labels, counts[class_split]),
    )
    return with_checksum(card)


@cache
def _template() -> jinja2.Template:
    package = Path(__file__).parents[1]
    # A wheel holds the template inside the package, and a checkout beside it.
    loader = jinja2.FileSystemLoader([package / "model_cards", package.parent / "model_cards"])
    environment = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(code=code, code_block=code_block, scores=describe_scores, percent=format_share)
    environment.filters["count"] = "{:,.0f}".format
    return environment.get_template("template.md")


def _score_table(report: RunReport) -> str:
    evaluations = report.evaluations
    names = [name for name in METRIC_TITLES if any(name in evaluation.scores for evaluation in evaluations.values())]
    titles = [title[0].upper() + title[1:] for title in map(METRIC_TITLES.__getitem__, names)]
    rows = []
    for split, evaluation in evaluations.items():
        data = code(evaluation.data) if evaluation.data else ""
        scores = [format_metric(name, evaluation.scores[name]) if name in evaluation.scores else "" for name in names]
        rows.append([report.title(split), data, f"{evaluation.rows:,}" if evaluation.rows else "", *scores])
        if intervals := evaluation.intervals:
            ends = [describe_interval(name, intervals[name]) if name in intervals else "" for name in names]
            rows.append(["95% interval", "", "", *ends])
    return table(["Split", "Data", "Rows", *titles], rows)


def _class_table(labels: list[str], class_counts: list[list[float]]) -> str:
    rows = [
        [label, f"{counts[2]:,.0f}", *map(format_share, class_scores(*counts).values())]
        for label, counts in zip(labels, class_counts, strict=False)
    ]
    return table(["Class", "Rows", "Precision", "Recall", "F1"], rows)


def _eval_results(report: RunReport) -> list[EvalResult]:
    """Return the Hub's metadata for the scores on the test splits or, if there is none, on the validation split."""
    results = []
    for split, evaluation in report.evaluations.items():
        if split == "validation" and len(report.evaluations) > 1:
            continue
        data = evaluation.data or "unnamed"
        dataset = DatasetName.parse(data) or DatasetName(re.sub(r"(?a)[^\w.-]+", "-", data).strip("-") or "unnamed")
        results += [
            EvalResult(
                task_type="text-classification",
                metric_type=name,
                metric_value=round(value, 4),
                dataset_name=" ".join(data.encode(errors="replace").decode().split()),
                dataset_type=dataset.repo_id,
                dataset_config=dataset.config,
                dataset_split="cross-validation" if report.folds else dataset.split_for(split),
            )
            for name, value in evaluation.scores.items()
            if name != "agreement"
        ]
    return results
