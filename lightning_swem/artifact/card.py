"""The model card, from a model's config and the run that trained it. Its words are in `model_cards/template.md`."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from huggingface_hub import EvalResult, ModelCardData

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.markdown import code, code_block, table, with_checksum
from lightning_swem.artifact.names import DatasetName, source_name
from lightning_swem.artifact.report import METRIC_TITLES, RunReport, class_figures, format_metric, format_share

_PACKAGE = Path(__file__).parents[1]
_MOST_LABELS = 200


def model_card(config: Config, parameters: int, weight_bytes: int, report: RunReport) -> bytes:
    encoder, embedder = config.encoder, config.is_embedder
    name = f"SWEM-{config.pooling}" if encoder == "swem" else encoder.upper()
    labels = [code(str(label)) for label in config.labels]
    on_hub = DatasetName.parse(report.training and report.training.data)
    metadata = ModelCardData(
        model_name=name,
        library_name="transformers",
        pipeline_tag="feature-extraction" if embedder else "text-classification",
        tags=["lightning-swem", encoder],
        datasets=[on_hub.repo_id] if on_hub else None,
        eval_results=None if embedder else _eval_results(report) or None,
    )
    counted = [split for split, evaluation in report.evaluations.items() if evaluation.class_counts]
    class_split = "test" if "test" in counted else next(iter(counted), None)
    card = _template().render(
        metadata=metadata.to_yaml(),
        name=name,
        config=config,
        parameters=parameters,
        weight_bytes=weight_bytes,
        labels=labels[:_MOST_LABELS],
        more_labels=max(0, len(labels) - _MOST_LABELS),
        report=report,
        score_table=_score_table(report),
        teacher_table=report.teacher and table((rows := report.beside_teacher())[0], rows[1:]),
        class_split=class_split and report.title(class_split),
        class_table=class_split and _class_table(labels[:_MOST_LABELS], report.evaluations[class_split].class_counts),
    )
    return with_checksum(card)


def addressed_to(card: bytes, repo_id: str, revision: str | None) -> bytes:
    """The card, with its examples loading from the Hub rather than from the folder that it lies in."""
    address = json.dumps(repo_id) + (f", revision={json.dumps(revision)}" if revision else "")
    call = rb'^(\w+ = (?:\w+\.from_pretrained\(|pipeline\("text-classification", ))"\."'
    return re.sub(call, lambda match: match[1] + address.encode(), card, flags=re.MULTILINE)


@cache
def _template() -> jinja2.Template:
    # A wheel holds it inside the package; a checkout, beside it.
    loader = jinja2.FileSystemLoader([_PACKAGE / "model_cards", _PACKAGE.parent / "model_cards"])
    environment = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(code=code, code_block=code_block, source=_source)
    environment.filters.update(count="{:,.0f}".format, percent="{:.1%}".format)
    return environment.get_template("template.md")


def _source(name: str) -> str:
    """Cut here too, because the notes in an older checkpoint may hold a whole path."""
    return code(source_name(name))


def _score_table(report: RunReport) -> str:
    names = [name for name in METRIC_TITLES if any(name in part.scores for part in report.evaluations.values())]
    titles = [title[0].upper() + title[1:] for title in map(METRIC_TITLES.__getitem__, names)]
    rows = [
        [report.title(split), _source(part.data) if part.data else "", f"{part.rows:,}"]
        + [format_metric(name, part.scores[name]) if name in part.scores else "" for name in names]
        for split, part in report.evaluations.items()
    ]
    return table(["Split", "Data", "Rows", *titles], rows)


def _class_table(labels: list[str], class_counts: list[list[float]]) -> str:
    rows = [
        [label, f"{counts[2]:,.0f}", *map(format_share, class_figures(*counts).values())]
        for label, counts in zip(labels, class_counts, strict=False)
    ]
    return table(["Class", "Rows", "Precision", "Recall", "F1"], rows)


def _eval_results(report: RunReport) -> list[EvalResult]:
    """Those of the test splits or, if there is none, of the validation split."""
    splits = [split for split in report.evaluations if split != "validation"] or list(report.evaluations)
    results = []
    for split in splits:
        data = source_name(report.evaluations[split].data or "unnamed")
        on_hub = DatasetName.parse(data)
        identifier = on_hub.repo_id if on_hub else re.sub(r"[^\w.-]+", "-", data, flags=re.ASCII).strip("-")
        dataset: dict[str, Any] = {
            "dataset_name": " ".join(data.encode(errors="replace").decode().split()),
            "dataset_type": identifier or "unnamed",
            "dataset_config": on_hub and on_hub.config,
            "dataset_split": "cross-validation" if report.folds else on_hub.split_for(split) if on_hub else split,
        }
        results += [
            EvalResult(task_type="text-classification", metric_type=name, metric_value=round(value, 4), **dataset)
            for name, value in report.evaluations[split].scores.items()
            if name != "agreement"
        ]
    return results
