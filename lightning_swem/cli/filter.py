"""Score a corpus of shards, and keep the rows that pass."""

import argparse
import gc
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_swem.cli import scoring
from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice

if TYPE_CHECKING:
    from lightning_swem.tools.filtering.corpus import Shard
    from lightning_swem.tools.filtering.job import Outcome


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_model_argument(parser)
    kinds = "a file, glob or folder of shards: JSON Lines or plain lines, compressed or not, or Parquet"
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help=kinds)
    parser.add_argument("--output", metavar="DIR", type=Path, required=True, help="the folder for the new shards")
    keep = "add this label's probability, in place of the top label; repeat it for that of any of several"
    parser.add_argument("--keep", metavar="LABEL", action="append", default=[], help=keep)
    parser.add_argument("--min-score", metavar="P", type=float, help="drop the rows whose score is below this")
    parser.add_argument("--workers", metavar="N", type=int, help="cores to use (default: all)")
    scoring.add_text_arguments(parser)
    parser.add_argument("--prefix", metavar="TEXT", default="", help="to put before the added columns' names")
    parsed = parser.parse_intermixed_args(arguments)
    if parsed.workers is not None and parsed.workers < 1:
        raise InputError(f"--workers must be 1 or more, not {parsed.workers}.")
    if parsed.min_score is not None and not math.isfinite(parsed.min_score):
        raise InputError(f"--min-score must be a number, not {parsed.min_score}.")

    with _without_garbage_collection():
        from lightning_swem.inference.predictor import Predictor
        from lightning_swem.kernels.runtime import usable_cpus
        from lightning_swem.tools.filtering.job import filter_corpus
        from lightning_swem.tools.filtering.judge import Judge, Rule

        predictor = Predictor.from_pretrained(parsed.model, threads=1, revision=parsed.revision)
        rule = Rule(tuple(parsed.keep), parsed.min_score, parsed.text, parsed.text_pair, parsed.prefix)
        judge = Judge(predictor, rule)
        cores = parsed.workers or usable_cpus()
    outcome = filter_corpus(judge, parsed.inputs, parsed.output, cores, _log)
    if outcome.done:
        _report(outcome, parsed)
    if outcome.failed:
        first = outcome.failed[min(outcome.failed, key=lambda shard: shard.name)]
        raise InputError(f"{first} Shards that were not filtered: {len(outcome.failed):,} of {outcome.shards:,}.")


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Freeze the libraries' objects. Collecting among them slows the start, and copies pages that workers share."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


def _log(shard: "Shard", outcome: "Outcome") -> None:
    """Report a shard that has ended. A terminal has a progress bar in place of the counts."""
    if shard in outcome.failed and outcome.shards > 1:
        notice(str(outcome.failed[shard]))
    if shard in outcome.done and not sys.stderr.isatty():
        counts = outcome.done[shard]
        place = f"Shard {len(outcome.done) + len(outcome.failed):,} of {outcome.shards:,}"
        say(f"{place}, {shard.name}: kept {counts.kept:,} of {counts.rows:,}.", sys.stderr)


def _report(outcome: "Outcome", parsed: argparse.Namespace) -> None:
    from lightning_swem.tools.filtering.output import REJECTED

    counts = outcome.counts
    for fault in counts.faults:
        notice(fault)
    if counts.renamed:
        effect = "so there the model's has predicted_ before it; --prefix gives names that are free in every row"
        notice(f"In {counts.renamed:,} of the rows the name of an added key was taken, {effect}.")
    if parsed.keep and parsed.min_score is None:
        notice("Without --min-score, --keep only adds its label's score, and drops no row.")
    read = f"Read {_count_of(counts.rows, 'row')} in {_count_of(len(outcome.done), 'shard')}"
    say(f"{read}: kept {counts.kept:,}, dropped {counts.dropped:,}, set aside {counts.bad:,} as bad.")
    bad_rows = f"; the bad rows are in {parsed.output / REJECTED}" if counts.bad else ""
    say(f"Saved to {parsed.output}{bad_rows}")


def _count_of(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
