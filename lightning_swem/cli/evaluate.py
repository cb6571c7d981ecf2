"""The command `evaluate`, and the scoring of labelled rows that `audit` and `calibrate` share with it."""

import itertools
import math
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lightning_swem.artifact.report import class_scores
from lightning_swem.cli import evaluation_report, scoring, writing
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import positive_index
from lightning_swem.core.notices import notice, progress, recorded_notices
from lightning_swem.data.corpus import unseen_notice
from lightning_swem.data.related import row_keys, scoring_units
from lightning_swem.data.sources import name_of
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Record
from lightning_swem.inference.explanation import piece_strengths
from lightning_swem.inference.predictor import Predictor, for_rendered, shortlists_of
from lightning_swem.tasks.calibration import Decisions
from lightning_swem.tasks.classes import ClassTask
from lightning_swem.tasks.diagnosis import Diagnosis
from lightning_swem.tasks.labels import ClassIndex, Targets, every_label
from lightning_swem.tasks.metrics import MetricState, ScoredRows
from lightning_swem.tasks.shortlists import scored_rows
from lightning_swem.tasks.taxonomy import Taxonomy
from lightning_swem.tools.comparison import compare, summarise
from lightning_swem.tools.mistakes import Mistakes, tabulate

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_ROWS_FOR_UNKNOWN_RATE = 10_000


class Trial(NamedTuple):
    """A model with the rows as it reads them, and their targets and any positive class under its own labels."""

    predictor: Predictor
    split: Split
    targets: Targets
    positive: int | None

    def take(self, rows: list[int]) -> "Trial":
        """Keep some rows. If none has the positive class, they have no F1 and nothing to rank."""
        targets = self.targets.take(np.array(rows))
        has_positive = self.positive is not None and targets.counts()[self.positive]
        return Trial(self.predictor, self.split.take(rows), targets, self.positive if has_positive else None)

    @property
    def decisions(self) -> Decisions:
        """The model's, with any hierarchy extended by the unseen labels, whose upper levels it may get right."""
        decisions = self.predictor.decisions
        separator = self.predictor.artifact.config.hierarchy
        return (
            replace(decisions, taxonomy=Taxonomy([*decisions.labels, *self.targets.unseen], separator))
            if separator
            else decisions
        )

    def score(self, mistakes: Mistakes | None = None, diagnosis: Diagnosis | None = None) -> MetricState:
        predictor, split, targets, positive = self
        groups = split.group_indices()
        metrics = split.task.metric_state(self.decisions, positive)
        for rows, scored in score_batches(predictor, split, targets, all_logits=positive is not None):
            metrics.update(scored, None if groups is None else groups[rows])
            if diagnosis:
                diagnosis.add(scored)
            if mistakes:
                mistakes.add(rows, scored, predictor.decisions)
        return metrics


def evaluate_command(parsed: Namespace) -> None:
    plot = parsed.plot
    errors = parsed.errors
    report = parsed.report
    predictor = scoring.load_predictor(parsed)
    positive = positive_index(parsed.positive_label or predictor.positive_label, predictor.labels)
    if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(f"--plot needs a name that ends in {', '.join(_PLOT_SUFFIXES)}.")
    outputs = list(filter(None, (plot, errors, report)))
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("Two of --plot, --errors and --report both name one file; give each a file of its own.")
    threshold = scoring.chosen_threshold(parsed, predictor)
    baseline = parsed.baseline and for_rendered(Predictor.from_pretrained(parsed.baseline, threads=parsed.threads))
    for model in filter(None, (predictor, baseline)):
        sources = scoring.protect_inputs(model, parsed.data, *outputs)

    with (
        writing.open_output(plot, _PLOT_SUFFIXES, sources) as plot_file,
        writing.open_output(errors, writing.LIST_SUFFIXES, sources) as errors_file,
        writing.open_output(report, writing.HTML_SUFFIXES, sources) as report_file,
    ):
        split = scoring.read_labelled(parsed, predictor)
        with recorded_notices() as caveats:
            split = note_repeats(predictor, split, "these scores are too good for new texts")
            if _has_one_group(split):
                notice(f"The rows of {split.name} are all of one group, so the intervals say nothing of other groups.")
            trial = Trial(predictor, split, targets_for(predictor, split), positive)
            rival = _baseline_trial(parsed, baseline, trial) if baseline else None
        mistakes = Mistakes(split.task)
        result = measure(*trial, threshold, mistakes if errors or report or rival else None)
        if rival:
            _add_comparison(result, trial, mistakes, rival)
        if split.slices:
            result.update(by=parsed.by, slices=list(_score_slices(trial, rival)))
        if errors:
            writing.write_rows(errors_file, errors, *tabulate(mistakes.in_file_order(), split, "predicted"))
        if plot:
            evaluation_report.draw(result, plot_file, plot.suffix.lower()[1:], split.task.is_exclusive)
        if report:
            page = evaluation_report.render_page(
                result=result,
                arguments=parsed,
                caveats=caveats,
                trial=trial,
                mistakes=mistakes.found,
                name_of=name_of,
                piece_strengths=piece_strengths,
            )
            writing.write(report_file, page)
    # This comes last, so that the files exist even if the reader, such as `head`, stops early.
    if parsed.json:
        writing.write_json(sys.stdout.buffer, [result])
    else:
        writing.write(sys.stdout.buffer, evaluation_report.describe(result))


