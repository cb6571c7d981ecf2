"""Texts that are not ASCII, on both sides of each length at which the work is done differently."""

import json
import random

import numpy as np
import pytest
from transformers import AutoTokenizer

import lightning_swem
from tests.helpers import LABELS, TEXTS, records, subword_tokenizer, write_jsonl

LENGTHS = [length + step for length in (10_000, 1 << 18) for step in (0, 1)]


def page(length, odd):
    return (f"great{odd}" + " great food" * (length // 10))[:length]


@pytest.mark.parametrize("odd", ["…", "\xa0", "e\u0301", "\ud83d"])
@pytest.mark.parametrize("length", LENGTHS)
def test_one_odd_character_in_a_long_page(length, odd, predictor):
    assert predictor.predict([page(length, odd), "rude"]) == ["positive", "negative"]


@pytest.mark.parametrize("alphabet", ["ae …\u0301\u0323ﬁＡİ", "я…\u0306и\u0301", "か\u3099ｶﾞ我\u1100\u1161가\u11a8กำ"])
@pytest.mark.parametrize("length", [10_001, (1 << 18) + 1])
def test_a_long_page_gets_the_ids_of_tokenizer_json(length, alphabet, predictor, model_folder):
    text = "".join(random.Random(0).choices(alphabet, k=length))
    expected = AutoTokenizer.from_pretrained(model_folder)(text).input_ids
    np.testing.assert_array_equal(predictor.artifact.tokenizer.encode([text]).ids, expected)


@pytest.mark.parametrize("kind", [None, "wordpiece"])
def test_training_and_the_commands_take_such_a_page(kind, command, capsys, tmp_path):
    rows = {"text": [page((1 << 18) + 1, "…"), *TEXTS], "label": ["positive", *LABELS]}
    data, model = write_jsonl(tmp_path / "in" / "rows.jsonl", rows), tmp_path / "model"
    lightning_swem.train(data, model, epochs=1, validation_fraction=0, tokenizer=kind and subword_tokenizer(kind))
    capsys.readouterr()
    assert records(command("predict", model, data))[0]["label"] == "positive"
    command("filter", model, data, "--output", tmp_path / "out", "--workers=1")
    scored = (tmp_path / "out" / "rows.jsonl").read_bytes().splitlines()
    assert (len(scored), json.loads(scored[0])["label"]) == (len(rows["text"]), "positive")
