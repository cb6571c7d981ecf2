"""The overlap channel: what each text of a pair shares with the other, and what it has alone. It needs no vectors."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .channel import Channel
from .compatibility import init
from .compression import PackedTable
from .letters import letter_runs
from .model_config import MEASURES, OVERLAP_UNITS, ModelConfig
from .ngrams import EDGE, MODULUS, PRIME, by_root, by_row, hashed
from .pairs import match
from .pooling import bag
from .words import offsets_after, trust, whole_words, word_starts

_RUN, _STEM_RUNS = 3, 3  # letters in a run; the first three runs hold a word's first four letters


class Overlap(Channel):
    """Looks for each word in the other text: whole, by its stem, with one or two words before it, and by its letters.

    A small network judges how much was missed. A hashed table has logits for each word and each two neighbours, apart
    for those that were found and those that were not. A word is known by its letters, so unknown ones match too.
    """

    reads_letters = True

    letters: Tensor  # these two as in `letters.py`
    letter_starts: Tensor
    commonness: Tensor  # (vocab_size,): from 0, for a word that no training text had, to 1 for one that all had

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.config, self.labels = config, len(config.id2label or ())
        self.register_buffer("letters", torch.zeros(config.overlap_letters, dtype=torch.uint8))
        self.register_buffer("letter_starts", torch.zeros(config.vocab_size + 1, dtype=torch.int32))
        self.register_buffer("commonness", torch.zeros(config.vocab_size))
        self.hidden, self.output = nn.Linear(2 * MEASURES, OVERLAP_UNITS), nn.Linear(OVERLAP_UNITS, self.labels)
        self.packed = PackedTable(*config.compression["overlap"]) if config.compression else None
        if self.packed is None:
            self.weight = nn.Parameter(torch.zeros(config.overlap_buckets, self.labels * config.ngram_sides))

    @staticmethod
    def is_wanted(config: ModelConfig) -> bool:
        return config.overlap_buckets > 0

    def initialise(self) -> None:
        init.zeros_(self.letters), init.zeros_(self.letter_starts), init.zeros_(self.commonness)
        if self.packed is None:
            init.zeros_(self.weight)

    def logits(self, encoder: nn.Module, ids: Tensor, offsets: Tensor) -> Tensor:
        table = self.weight if self.packed is None else self.packed.weight
        keys, key_offsets, measures = self.compare(ids, offsets)
        sums = bag(table, keys * table.shape[0] // MODULUS, key_offsets, "sum")
        return self(by_root(sums, key_offsets.diff()), measures)

    def forward(self, sums: Tensor, measures: Tensor) -> Tensor:
        """(pairs, labels) from each text's rows of the table (texts, width), and its `measures` (texts, MEASURES)."""
        features = match(measures.to(self.hidden.weight.dtype), self.config.side_features)
        return by_row(sums, self.labels, True) + self.output(functional.relu(self.hidden(features)))

    def trust(self, config: ModelConfig, ids: Tensor, offsets: Tensor) -> Tensor:
        """It compares unknown words as well as any."""
        words, word_offsets = whole_words(config, ids, offsets)
        return trust(config, torch.ones_like(words), word_offsets)

    def compare(self, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The keys of the table's rows (3 * words,), each text's offset in them, and its measures."""
        words, word_offsets = whole_words(self.config, ids, offsets)
        texts = torch.repeat_interleave(word_offsets.diff(), output_size=words.shape[0])  # (words,)
        places = torch.arange(words.shape[0], device=ids.device)
        runs, run_offsets = self._runs(ids, offsets, words)
        whole, stem = _word_keys(words, runs, run_offsets)

        def before(keys: Tensor) -> Tensor:
            return functional.pad(keys, (1, 0))[:-1].where(places != word_offsets[texts], EDGE)

        two = hashed(hashed(before(whole), 0), whole)
        found = [_is_in_partner(keys, texts) for keys in (whole, stem, two, hashed(before(two), whole))]
        owners = texts.repeat_interleave(run_offsets.diff(), output_size=runs.shape[0])
        hits = offsets_after(_is_in_partner(runs, owners), run_offsets).diff()
        by_letters = (hits + found[0]) / (run_offsets.diff() + 1)
        missed = 1 - torch.stack([torch.zeros_like(by_letters), *found, by_letters], dim=1)  # (words, 6)
        weighed = torch.cat([missed, missed * (1 - self.commonness[words, None].float().clamp(0, 1))], dim=1)
        sums = bag(functional.pad(weighed, (0, 0, 0, 1)), places, word_offsets, "sum").view(-1, 2, 6)
        shares = sums / sums[..., :1].clamp(min=1e-3)
        measures = torch.cat([2 * shares - 1, sums.log1p() - 1], dim=1).flatten(1)

        alone = whole * (1 - found[0])  # so all shared words are alike beside one that is not
        keys = [hashed(whole, found[0]), hashed(two, found[2]), hashed(hashed(before(alone), 1), alone)]
        return torch.stack(keys, dim=1).flatten(), 3 * word_offsets, measures

    def _runs(self, ids: Tensor, offsets: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """The words' runs of letters. There are none before it has met a tokenizer."""
        if self.config.overlap_letters == 1:
            return words[:0], functional.pad(torch.zeros_like(words), (0, 1))
        return letter_runs(self, (_RUN, _RUN), ids, word_starts(self.config, ids, offsets))


def _word_keys(words: Tensor, runs: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Those of the whole words and of their stems, by their letters or, for a word without any, by its id."""
    counts = offsets.diff()
    firsts = offsets[:-1].repeat_interleave(counts, output_size=runs.shape[0])
    places = torch.arange(runs.shape[0], device=runs.device) - firsts
    parts, by_id = (runs + places).square() % PRIME, hashed(words, 0) * (counts == 0)  # squared, so that order counts
    whole, stem = (offsets_after(its, offsets).diff() + by_id for its in (parts, parts * (places < _STEM_RUNS)))
    return whole % MODULUS, stem % MODULUS


def _is_in_partner(keys: Tensor, texts: Tensor) -> Tensor:
    """1 for each key that the other text of its pair has too, and otherwise 0."""
    return torch.isin((texts + 1 - 2 * (texts % 2)) * MODULUS + keys, texts * MODULUS + keys).long()
