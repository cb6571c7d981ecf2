"""The command `suggest`, which chooses rows that a model is uncertain about, and that are unlike each other."""

from argparse import Namespace
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lightning_swem.cli import scoring, writing
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Cells
from lightning_swem.distillation.choosing import count_candidates, most_diverse, uncertainty
from lightning_swem.inference.predictor import Predictor


class _Candidate(NamedTuple):
    uncertainty: float
    sides: list[str]  # its text, and any pair
    place: Cells  # any id, and its row's number
    prediction: Cells


def suggest_command(parsed: Namespace) -> None:
    predictor = scoring.load_predictor(parsed)
    if not predictor.artifact.config.task.has_classes:
        raise InputError(f"{parsed.model} predicts a number, and so has no probabilities to tell its uncertainty.")
    count = parsed.rows
    with scoring.open_results(parsed, predictor, writing.LIST_SUFFIXES) as file:
        batches = scoring.input_batches(parsed, predictor, prints_at_once=False)
        candidates, rows = _most_uncertain(predictor, batches, count_candidates(count))
        del candidates[count_candidates(count, rows) :]
        if len(candidates) > count:
            weights, sides, *_ = zip(*candidates, strict=True)
            candidates = [candidates[index] for index in most_diverse(predictor, sides, weights, count, parsed.seed)]
        elif len(candidates) < count:
            notice(f"The {rows:,} rows hold only {len(candidates):,} different texts that are not blank.")
        firsts = [row.sides[0] for row in candidates]
        pairs = [row.sides[1] for row in candidates] if predictor.takes_pairs else None
        names, texts = Split("", firsts, None, pairs, template=predictor.artifact.config.template).text_table()
        columns = ["row", *names, "label", "score"]
        if parsed.id is not None:
            columns.insert(0, "id")
        cells = [[*row.place, *own, *row.prediction] for row, own in zip(candidates, texts, strict=True)]
        writing.write_rows(file, parsed.output, columns, cells)


def _most_uncertain(
    predictor: Predictor, batches: Iterable[scoring.Batch], capacity: int
) -> tuple[list[_Candidate], int]:
    """Return so many distinct rows of a stream of any size, the most uncertain first, and the stream's length."""
    task = predictor.artifact.config.task
    candidates: dict[tuple, _Candidate] = {}  # by their normalised texts, so that a repeat is skipped
    threshold = -1.0  # the uncertainty that a new row must exceed
    rows = 0
    for batch in batches:
        logits = predictor.logits(*batch.sides)
        uncertainties = uncertainty(task, logits)
        indices = np.flatnonzero(uncertainties > threshold).tolist()
        for index, prediction in zip(indices, task.records(logits[indices], predictor.decisions, None), strict=True):
            sides = [side[index] for side in batch.sides]
            key = tuple(" ".join(side.casefold().split()) for side in sides)
            if any(key):
                ids = [batch.ids[index]] if batch.ids else []
                guess = [prediction["label"], prediction["score"]]
                candidates.setdefault(key, _Candidate(uncertainties[index], sides, [*ids, rows + index], guess))
        rows += len(logits)
        if len(candidates) > capacity:
            candidates = dict(sorted(candidates.items(), key=lambda item: -item[1].uncertainty)[:capacity])
            threshold = min(candidate.uncertainty for candidate in candidates.values())
    return sorted(candidates.values(), key=lambda candidate: -candidate.uncertainty), rows
