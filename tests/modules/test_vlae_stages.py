"""VLAE's stages under the stock Trainer, the embedder, word2vec and the commands."""

import json
import random
import sys

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.tuner import Tuner
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModel, AutoTokenizer

from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule, VLAEModule
from lightning_swem.runs import search
from lightning_swem.runs.inputs import read_tables
from lightning_swem.runs.materials import Materials
from lightning_swem.runs.recipes import find_recipe
from tests.helpers import (
    LABELS,
    REVIEWS,
    TEXTS,
    assert_same_weights,
    padded,
    quiet_trainer,
    read_json,
    subword_tokenizer,
    toy_vectors,
    write_jsonl,
    write_vectors,
)

SMALL = ["--encoder=vlae", "--autoencoder-steps=8", "--head-width=16"]


def make(**options):
    torch.manual_seed(0)
    return VLAEModule(**{"vectors": toy_vectors(), "clusters": 4, "autoencoder_steps": 12, "head_width": 32} | options)


def reviews():
    return TextDataModule(REVIEWS, batch_size=20)  # 18 batches, of which the autoencoder takes 4


@pytest.fixture
def vectors(tmp_path):
    return f"--vectors={write_vectors(tmp_path / 'vectors.txt', toy_vectors())}"


def watch(trainer_options, module, *data):
    """For each of the Trainer's steps, the parts that it changed."""
    parts, before, changes = ("embed_tokens", "composition", "head"), {}, []

    def look(*arguments):
        now = {name: weight.detach().clone() for name, weight in module.named_parameters()}
        if before:
            changes.append(
                {part for part in parts for name in now if part in name and not now[name].equal(before[name])}
            )
        before.update(now)

    watcher = LambdaCallback(on_fit_start=look, on_train_batch_end=look)
    quiet_trainer(callbacks=[watcher], **trainer_options).fit(module, *data)
    return changes


@pytest.mark.parametrize("finetune", [False, True])
def test_the_autoencoder_is_trained_first_and_then_the_head_and_never_the_words(finetune):
    module = make(finetune_encoder=finetune, optimizer="adam")
    later = {"head", "composition"} if finetune else {"head"}
    assert watch({"max_epochs": 2}, module, reviews()) == [{"composition"}] * 4 + [later] * 32
    assert module.model.swem.composition.steps == 12


@pytest.mark.parametrize(
    "options",
    [
        {"max_steps": 1},
        {"fast_dev_run": True},
        {"limit_train_batches": 5},
        {"accumulate_grad_batches": 4, "gradient_clip_val": 1.0},
        {"accumulate_grad_batches": 99},
        {"overfit_batches": 2},
        {"val_check_interval": "00:00:00:00"},
    ],
    ids=str,
)
def test_however_short_the_run_both_stages_are_trained(options):
    module = make()
    assert "head" in watch(options, module, reviews())[-1]
    assert module.model.swem.composition.steps == 12


@pytest.mark.parametrize("interval", [1, 0.5, 1.0])
def test_stock_callbacks_see_only_the_classifiers_stage(interval, tmp_path):
    def record(trainer, module):
        if not trainer.sanity_checking:
            seen.append((int(module.model.swem.composition.steps), module.model.head.output.bias.any().item()))

    seen, best = [], ModelCheckpoint(tmp_path, monitor="val_loss")
    callbacks = [best, EarlyStopping("val_loss", patience=30), LambdaCallback(on_validation_start=record)]
    trainer = quiet_trainer(max_epochs=3, enable_checkpointing=True, callbacks=callbacks, val_check_interval=interval)
    trainer.fit(make(learning_rate=0.01), reviews())
    assert set(seen) == {(12, True)}
    loaded = VLAEModule.load_from_checkpoint(best.best_model_path, weights_only=True)
    assert quiet_trainer().validate(loaded, reviews(), verbose=False)[0]["val_accuracy"] > 0.8


@pytest.mark.parametrize("options", [{}, {"finetune_encoder": True}, {"labelled": False}], ids=str)
def test_it_resumes_in_any_stage_to_the_same_end(options, tmp_path):
    options = {"head_dropout": 0, **options}
    data = reviews if options.pop("labelled", True) else lambda: TextDataModule(TEXTS, batch_size=20)
    whole, saver = make(**options), ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    quiet_trainer(max_epochs=2, enable_checkpointing=True, callbacks=[saver]).fit(whole, data())
    for step in (1, 3, 4, 5, 18, 25):
        resumed = make(**options, vectors=None if step == 3 else toy_vectors())  # the checkpoint has them
        torch.manual_seed(step)
        quiet_trainer(max_epochs=2).fit(resumed, data(), ckpt_path=tmp_path / f"step={step}.ckpt", weights_only=True)
        assert_same_weights(resumed, whole, atol=0, rtol=0)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_from_a_users_dataloader_and_optimizer(workers):
    class Theirs(VLAEModule):
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.01)

    tokenizer = reviews().tokenizer
    ids, mask = padded([tokenizer.encode([text]).ids.tolist() for text in TEXTS])
    labels = torch.tensor([label == "positive" for label in LABELS]).long()
    loader = DataLoader(TensorDataset(ids, mask, labels), batch_size=20, **workers)
    torch.manual_seed(0)
    module = Theirs(vectors=toy_vectors(), tokenizer=tokenizer, num_labels=2, head_width=32, autoencoder_steps=20)
    assert watch({"max_epochs": 2}, module, loader) == [{"composition"}] * 5 + [{"head"}] * 35
    assert (module.eval()(ids, mask).argmax(1) == labels).float().mean() > 0.85
    with pytest.raises(InputError, match="no head; pass num_labels"):
        quiet_trainer().fit(make(tokenizer=tokenizer), loader)


