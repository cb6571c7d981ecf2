"""The weights that `Predictor.explain` gives a text's words."""

import random
import re

import numpy as np
import pytest

from lightning_swem import Predictor, TextDataModule
from tests.helpers import REVIEWS, TEXTS, fitted, quiet_trainer, subword_tokenizer
from tests.kinds import alone_and_paired, data, each_encoder, make


def without(text, words):
    return " ".join(word for word in re.findall(r"\w+|\S", text) if word.lower() not in set(map(str.lower, words)))


def test_removing_the_words_that_drove_a_decision_lowers_it_more_than_removing_others(predictor):
    generator, drops = random.Random(0), []
    for text in TEXTS[:100]:
        found = predictor.explain(text)
        words, column = [word for word, _ in found.words], predictor.labels.index(found.label)
        scores = predictor.predict_proba([without(text, words[:3]), without(text, generator.sample(words, 3))])
        drops.append(found.score - scores[:, column])
    chosen, at_random = np.mean(drops, axis=0)
    assert chosen > 3 * abs(at_random) > 0


@each_encoder
@alone_and_paired
def test_a_weight_is_what_leaving_the_word_out_costs(kind, paired, tmp_path):
    quiet_trainer().fit(module := make(kind, paired), data(paired))
    module.save_pretrained(tmp_path)
    predictor, text, pair = (
        Predictor.from_pretrained(tmp_path),
        "Great food,  GREAT zzqx",
        "rude staff" if paired else None,
    )
    found = predictor.explain(text, pair, label="negative")
    assert "".join(piece for piece, _ in found.pieces) == text + "\nrude staff" * paired

    def log_odds(words):
        negative, positive = predictor.logits([without(text, words)], pair and [without(pair, words)])[0]
        return negative - positive

    words = ["Great", "food", ",", "zzqx", *["rude", "staff"] * paired]
    assert dict(found.words) == pytest.approx({word: log_odds([]) - log_odds([word]) for word in words}, abs=1e-5)


def test_subwords_long_texts_and_empty_ones_are_explained(predictor, tmp_path):
    fitted(TextDataModule(REVIEWS, tokenizer=subword_tokenizer("wordpiece"))).save_pretrained(tmp_path)
    found = Predictor.from_pretrained(tmp_path).explain("Unbelievably rude")
    assert {word for word, _ in found.words} == {"Unbelievably", "rude"}
    found = predictor.explain(page := " ".join(TEXTS), label="negative")
    weights = {word.lower(): weight for word, weight in found.words}
    assert weights["rude"] > 0 > weights["great"]
    assert "".join(piece for piece, _ in found.pieces) == page
    assert (predictor.explain("").words, predictor.explain("\ud83d").pieces[0][0]) == ([], "\ufffd")
