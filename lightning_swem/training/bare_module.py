"""What a run's own loop trains in place of a `TextModule`: the same collaborators, without Lightning's hooks."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import torch

from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import RunReport, Speed
from lightning_swem.core.labels import Label
from lightning_swem.data.corpus import Corpus
from lightning_swem.tasks import task_of
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import publishing, steps
from lightning_swem.training.batches import Batches
from lightning_swem.training.builder import Builder, classifier_of
from lightning_swem.training.journal import Journal
from lightning_swem.training.scorekeeper import Figures, Scorekeeper
from lightning_swem.training.threads import lent_threads


class BareModule:
    """A new classifier for a corpus. Its `construction` is the call that makes such a module, for the card."""

    is_embedder = False

    def __init__(self, builder: Builder, corpus: Corpus, construction: str) -> None:
        builder.take_task(None, corpus)
        self.model = classifier_of(builder.for_training(builder.start(None), corpus, None))
        self.builder, self.journal, self._corpus, self._construction = builder, Journal(), corpus, construction

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self.builder.tokenizer

    @property
    def labels(self) -> list[Label] | None:
        return self.builder.labels

    def threads(self) -> AbstractContextManager[None]:
        """Meanwhile they are the kernels', unless torch has products to make."""
        return lent_threads() if steps.can_lend_threads(self.model, self.model) else nullcontext()

    @torch.no_grad()
    def score(self, batches: Batches, split: str, calibrates: bool = False) -> Figures:
        """One pass, which is noted for the card."""
        builder, model = self.builder, self.model.eval()
        self.journal.note_weights(model)
        keeper = Scorekeeper(None, model.config, self.labels, calibrates)
        for batch in batches:
            texts, labels = steps.labelled(builder, model, batch)
            logits = steps.logits(model, *steps.ragged(builder, model, texts))
            keeper.add(0, logits, labels, batch.get("sample_weight"), batch.get("groups"))
        figures = keeper.finish()[0]
        self.journal.note_scores(batches, split, figures, task_of(model.config.problem_type))
        return figures

    def run_report(self) -> RunReport:
        return replace(self.journal.report(self.model), construction=self._construction)

    def speed(self) -> Speed | None:
        return self.journal.speed(publishing.bare_artifact(self.model, self.tokenizer), self._corpus)

    def to_artifact(self, report: RunReport, *, timed: bool = True) -> Artifact:
        return self.journal.publish(self.model, self.tokenizer, report, self._corpus if timed else None)
