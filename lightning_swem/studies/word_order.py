"""What an encoder loses when it is trained on shuffled words (the paper's tables 7 and 8)."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from lightning_swem.artifact.markdown import code, table
from lightning_swem.core.errors import InputError
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.modeling.words import word_starts
from lightning_swem.studies.lab import Lab, outcomes, spread, summarise
from lightning_swem.studies.presentation import draw_rows, points, score_title
from lightning_swem.text.ragged import Ragged

_FLIPS_SHOWN, _CHARACTERS_SHOWN = 20, 300


class ShuffledCorpus(Corpus):
    """The words of each training text are in one random order. Validation and test texts stay as they are."""

    def __init__(self, corpus: Corpus, seed: int) -> None:
        vars(self).update(vars(corpus))
        self._seed = seed

    def ids(self, name: str) -> Ragged:
        texts = super().ids(name)
        if name != "train":
            return texts
        owners = np.repeat(np.arange(len(texts)), np.diff(texts.offsets))
        config = ModelConfig(first_byte_id=self.tokenizer().first_byte_id)
        starts = word_starts(config, torch.tensor(texts.ids), torch.tensor(texts.offsets)).numpy()
        ranks = np.random.default_rng(self._seed).random(len(owners))[starts.cumsum() - 1]  # a word's letters share one
        order = np.lexsort((ranks, owners))
        return Ragged(texts.ids[order], texts.offsets)


def measure(lab: Lab) -> dict[str, Any]:
    settings = lab.settings(encoder="lstm")
    resolved = settings.with_preset()
    ngram_order = resolved.ngram_order if resolved.encoder == "swem" else resolved.ngram_order or 0
    if resolved.encoder in ("swem", "vlae") and resolved.pooling != "hier" and ngram_order in (0, 1):
        advice = "choose lstm, cnn, hier pooling or n-grams"
        raise InputError(f"This {resolved.encoder.upper()} ignores word order already; {advice}.")
    runs: dict[str, list[dict[str, Any]]] = {"original": [], "shuffled": []}
    broken: Counter[tuple[Any, ...]] = Counter()
    for seeded in lab.seeded(settings):
        corpora = {"original": lab.corpus(seeded), "shuffled": ShuffledCorpus(lab.corpus(seeded), seeded.seed)}
        guesses = {}
        for order, corpus in corpora.items():
            fitted, record = lab.train(f"{settings.encoder} on {order} words", seeded, corpus)
            runs[order].append(record)
            guesses[order] = outcomes(fitted)[1]
        test, truths, classes = corpus.splits["test"], corpus.targets("test").values, corpus.classes()
        before, after = guesses["original"] == truths, guesses["shuffled"] == truths
        record["flips"] = {"to_wrong": int((before & ~after).sum()), "to_right": int((after & ~before).sum())}
        rows = np.flatnonzero(before & ~after).tolist()
        flips = ((test.texts[row], test.pairs and test.pairs[row], classes[guesses["original"][row]]) for row in rows)
        broken.update(dict.fromkeys(flips, 1))

    original, shuffled = ([run["scores"]["test"][lab.metric] for run in runs[order]] for order in runs)
    return {
        "encoder": settings.encoder,
        **{order: summarise(records) for order, records in runs.items()},
        "drop": spread(np.subtract(original, shuffled).tolist()),
        "flipped": [
            {"text": text, **({} if pair is None else {"text_pair": pair}), "label": label, "seeds": count}
            for (text, pair, label), count in broken.most_common()
        ],
    }


def describe(result: dict[str, Any]) -> str:
    metric, flips = result["metric"], [run["flips"] for run in result["shuffled"]["runs"]]
    scores = [points(result[order]["test"][metric]) for order in ("original", "shuffled")]
    wrong, right = (np.mean([counts[way] for counts in flips]) for way in ("to_wrong", "to_right"))
    rows = []
    for row in result["flipped"][:_FLIPS_SHOWN]:
        sides = [_shown(row[side]) for side in row if side.startswith("text")]
        rows.append([code(str(row["label"])), row["seeds"], " / ".join(sides)])
    header = ["Encoder", score_title(metric), "Trained on shuffled words", "Drop"]
    return (
        f"{table(header, [[result['encoder'], *scores, points(result['drop'])]])}\n\n"
        f"On average, shuffling turned {wrong:.0f} test rows wrong and {right:.0f} right. Any two runs disagree on "
        "some rows, so those that turn wrong under several seeds say most. The JSON lists them all."
    ) + f"\n\n{table(['Label', 'Seeds', 'Turned wrong'], rows)}" * bool(rows)


def _shown(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text[:_CHARACTERS_SHOWN])
    return code(printable) + " ..." * (len(text) > _CHARACTERS_SHOWN)


def draw(result: dict[str, Any], figure: Figure) -> None:
    axes, metric = figure.subplots(), result["metric"]
    draw_rows(axes, {f"{order} words": result[order]["test"][metric] for order in ("original", "shuffled")})
    axes.set(xlabel=score_title(metric), ylabel=f"{result['encoder']} trained on")