def _baseline_trial(parsed: Namespace, baseline: Predictor, trial: Trial) -> Trial:
    """It may read other columns, but the rows keep their labels and their blocks, which pairs the scores."""
    model, split, _, positive = trial
    # Beside a model of one label, one of several counts by its top label. fastText's loss "ova" is often used so.
    is_comparable = baseline.task == model.task or (
        split.task.is_exclusive and baseline.artifact.config.task.has_classes
    )
    if not (baseline.labels and is_comparable and baseline.takes_pairs == model.takes_pairs):
        raise InputError(
            f"{parsed.baseline} cannot be the baseline: it must have labels and the model's task, {model.task}, "
            f"and take {'pairs' if model.takes_pairs else 'single texts'}."
        )
    own = split
    columns = baseline.artifact.config.columns
    has_own_columns = not parsed.text and columns not in (None, model.artifact.config.columns, split.columns)
    if has_own_columns:
        notice("The baseline was trained on other columns, so the data is read again for it; --text overrules that.")
    if has_own_columns or baseline.artifact.config.template != split.template:
        names = {role: ",".join(split.columns[role]) for role in (["label"] if has_own_columns else ["label", "text"])}
        own = scoring.read_labelled(Namespace(**vars(parsed) | names), baseline)
        if len(own) != len(split):
            raise InputError(f"The baseline finds {len(own):,} rows, not {len(split):,}; name one text with --text.")
    note_repeats(baseline, own, "the baseline, which trained on them, looks better than it is")
    index = ClassIndex(baseline.labels)
    if positive is not None:
        positive = index[model.labels[positive]]
    targets = targets_for(baseline, split, "The baseline")
    split = replace(split, texts=own.texts, pairs=own.pairs)
    return Trial(baseline, split, targets, None if index.unseen else positive)


def _add_comparison(result: Record, trial: Trial, mistakes: Mistakes, rival: Trial) -> None:
    """Add what `compare` gives, with the rows that were fixed and broken, and the classes whose F1 moved."""
    rival_mistakes = Mistakes(rival.split.task)
    rival_metrics = rival.score(rival_mistakes)
    result |= compare(trial.score(), rival_metrics)
    before = rival_mistakes.errors()
    after = mistakes.errors()
    result["difference"].update(fixed=len(before - after), broken=len(after - before))
    if classes := result.get("classes"):
        counts = rival_metrics.class_counts
        # The rows tell which classes are the same, in whatever order or type each model has them.
        places = dict(zip(trial.targets.as_sets().ids, rival.targets.as_sets().ids, strict=True))
        both = [classes[place] | {"baseline_f1": class_scores(*counts[other])["f1"]} for place, other in places.items()]
        result["difference"]["classes"] = sorted(filter(_movement, both), key=_movement, reverse=True)


def _movement(entry: Record) -> float:
    """Weigh a class's change by its rows, or else classes of one row would lead."""
    return abs(entry["f1"] - entry["baseline_f1"]) * entry["rows"]


