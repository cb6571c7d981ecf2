"""Scores that a run measures itself, rather than through the Trainer: across folds, and those of its teacher."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from lightning_swem.artifact.report import Evaluation, TeacherReport
from lightning_swem.core.labels import Label, positive_index
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.splits import Split
from lightning_swem.modeling.model_config import Calibration
from lightning_swem.tasks.decisions import Decisions
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.training import steps
from lightning_swem.training.publishing import timed_rows

if TYPE_CHECKING:
    from lightning_swem.distillation.pseudo_labels import PseudoLabeller
    from lightning_swem.modules.module import TextModule
    from lightning_swem.training.bare_module import BareModule


class Turn(NamedTuple):
    """Rows that were held out, and the user's rows that the model learned from meanwhile."""

    kept: Split
    held: Split


def logits_of(module: "TextModule | BareModule", rows: Split) -> np.ndarray:
    """(rows, labels). They are few, so every rank scores them all."""
    assert module.tokenizer is not None
    texts, model = module.tokenizer.encode(rows.sides()), module.model.eval()
    device = model.swem.embed_tokens.weight.device
    ids, offsets = (torch.from_numpy(array).to(device) for array in (texts.ids, texts.offsets))
    with torch.no_grad():
        return steps.logits(model, ids, offsets).float().cpu().numpy()


def scored(logits: np.ndarray, rows: Split, labels: Sequence[Label]) -> ScoredRows:
    weights = rows.relative_weights()
    return ScoredRows(
        logits, rows.targets(labels)[np.arange(len(rows))], np.ones(len(rows)) if weights is None else weights
    )


def evaluation(
    rows: Split, logits: np.ndarray, labels: list[Label], config: Any, decided_by: Calibration
) -> Evaluation:
    """Each row counts once, whatever its weight."""
    metric_state = rows.task.metric_state(
        Decisions.of(decided_by, labels), positive_index(config.positive_label, labels)
    )
    metric_state.add(scored(logits, rows, labels)._replace(weights=np.ones(len(rows))), rows.group_indices())
    return Evaluation(None, len(rows), metric_state.scores(), metric_state.class_counts.tolist())


def teacher_report(labeller: "PseudoLabeller", corpus: Corpus, turns: Sequence[Turn], config: Any) -> TeacherReport:
    """On the rows that the student was scored on, after learning from the same ones."""
    scorer, classes, scores = labeller.scorer_after(corpus.given_rows), labeller.teacher.classes, {}
    scorings = {"validation": [(labeller.scorer_after(kept), held) for kept, held in turns]} if turns else {}
    names = [name for name in corpus.splits if name == "validation" or name.startswith("test")]
    scorings |= {name: [(scorer, corpus.splits[name])] for name in names if corpus.has_labels(name)}
    for name, parts in scorings.items():
        if not (rows := sum((held for _, held in parts[1:]), start=parts[0][1])).is_pseudo_labelled:
            logits = np.concatenate([score(part) for score, held in parts for part in labeller.parts(held)])
            scores[name] = evaluation(rows, logits, classes, config, Calibration()).scores
    model, sample = labeller.model, timed_rows(corpus)
    assert model is not None
    before = model.seconds
    scorer(sample)
    return TeacherReport(scores, len(sample) / (model.seconds - before), model.hardware)
