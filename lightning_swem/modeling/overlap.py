"""Defines the overlap channel: what each text of a pair shares with the other. It needs no word vectors."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .encoder import Encoder
from .model_config import OVERLAP_MEASURES, OVERLAP_UNITS, ModelConfig
from .ngrams import EDGE, MODULUS, PRIME, HashedChannel, char_ngrams, hash_step
from .pairs import combine_pairs
from .pooling import indices_of, reduce_segments, to_offsets
from .words import whole_words, word_starts

_STEM_TRIGRAMS = 3  # a word's first three character trigrams hold its first four letters


class Overlap(HashedChannel):
    """Looks for each word in the other text: whole, by its stem, in its bigram and trigram, and by character trigrams.

    A small MLP judges how much was missed. A hashed table has logits for each word and bigram, separately for those
    that were found and those that were not. A word is identified by its characters, so OOV words match too.
    """

    reads_bytes = True

    letters: Tensor  # these two as `char_ngrams` takes them
    letter_starts: Tensor
    commonness: Tensor  # (vocab_size,): from 0, for a word that no training text had, to 1 for one that all had

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, "overlap", config.overlap_buckets)
        self.register_buffer("letters", torch.zeros(config.overlap_letters, dtype=torch.uint8))
        self.register_buffer("letter_starts", torch.zeros(config.vocab_size + 1, dtype=torch.int32))
        self.register_buffer("commonness", torch.zeros(config.vocab_size))
        self.hidden = nn.Linear(2 * OVERLAP_MEASURES, OVERLAP_UNITS)
        self.output = nn.Linear(OVERLAP_UNITS, self.labels)

    def logits(self, encoder: Encoder, ids: Tensor, offsets: Tensor) -> Tensor:
        keys, key_offsets, measures = self.features(ids, offsets)
        return self(self.sum_rows(keys, key_offsets), measures)

    def forward(self, sums: Tensor, measures: Tensor) -> Tensor:
        """Return (pairs, labels) from each text's `sums` of the table's rows, and its `measures` (texts, 24)."""
        features = combine_pairs(measures.to(self.hidden.weight.dtype), self.config.side_features)
        return self.add_sides(sums) + self.output(self.hidden(features).relu())

    def coverage(self, ids: Tensor, offsets: Tensor, is_known: Tensor) -> Tensor:
        """Cover every word, since OOV words are compared as well as any."""
        return torch.ones_like(is_known)

    def features(self, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the keys of the table's rows (3 * words,), each text's offset in them, and its measures."""
        words, word_offsets = whole_words(self.config, ids, offsets)
        texts = torch.repeat_interleave(word_offsets.diff(), output_size=words.shape[0])  # (words,)
        if self.config.overlap_letters > 1:
            starts = word_starts(self.config, ids, offsets)
            trigrams, trigram_offsets = char_ngrams(self.letters, self.letter_starts, (3, 3), ids, starts)
        else:  # it was built without a tokenizer, and knows words only by their ids
            trigrams = words[:0]
            trigram_offsets = functional.pad(torch.zeros_like(words), (0, 1))
        counts = trigram_offsets.diff()
        owners = torch.repeat_interleave(counts, output_size=trigrams.shape[0])  # each trigram's word

        def sum_by_word(values: Tensor) -> Tensor:
            return to_offsets(values)[trigram_offsets].diff()

        def previous(keys: Tensor) -> Tensor:
            return functional.pad(keys, (1, 0))[:-1].where(indices_of(words) != word_offsets[texts], EDGE)

        places = indices_of(trigrams) - trigram_offsets[owners]
        parts = (trigrams + places).square() % PRIME  # squared, so that order counts
        by_id = hash_step(0, words) * (counts == 0)
        keys = (sum_by_word(parts) + by_id) % MODULUS
        stems = (sum_by_word(parts * (places < _STEM_TRIGRAMS)) + by_id) % MODULUS
        bigrams = hash_step(hash_step(0, previous(keys)), keys)
        found = [_is_in_partner(kind, texts) for kind in (keys, stems, bigrams, hash_step(previous(bigrams), keys))]
        is_shared = found[0]

        by_trigrams = (sum_by_word(_is_in_partner(trigrams, texts[owners])) + is_shared) / (counts + 1)
        misses = 1 - torch.stack([torch.zeros_like(by_trigrams), *found, by_trigrams], dim=1)  # (words, 6)
        rarity = 1 - self.commonness[words, None].float().clamp(0, 1)
        sums = reduce_segments(torch.cat([misses, misses * rarity], dim=1), word_offsets, "sum").view(-1, 2, 6)
        shares = sums / sums[..., :1].clamp(min=1e-3)
        measures = torch.cat([2 * shares - 1, sums.log1p() - 1], dim=1).flatten(1)

        unshared = keys * (1 - is_shared)  # so all shared words are alike beside one that is not
        unshared_bigrams = hash_step(hash_step(1, previous(unshared)), unshared)
        rows = torch.stack([hash_step(keys, is_shared), hash_step(bigrams, found[2]), unshared_bigrams], dim=1)
        return rows.flatten(), 3 * word_offsets, measures


def _is_in_partner(keys: Tensor, texts: Tensor) -> Tensor:
    """Return 1 for each key that the other text of its pair has too, and otherwise 0."""
    partners = texts + 1 - 2 * (texts % 2)
    return torch.isin(partners * MODULUS + keys, texts * MODULUS + keys).long()
