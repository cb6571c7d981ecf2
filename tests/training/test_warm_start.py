"""Going on from a saved model."""

import random

import numpy as np
import pytest
import torch

from lightning_swem import CNNModule, InputError, PairMatchingModule, Predictor, SWEMModule, TextDataModule, VLAEModule
from lightning_swem.text.vectors import WordVectors
from tests.helpers import LABELS, REVIEWS, TEXTS, fitted, quiet_trainer, read_json, subword_tokenizer, write_jsonl
from tests.kinds import MODULES, alone_and_paired, data, each_encoder, make

generator = random.Random(0)
SPAM = [" ".join(generator.choices(["the", "a", "zorp", "blick", "quux", "vonk", "and"], k=8)) for _ in range(60)]


def accuracy(folder, texts, labels):
    return np.mean(np.array(Predictor.from_pretrained(folder).predict(texts)) == labels)


@each_encoder
@alone_and_paired
def test_growing_changes_no_old_logit(kind, paired, tmp_path):
    quiet_trainer().fit(old := make(kind, paired, ngram_order=2), data(paired))
    old.save_pretrained(tmp_path / "old")
    module = (PairMatchingModule if paired else MODULES[kind.split()[0]]).from_pretrained(tmp_path / "old")
    quiet_trainer(max_steps=0).fit(module, data(paired, [*TEXTS[:10], *SPAM[:5]], [*LABELS[:10], *["another"] * 5]))
    module.save_pretrained(tmp_path / "new")

    assert module.labels == ["negative", "positive", "another"]
    assert module.tokenizer.words[: old.tokenizer.vocab_size] == old.tokenizer.words
    assert ("zorp" in module.tokenizer.words) == (kind != "vlae")
    texts = [" ".join(old.tokenizer.words[start : start + 9]) for start in range(2, 90, 9)]
    before, after = (
        Predictor.from_pretrained(tmp_path / name).logits(texts, texts[::-1] if paired else None)
        for name in ("old", "new")
    )
    np.testing.assert_allclose(after[:, :2], before, atol=1e-5)


@pytest.mark.parametrize("old_rows", [20, 0])
def test_a_new_label_is_learned_and_the_old_ones_are_kept(old_rows, command, model_folder, tmp_path):
    columns = {"text": SPAM[:40] + TEXTS[:old_rows], "label": ["spam"] * 40 + LABELS[:old_rows]}
    printed = command(
        "train", write_jsonl(tmp_path / "a.jsonl", columns), "--from-model", model_folder, "--output", tmp_path / "new"
    )
    assert printed.err.count("rehearses") == (not old_rows)
    telling = [text for text in SPAM[40:] if sum(len(word) > 3 for word in text.split()) > 1]  # two new words or more
    assert accuracy(tmp_path / "new", telling, "spam") == 1
    assert accuracy(tmp_path / "new", TEXTS[20:], LABELS[20:]) > 0.9
    card = (tmp_path / "new" / "README.md").read_text()
    assert f"warm-started from the saved model `{model_folder.name}`" in card
    assert str(model_folder) not in card


def test_in_place_and_with_labels_that_csv_has_made_text(command, tmp_path):
    fitted(TextDataModule(["a", "b"], [3, 7]), epochs=10).save_pretrained(tmp_path / "model")
    (tmp_path / "a.csv").write_text("text,label\na,3\nb,7\nc,11\n")
    command("train", tmp_path / "a.csv", "--from-model", tmp_path / "model", "--output", tmp_path / "model")
    assert Predictor.from_pretrained(tmp_path / "model").predict(["a", "b", "c"]) == [3, 7, 11]


@pytest.mark.parametrize(
    ("task", "first", "second"), [("multi-label", [["x"], ["x", "y"]], ["z", "y"]), ("regression", [1, 5], [9, 5])]
)
def test_the_other_tasks_go_on(task, first, second, tmp_path):
    fitted(TextDataModule(["a", "b"] * 8, first * 8, task=task), epochs=20).save_pretrained(tmp_path)
    quiet_trainer(max_epochs=40).fit(
        module := SWEMModule.from_pretrained(tmp_path), TextDataModule(["c", "b"] * 8, second * 8)
    )
    module.save_pretrained(tmp_path)
    (found,) = Predictor.from_pretrained(tmp_path).predict(["c"])
    assert found == (["z"] if task == "multi-label" else pytest.approx(9, abs=1))


def test_an_embedder_gets_a_head_and_new_words_get_their_vectors(tmp_path):
    quiet_trainer().fit(embedder := make("vlae"), TextDataModule(TEXTS))
    embedder.save_pretrained(tmp_path)
    vectors = WordVectors(["great", "zorp"], np.ones((2, 6), np.float32))
    module = VLAEModule.from_pretrained(tmp_path, vectors=vectors, head_width=5)
    quiet_trainer().fit(module, TextDataModule([*TEXTS[:50], *SPAM[:9]], [*LABELS[:50], *["spam"] * 9]))
    encoder, new = module.model.swem, module.tokenizer.words.index("zorp")
    assert encoder.codebook.equal(embedder.model.codebook)
    assert encoder.embed_tokens.weight[: embedder.tokenizer.vocab_size].equal(embedder.model.embed_tokens.weight)
    assert encoder.embed_tokens.weight[new].tolist() == [1] * 6
    assert encoder.word_clusters[new] == torch.cosine_similarity(encoder.codebook, torch.ones(6)).argmax()
    module.save_pretrained(tmp_path)
    assert (
        read_json(tmp_path / "config.json").items()
        >= {"head_width": 5, "label2id": {"negative": 0, "positive": 1, "spam": 2}}.items()
    )


def test_a_subword_tokenizer_stays_and_a_checkpoint_of_the_grown_model_opens(tmp_path):
    (old := fitted(TextDataModule(REVIEWS, tokenizer=subword_tokenizer("bpe")))).save_pretrained(tmp_path)
    module, trainer = SWEMModule.from_pretrained(tmp_path), quiet_trainer()
    trainer.fit(module, TextDataModule(SPAM, ["spam"] * 60))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    loaded = SWEMModule.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    assert (loaded.labels[2], loaded.tokenizer.words) == ("spam", old.tokenizer.words)


def test_what_cannot_change_is_refused(model_folder, refusal, tmp_path):
    for kind, options, message in [
        (SWEMModule, {"pooling": "max"}, "has its pooling already"),
        (SWEMModule, {"labels": ["a", "b"]}, "has its labels already"),
        (SWEMModule, {"task": "regression"}, "task is classification"),
        (CNNModule, {}, "is a swem model"),
        (PairMatchingModule, {}, "single texts"),
    ]:
        with pytest.raises(InputError, match=message):
            kind.from_pretrained(model_folder, **options)
    start = ["train", REVIEWS, "--output", tmp_path, "--from-model"]
    assert "takes no --keep-case" in refusal(*start, model_folder, "--keep-case")
    assert "has its embedding_dim already" in refusal(*start, model_folder, "--embedding-dim", 9)
    assert "no model folder" in refusal(*start, tmp_path / "nowhere")