def test_without_labels_it_is_an_embedder_that_can_later_take_a_head(tmp_path):
    module, data = make(code_size=2), TextDataModule(TEXTS[:300], unlabeled=TEXTS[300:])
    trainer = quiet_trainer(max_epochs=6)
    trainer.fit(module, data)
    assert len(data.corpus.splits["train"]) == 360
    losses = {}
    for split in ("validation", "train"):
        texts = data.corpus.ids(split)
        aggregates = module.model.aggregates(torch.from_numpy(texts.ids).long(), torch.from_numpy(texts.offsets))
        losses[split] = module.model.composition.reconstruction_loss(*aggregates).mean().item()
    best = 1 - PCA(12).fit(scale(aggregates[0].flatten(1))).explained_variance_ratio_.sum()
    assert losses["train"] == pytest.approx(best, abs=0.02)
    assert trainer.callback_metrics["val_loss"].item() == pytest.approx(losses["validation"])

    module.save_pretrained(tmp_path)
    expected = torch.cat(trainer.predict(module, TextDataModule(TEXTS[:5])))
    inputs = AutoTokenizer.from_pretrained(tmp_path)(TEXTS[:5], padding=True, return_tensors="pt")
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path)(**inputs).pooler_output, expected)
    predictor = Predictor.from_pretrained(tmp_path)
    np.testing.assert_allclose(predictor.encode(TEXTS[:5]), expected, atol=1e-4)
    with pytest.raises(InputError, match="is an embedder"):
        predictor.predict(["great"])

    trainer.save_checkpoint(tmp_path / "embedder.ckpt")
    classifier = VLAEModule.load_from_checkpoint(tmp_path / "embedder.ckpt", weights_only=True)
    trainer = quiet_trainer(max_epochs=4)
    trainer.fit(classifier, reviews())
    assert trainer.callback_metrics["val_accuracy"] > 0.75
    torch.testing.assert_close(classifier.model.swem.state_dict(), module.model.state_dict(), atol=0, rtol=0)


def test_an_embedder_from_the_shell(command, vectors, tmp_path, capsys):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    printed = command(
        "train", tmp_path / "texts.txt", "--output", tmp_path / "model", "--encoder=vlae", "--clusters=4", vectors
    ).out
    assert "this model is an embedder" in printed
    assert 0 < read_json(tmp_path / "model" / "metrics.json")["validation"]["reconstruction_loss"] < 0.3
    rows = [json.loads(line)["embedding"] for line in command("embed", tmp_path / "model", REVIEWS).out.splitlines()]
    assert np.shape(rows) == (400, 18)
    with pytest.raises(SystemExit, match="2"):
        command("evaluate", tmp_path / "model", REVIEWS)
    assert "is an embedder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"vectors": None}, {}, "VLAE needs word vectors"),
        ({"vectors": toy_vectors(texts=["rude and slow"])}, {}, "clusters is 4, but only 3 words"),
        ({"clusters": 2, "code_size": 3}, {}, r"code_size \(m\) is 3, but it cannot be above clusters \(k\)"),
        ({"code_size": 5}, {}, "code_size must be a whole number from 0 to 4"),
        ({"clustering": "dbscan"}, {}, "one of kmeans, hierarchical"),
        ({"codebook": REVIEWS.parent}, {}, "is not a model folder"),
        ({}, {"label": "sentiment"}, "no column 'sentiment'"),
        ({}, {"unlabeled": {"id": ["1"], "year": [2020]}}, "the unlabeled texts has no column 'text'"),
        ({}, {"drop": "emoji"}, "drop must be none, or some of"),
    ],
)
def test_mistakes_are_named_before_any_training(options, data, message):
    trainer = quiet_trainer()
    with pytest.raises(InputError, match=message):
        trainer.fit(make(**options), TextDataModule(REVIEWS, **data))
    assert trainer.global_step == 0


def test_an_unfitted_encoder_gives_no_numbers(tmp_path):
    module = make(tokenizer=reviews().tokenizer, num_labels=2)
    for use in (lambda: module(*padded([[5]])), lambda: module.save_pretrained(tmp_path), module.typical_words):
        with pytest.raises(InputError, match="no codebook yet"):
            use()


