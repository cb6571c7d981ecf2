"""The command `filter`."""

import gc
import hashlib
import sys
from argparse import Namespace

from lightning_swem import __version__
from lightning_swem.cli import scoring
from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.data.overwriting import refuse_overwriting
from lightning_swem.kernels.runtime import usable_cpus
from lightning_swem.runs.process import few_collections
from lightning_swem.tools.filtering.corpus import Shard, find_shards
from lightning_swem.tools.filtering.job import find_layout, run_workers
from lightning_swem.tools.filtering.judge import Judge, Rule
from lightning_swem.tools.filtering.output import REJECTED, Counts, Output, earlier_layout


def filter_command(parsed: Namespace) -> None:
    with few_collections():
        rule = Rule(tuple(parsed.keep), parsed.min_score, parsed.text, parsed.text_pair, parsed.prefix)
        judge = Judge(scoring.load_predictor(parsed), rule)
        gc.freeze()  # or collections would copy the pages that the workers share
    shards = find_shards(parsed.inputs, parsed.output)
    output = _plan_output(parsed, judge, shards)
    failures: dict[str, InputError] = {}  # by shard; one that cannot be read stops no other

    def record(shard: Shard, result: Counts | InputError) -> None:
        if isinstance(result, InputError):
            failures[shard.name] = result
            if len(shards) > 1:
                notice(str(result))
            return
        done[shard.name] = result
        if not sys.stderr.isatty():  # a terminal has a progress bar instead
            place = f"Shard {len(done) + len(failures):,} of {len(shards):,}"
            say(f"{place}, {shard.name}: kept {result.kept:,} of {result.rows:,}.", sys.stderr)

    with output.claim(shards):
        done = output.resume(shards)
        if done:
            notice(f"An earlier run has done {len(done):,} of the {len(shards):,} shards.")
        try:
            if waiting := [shard for shard in shards if shard.name not in done]:
                run_workers(waiting, judge, output, parsed.workers or usable_cpus(), record)
        except (KeyboardInterrupt, OSError) as error:
            error.add_note("The same command resumes after the shards that are done.")
            raise
    if done:
        _report(parsed, sum(map(done.__getitem__, sorted(done)), Counts()), len(done))
    if failures:
        first = failures[min(failures)]
        raise InputError(f"{first} Shards that were not filtered: {len(failures):,} of {len(shards):,}.")


def _plan_output(parsed: Namespace, judge: Judge, shards: list[Shard]) -> Output:
    """Settle the columns that are read and added, and refuse an output that would overwrite an input."""
    model = judge.predictor.artifact
    request = _fingerprint(model.checksum, judge.rule)
    layout = earlier_layout(parsed.output, request, shards) or find_layout(shards, judge)
    job = _fingerprint(model.checksum, judge.kept_labels, parsed.min_score, layout)
    output = Output(parsed.output, job, request, layout)
    written = (path for shard in shards for path in output.paths(shard))
    refuse_overwriting(*written, data=[shard.path for shard in shards], models=[model.folder])
    for wanted, name in zip(judge.names, layout.names, strict=True):
        if name != wanted:
            notice(f"The rows have a {wanted!r} already, which is kept; the model's is added as {name!r}.")
    return output


def _fingerprint(*facts: object) -> str:
    return hashlib.sha256(repr((__version__, *facts)).encode()).hexdigest()


def _report(parsed: Namespace, counts: Counts, shards: int) -> None:
    for fault in counts.faults:
        notice(fault)
    if counts.renamed:
        notice(
            f"In {counts.renamed:,} of the rows the name of an added key was taken, "
            "so there the model's has predicted_ before it; --prefix gives names that are free in every row."
        )
    if parsed.keep and parsed.min_score is None:
        notice("Without --min-score, --keep only adds its label's score, and drops no row.")
    bad_rows = f"; the bad rows are in {parsed.output / REJECTED}" if counts.bad else ""
    say(
        f"Read {_count_of(counts.rows, 'row')} in {_count_of(shards, 'shard')}: kept {counts.kept:,}, "
        f"dropped {counts.rows - counts.kept - counts.bad:,}, set aside {counts.bad:,} as bad.\n"
        f"Saved to {parsed.output}{bad_rows}"
    )


def _count_of(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