def _score_slices(trial: Trial, rival: Trial | None) -> Iterator[Record]:
    """Score one value's rows at a time, the commonest first, since a `MetricState` for each might not fit in memory."""
    rows_by_value = defaultdict(list)
    for row, cell in enumerate(trial.split.slices or ()):
        for value in dict.fromkeys(every_label([cell])) or [None]:  # a row with a list counts under each item
            rows_by_value[value].append(row)
    for value, rows in sorted(rows_by_value.items(), key=lambda item: -len(item[1])):
        metrics = trial.take(rows).score()
        comparison = compare(metrics, rival.take(rows).score()) if rival else {}
        yield {"value": value, **summarise(metrics), **comparison}


def _has_one_group(split: Split) -> bool:
    return len(set(split.groups or ())) == 1


def note_repeats(predictor: Predictor, split: Split, effect: str) -> Split:
    """Say if the model has trained on some of these rows. Return the split with its `keys`."""
    keys = row_keys(split)
    seen = predictor.artifact.seen_rows
    if seen and (repeats := seen.count_repeats(int(seen.contains(keys).sum()), len(split))):
        rows = f"{repeats:,} of the {len(split):,} rows of {split.name}"
        notice(f"About {rows} repeat a training row, apart from any links and numbers, so {effect}.")
    return replace(split, keys=keys)


def targets_for(predictor: Predictor, split: Split, who: str = "The model") -> Targets:
    """Return the split's targets under the model's labels, with a notice about labels that the model lacks."""
    targets = split.targets(predictor.labels)
    if targets.unseen:
        notice(who + unseen_notice(split, targets).removeprefix("The model"))
    return targets


def score_batches(
    predictor: Predictor, split: Split, targets: Targets, all_logits: bool = False
) -> Iterator[tuple[np.ndarray, ScoredRows]]:
    """Yield each batch's rows, as indices into the split, with their targets and their logits or any shortlist's."""
    numbered_rows = zip(split.sides_by_row(), itertools.count())
    # One group cannot show how groups vary, so its intervals are for more of its own rows.
    units = scoring_units(replace(split, groups=None) if _has_one_group(split) else split)
    listed = 0 if all_logits else predictor.artifact.config.shortlist
    with progress("Scoring", len(split)) as bar:
        for batch in scoring.group_rows(numbered_rows, listed or len(predictor.labels)):
            texts, numbers = zip(*batch, strict=True)
            sides = list(zip(*texts, strict=True))
            rows = np.array(numbers)
            weights = np.ones(len(rows))
            if listed:
                shortlists = shortlists_of(predictor, sides[0])
                scored = scored_rows(split.task, shortlists, targets.take(rows).as_indices(), weights, units[rows])
                yield rows, scored._replace(logits=shortlists[..., 0])
            else:
                yield rows, ScoredRows(predictor.logits(*sides), targets[rows], weights, units[rows])
            bar.update(len(batch))


def measure(
    predictor: Predictor,
    split: Split,
    targets: Targets,
    positive: int | None,
    threshold: float | None,
    mistakes: Mistakes | None = None,
) -> Record:
    """Return the object that `evaluate --json` prints, and add the wrong rows to any `mistakes`."""
    task = split.task
    trial = Trial(predictor, split, targets, positive)
    diagnosis = Diagnosis(task, trial.decisions, threshold) if isinstance(task, ClassTask) else None
    metrics = trial.score(mistakes, diagnosis)

    sample = split.texts[:: math.ceil(len(split) / _ROWS_FOR_UNKNOWN_RATE)]
    result = summarise(metrics) | {"unknown_rate": predictor.unknown_rate(sample)}
    if diagnosis is None:
        return result
    labels = [*predictor.labels, *targets.unseen]
    result.update(calibration_error=diagnosis.calibration_error(), calibration_bins=diagnosis.calibration_bins())
    if threshold is not None:
        result["at_threshold"] = diagnosis.at_threshold()
    if levels := diagnosis.levels():
        result["levels"] = levels
    result["classes"] = [
        {"label": label, "rows": int(counts[2]), **class_scores(*counts)}
        for label, counts in zip(labels, metrics.class_counts.tolist(), strict=True)
    ]
    result["confusions"] = [
        {"label": labels[actual], "predicted": labels[predicted], "rows": count}
        for (actual, predicted), count in diagnosis.confusions.most_common()
        if actual != predicted
    ]
    result["precision_coverage"] = diagnosis.precision_coverage()
    return result