def test_word2vec_learns_from_unlabeled_texts_which_words_go_together():
    generator = random.Random(0)
    topics = {name: [f"{name}{index}" for index in range(10)] for name in ("food", "sport")}
    unlabeled = [" ".join(generator.choices(words, k=8)) for words in topics.values() for _ in range(300)]
    generator.shuffle(unlabeled)
    splits = {"train": [("food0", "food"), ("sport0", "sport")] * 40, "unlabeled": unlabeled}
    splits["test"] = [(word, name) for name, words in topics.items() for word in words[1:]]
    tables = []
    for build in (VLAEModule, VLAEModule, SWEMModule):
        torch.manual_seed(0)
        options = {"clusters": 1, "code_size": 0} if build is VLAEModule else {"ngram_order": 0}
        module, trainer = build(vectors="word2vec", embedding_dim=10, **options), quiet_trainer(max_epochs=3)
        trainer.fit(module, TextDataModule(splits))
        assert trainer.test(module, TextDataModule(splits), verbose=False)[0]["test_accuracy"] == 1
        tables.append(module.model.swem.embed_tokens.weight)
    assert tables[0].equal(tables[1])


def test_word2vec_follows_the_modules_own_tokenizer():
    module = VLAEModule(2, vectors="word2vec", embedding_dim=4, tokenizer=subword_tokenizer("wordpiece"))
    quiet_trainer(max_steps=1).fit(module, reviews())
    assert module.model.swem.word_clusters[module.tokenizer.words.index("##ing")] >= 0


def test_the_learning_rate_finder_trains_the_stages_and_leaves_none_behind(tmp_path):
    module, trainer, data = make(), quiet_trainer(default_root_dir=tmp_path), reviews()
    assert Tuner(trainer).lr_find(module, datamodule=data, num_training=25).suggestion() > 0
    assert module.model.swem.composition.steps == 0
    trainer.fit(module, data)
    assert module.model.swem.composition.steps == 12


def test_word2vec_without_gensim_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(InputError, match=r"needs gensim.*\[word2vec\]"):
        quiet_trainer().fit(VLAEModule(vectors="word2vec"), reviews())


def test_k_and_m_are_chosen_on_validation_from_the_cheapest_up(command, vectors, tmp_path, monkeypatch):
    fits, fit = [], lightning.Trainer.fit
    monkeypatch.setattr(lightning.Trainer, "fit", lambda *given, **named: fits.append(fit(*given, **named)))
    monkeypatch.setattr(search, "monotonic", lambda: len(fits))
    command("train", REVIEWS, "--output", tmp_path, *SMALL, vectors, "--epochs=1", "--search=6", "--metric=macro_f1")
    metrics, config = read_json(tmp_path / "metrics.json"), read_json(tmp_path / "config.json")
    trials = metrics["search"]["trials"]
    assert [tuple(trial["settings"].values()) for trial in trials] == [(), (2, 1), (4, 1), (4, 2), (8, 1), (4, 3)]
    winner = max(trials, key=lambda trial: trial["macro_f1"] or 0)
    assert metrics["search"]["best"] == winner["settings"]
    assert metrics["validation"]["macro_f1"] != winner["macro_f1"], "it is scored on rows that chose nothing"
    assert config.items() >= (winner["settings"] or {"clusters": 16, "code_size": 3}).items()


def test_the_imdb_recipe_cuts_as_the_paper_does_and_only_under_its_preset(vectors, tmp_path, capsys):
    write_jsonl(tmp_path / "imdb" / "test.jsonl", {"text": TEXTS[150:300], "label": LABELS[150:300]})
    write_jsonl(tmp_path / "imdb" / "train.jsonl", {"text": TEXTS[:150], "label": LABELS[:150]})
    write_jsonl(tmp_path / "imdb" / "unlabeled.jsonl", {"text": TEXTS[300:]})
    recipe, order = find_recipe("imdb"), TEXTS[:300]
    random.Random(0).shuffle(order)
    settings = recipe.settings_with({"preset": "paper", "vectors": vectors.partition("=")[2], "seed": 5})
    splits = Materials.of(settings, read_tables(settings, recipe.open(str(tmp_path))[0])).corpus(settings).splits
    expected = {"train": order[:240], "validation": order[240:270], "test": order[270:], "unlabeled": TEXTS[300:]}
    assert {name: split.texts for name, split in splits.items()} == expected

    flags = ["--data", str(tmp_path), "--output", str(tmp_path / "out"), "--epochs=1"]
    recipe.main([*flags, "--preset=paper", vectors])
    assert "Trained on 240 rows and 100 unlabeled texts" in capsys.readouterr().out
    config = read_json(tmp_path / "out" / "config.json")
    assert (config["encoder"], config["head_layers"], config["head_width"]) == ("vlae", 3, 300)
    assert 1 <= config["code_size"] < config["clusters"]
    assert AutoTokenizer.from_pretrained(tmp_path / "out").tokenize("The Food @me www.a.b") == ["food"]
    recipe.main(flags)
    assert "on 150 rows" in capsys.readouterr().out
    assert read_json(tmp_path / "out" / "config.json")["encoder"] == "swem"
