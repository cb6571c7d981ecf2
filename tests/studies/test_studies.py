"""Each study, on small data whose answer is known."""

import random

import numpy as np
import pytest
from matplotlib.image import imread

from lightning_swem import TextDataModule, study
from lightning_swem.studies.swem import ShuffledCorpus
from tests.helpers import REVIEWS, read_json, toy_pairs, write_jsonl

SMALL = {"embedding_dim": 8, "head_width": 16}


def who_bites(rows):
    """Only the order of the words tells the label."""
    texts = [
        f"{'|' * (row // 2 % 3)} {row // 2} {'dog bites man' if row % 2 else 'man bites dog'} <b>"
        for row in range(rows)
    ]
    return {"text": texts, "label": ["news", "dull"] * (rows // 2)}


def topics(rows):
    """Each text has one word of its topic among common ones."""
    generator = random.Random(0)
    labels = ["food", "sport"] * (rows // 2)
    common = [first + second for first in "bcdfghjk" for second in "aeiou"]
    words = [[f"{label}{generator.randrange(12)}", *generator.choices(common, k=5)] for label in labels]
    return {"text": [" ".join(map(str, text)) for text in words], "label": labels}


def written(folder, name, result):
    assert read_json(folder / f"{name}.json") == result
    assert imread(folder / f"{name}.png").std() > 0.02
    return (folder / f"{name}.md").read_text()


def test_compare_counts_parameters_as_the_papers_table_1_and_shows_what_order_is_worth(tmp_path):
    options = {"filter_widths": [2], "filters": 9, "state_dim": 99, "pooling": "last", "epochs": 4, "head_width": 16}
    result = study("compare", who_bites(200), output=tmp_path, seeds=1, **options)
    encoders = result["encoders"]
    assert list(encoders) == ["swem-aver", "swem-max", "swem-concat", "swem-hier", "swem", "cnn", "lstm"]
    composing = {"swem-concat": 0, "cnn": 2 * 64 * 9 + 9, "lstm": 4 * 99 * (64 + 99) + 2 * 4 * 99}  # with biases
    assert {name: encoders[name]["parameters"]["composition"] for name in composing} == composing
    assert encoders["swem-concat"]["parameters"]["without_tables"] == (128 * 16 + 16) + (16 * 2 + 2)
    accuracies = {name: encoder["test"]["accuracy"]["mean"] for name, encoder in encoders.items()}
    assert accuracies["cnn"] == accuracies["lstm"] == accuracies["swem"] == 1
    assert accuracies["swem-max"] < 0.8
    assert result["test_rows_held_out"]
    assert f"| cnn | 100.0 | 100.0 | 1,161 | 1,355 | {encoders['cnn']['seconds']:.1f} |" in written(
        tmp_path, "compare", result
    )


def test_shuffling_permutes_the_words_of_each_training_text_and_no_others():
    plain = TextDataModule({"train": toy_pairs(), "validation": toy_pairs(24), "test": toy_pairs(40)}).corpus
    shuffled = ShuffledCorpus(plain, seed=0)
    before, after = (
        np.split(corpus.ids("train").ids, corpus.ids("train").offsets[1:-1]) for corpus in (plain, shuffled)
    )
    assert list(map(sorted, before)) == list(map(sorted, after))
    assert list(map(list, before)) != list(map(list, after))
    for split in ("validation", "test"):
        np.testing.assert_array_equal(shuffled.ids(split).ids, plain.ids(split).ids)


def test_word_order_reports_the_drop_and_the_texts_that_flip(tmp_path):
    data = {"train": who_bites(200), "test": who_bites(6)}
    result = study("word-order", data, output=tmp_path, seeds=2, epochs=8, state_dim=32, batch_size=20)
    shuffled = [run["scores"]["test"]["accuracy"] for run in result["shuffled"]["runs"]]
    assert (result["encoder"], result["original"]["test"]["accuracy"]["mean"]) == ("lstm", 1)
    assert result["drop"] == pytest.approx({"mean": 1 - np.mean(shuffled), "deviation": np.std(shuffled, ddof=1)})
    assert result["drop"]["mean"] > 0.1
    assert sum(row["seeds"] for row in result["flipped"]) == round(2 * 6 * result["drop"]["mean"])
    assert {(row["text"], row["label"]) for row in result["flipped"]} <= set(zip(*data["test"].values(), strict=True))
    row = next(row for row in result["flipped"] if "|" in row["text"])
    assert "`" + row["text"].replace("|", "\\|") + "` |" in written(tmp_path, "word-order", result)


def test_word_order_counts_the_flips_of_a_model_with_hashed_ngrams(tmp_path):
    data = {"train": who_bites(200), "test": who_bites(40)}
    result = study("word-order", data, output=tmp_path, seeds=1, encoder="swem", char_ngrams="none", epochs=8)
    flips = result["shuffled"]["runs"][0]["flips"]
    assert result["original"]["test"]["accuracy"]["mean"] == 1
    assert flips == {"to_wrong": round(40 * result["drop"]["mean"]), "to_right": 0}


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_low_data_gives_a_curve_with_error_bars(preset, tmp_path):
    options = {"encoders": ["swem-max"], "fractions": [1, 0.001], "seeds": 2, "vectors": "none", **SMALL}
    result = study("low-data", topics(400), output=tmp_path, preset=preset, **options)
    few, whole = result["encoders"]["swem-max"]
    assert [[run["training_rows"] for run in point["runs"]] for point in (few, whole)] == [[2, 2], [324, 324]]
    scores = [run["scores"]["test"]["accuracy"] for run in few["runs"]]
    assert few["test"]["accuracy"] == pytest.approx({"mean": np.mean(scores), "deviation": np.std(scores, ddof=1)})
    assert few["runs"][0]["epochs"] >= 30, "an epoch is one step here"
    assert np.mean(scores) < 0.8 < whole["test"]["accuracy"]["mean"]
    assert "| 0.1% | 2 | " in written(tmp_path, "low-data", result)


def test_dimensions_from_the_command_line_on_a_recipes_data(command, tmp_path, monkeypatch):
    for seed, (split, rows) in enumerate({"train": 320, "validation": 40, "test": 40}.items()):
        columns = toy_pairs(rows, seed)
        write_jsonl(tmp_path / "wikiqa" / f"{split}.jsonl", columns | {"group": columns.pop("question")})
    monkeypatch.setenv("LIGHTNING_SWEM_DATA", str(tmp_path))
    printed = command("study", "dimensions", "wikiqa", "--dimensions=32,1", "--seeds=1", f"--output={tmp_path}/new")
    result = read_json(tmp_path / "new" / "dimensions.json")
    narrow, wide = result["dimensions"]
    assert (result["metric"], narrow["width"], wide["width"], wide["test"]["map"]["mean"]) == ("map", 1, 32, 1)
    assert narrow["runs"][0]["scores"] != wide["runs"][0]["scores"]
    assert "| 32 | 100.0 |" in printed.out
    assert "| 32 | 100.0 |" in written(tmp_path / "new", "dimensions", result)
    assert sum("dimensions, seed 0" in line for line in printed.err.splitlines()) == 2


def test_interpret_finds_the_words_that_carry_the_label(tmp_path):
    (tmp_path / "vectors.txt").write_text("food1 3 -3 3 -3\nsport1 -3 3 0 0\nunused 9 9 9 9\n")
    result = study("interpret", topics(600), output=tmp_path, vectors=tmp_path / "vectors.txt")
    assert (len(result["dimensions"]), result["seeds"], result["vectors"]) == (4, [0], "vectors.txt")
    assert all(word.startswith(("food", "sport")) for word in result["top_words"][:10])
    clearest = max(result["dimensions"], key=lambda dimension: dimension["share"])
    assert (clearest["share"], {word.rstrip("0123456789") for word in clearest["words"]}) == (1, {clearest["class"]})
    learned, pretrained = result["values"].values()
    assert (learned["words"], sum(learned["counts"]) + learned["beyond_bins"]) == (64, 64 * 4)
    assert (pretrained["words"], pretrained["near_zero"]) == (2, 0.25)
    assert f"`{clearest['words'][0]}`" in written(tmp_path, "interpret", result)


def test_interpret_starts_from_the_papers_range():
    result = study("interpret", REVIEWS, preset="paper", vectors="none", learning_rate=1e-12, epochs=1)
    assert result["values"]["learned"]["root_mean_square"] == pytest.approx(0.001 / 3**0.5, rel=0.01)
