"""A whole run: from the shards that are named to the counts of their rows."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from lightning_swem import __version__
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.data.overwriting import refuse_overwriting
from lightning_swem.tools.filtering.corpus import Shard, find_shards
from lightning_swem.tools.filtering.formats import layout_of
from lightning_swem.tools.filtering.judge import Judge
from lightning_swem.tools.filtering.output import Counts, Output, earlier_layout
from lightning_swem.tools.filtering.workers import filtered


@dataclass
class Outcome:
    shards: int
    done: dict[Shard, Counts]  # those of earlier runs too
    failed: dict[Shard, InputError] = field(default_factory=dict)

    @property
    def counts(self) -> Counts:
        return sum((self.done[shard] for shard in sorted(self.done, key=lambda shard: shard.name)), Counts())


def filter_corpus(
    judge: Judge,
    inputs: Sequence[str | os.PathLike[str]],
    folder: Path,
    cores: int,
    on_shard: Callable[[Shard, Outcome], None],
) -> Outcome:
    """A shard that cannot be read does not stop the others. `on_shard` is called as each one ends."""
    shards, model = find_shards(inputs, folder), judge.predictor.artifact
    paths = [shard.path for shard in shards]
    request = _fingerprint(model.checksum, judge.rule)
    layout = earlier_layout(folder, request, shards) or layout_of(paths, judge)
    job = _fingerprint(model.checksum, judge.kept_labels, judge.rule.min_score, layout)
    output = Output(folder, job, request, layout)
    written = (path for shard in shards for path in output.paths(shard.name))
    refuse_overwriting(*written, data=paths, models=[model.folder])
    for field_name, name in zip(judge.fields, layout.names, strict=True):
        if name != (wanted := judge.rule.prefix + field_name):
            notice(f"The rows have a {wanted!r} already, which is kept; the model's is added as {name!r}.")

    with output.claimed(shards):
        outcome = Outcome(len(shards), output.resume(shards))
        if outcome.done:
            notice(f"An earlier run has done {len(outcome.done):,} of the {len(shards):,} shards.")
        if not (waiting := [shard for shard in shards if shard not in outcome.done]):
            return outcome
        try:
            with closing(filtered(waiting, judge, output, cores)) as results:
                for shard, result in results:
                    if isinstance(result, InputError):
                        outcome.failed[shard] = result
                    else:
                        outcome.done[shard] = result
                    on_shard(shard, outcome)
        except (KeyboardInterrupt, OSError) as error:
            error.add_note("The same command goes on from the shards that are done.")
            raise
    return outcome


def _fingerprint(*facts: object) -> str:
    return hashlib.sha256(repr((__version__, *facts)).encode()).hexdigest()
