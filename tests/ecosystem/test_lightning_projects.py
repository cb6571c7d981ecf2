"""`SWEMModule` inside someone else's Lightning project."""

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.cli import LightningCLI
from torch.utils.data import DataLoader, TensorDataset

from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule
from tests.helpers import REVIEWS, TEXTS, assert_same_weights, fitted, padded, quiet_trainer, randomised


def their_tensors(rows=200):
    """The label says whether id 0 or id 2 is in the text. The pad id is 1."""
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=rows)
    texts = [[*generator.integers(3, 30, generator.integers(6)), 2 * label] for label in labels]
    return *padded(texts, pad=1), torch.from_numpy(labels)


def their_loader():
    rows = [dict(zip(("input_ids", "attention_mask", "labels"), row, strict=True)) for row in zip(*their_tensors())]  # noqa: B905
    return DataLoader(rows, batch_size=16)


def accuracy(logits):
    return (logits.argmax(1) == their_tensors()[2]).float().mean()


@pytest.mark.parametrize("loader", [their_loader(), DataLoader(TensorDataset(*their_tensors()), batch_size=16)])
def test_their_dataloader(loader):
    module = SWEMModule(vocab_size=30, num_labels=2)
    pad_row = module.model.swem.embed_tokens.weight[1].clone()
    trainer = quiet_trainer(max_epochs=3)
    trainer.fit(module, loader, [loader, loader])
    assert trainer.callback_metrics["val_accuracy/dataloader_idx_1"] == 1
    assert accuracy(torch.cat(trainer.predict(module, loader))) == 1
    assert module.model.swem.embed_tokens.weight[1].equal(pad_row)


def test_their_dataloader_needs_the_sizes():
    with pytest.raises(InputError, match="pass vocab_size"):
        quiet_trainer().fit(SWEMModule(), their_loader())
    with pytest.raises(InputError, match="pass num_labels"):
        quiet_trainer().fit(SWEMModule(vocab_size=30), their_loader())
    with pytest.raises(InputError, match="class indices from 0 to 1"):
        SWEMModule(vocab_size=30, num_labels=2).training_step((*padded([[1]]), torch.tensor([2])), 0)


class Theirs(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.text = SWEMModule(vocab_size=30, embedding_dim=16)
        self.head = torch.nn.Linear(self.text.feature_dim, 2)

    def forward(self, input_ids, attention_mask):
        return self.head(self.text.encode(input_ids, attention_mask))

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch["input_ids"], batch["attention_mask"]), batch["labels"])

    def on_after_backward(self):
        assert all(weight.grad is not None and not weight.grad.is_sparse for weight in self.parameters())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.02)


def test_as_a_submodule_under_their_optimizer(tmp_path):
    theirs = Theirs()
    start = theirs.text.model.embed_tokens.weight.detach().clone()
    trainer = quiet_trainer(max_epochs=3, gradient_clip_val=1)
    trainer.fit(theirs, their_loader())
    assert (theirs.text.model.embed_tokens.weight - start).abs().max() > 0.1
    trainer.save_checkpoint(tmp_path / "theirs.ckpt")
    assert accuracy(Theirs.load_from_checkpoint(tmp_path / "theirs.ckpt")(*their_tensors()[:2])) == 1


class Smoothed(SWEMModule):
    def __init__(self, smoothing=0.1, **options):
        super().__init__(**options)
        self.save_hyperparameters()
        self.smoothing = smoothing

    def training_step(self, batch, batch_idx):
        logits = self(batch["input_ids"], offsets=batch["offsets"])
        return torch.nn.functional.cross_entropy(logits, batch["labels"], label_smoothing=self.smoothing)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def test_subclassed_with_their_loss_and_optimizer(tmp_path):
    trainer = quiet_trainer(max_epochs=3, gradient_clip_val=1)
    data = TextDataModule(REVIEWS)
    trainer.fit(Smoothed(smoothing=0.2, pooling="max", tokenizer=data.tokenizer), data)
    assert trainer.callback_metrics["val_accuracy"] > 0.75
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    loaded = Smoothed.load_from_checkpoint(tmp_path / "last.ckpt")
    assert (loaded.smoothing, loaded.model.config.pooling) == (0.2, "max")


def test_subclassed_with_their_forward(tmp_path):
    class Flipped(SWEMModule):
        def forward(self, *arguments, **named):
            return -super().forward(*arguments, **named)

    trainer = quiet_trainer(max_epochs=3)
    trainer.fit(Flipped(vocab_size=30, num_labels=2), their_loader(), their_loader())
    assert trainer.callback_metrics["val_accuracy"] == 1
    with pytest.warns(UserWarning, match=r"will not apply Flipped\.forward"):
        trainer.lightning_module.save_pretrained(tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pooling", ["concat", "hier"])
def test_a_trace_holds_for_other_inputs(pooling):
    module = randomised(SWEMModule(pooling, vocab_size=30, num_labels=2)).eval()
    traced = module.to_torchscript(method="trace", example_inputs=padded([[1, 2], [3]]))
    torch.testing.assert_close(traced(*their_tensors()[:2]), module(*their_tensors()[:2]), atol=1e-4, rtol=1e-4)


class LinkedCLI(LightningCLI):
    """`--optimizer` takes the parameters before `fit`, so the module needs its sizes by then."""

    def add_arguments_to_parser(self, parser):
        parser.link_arguments("data.tokenizer", "model.tokenizer", apply_on="instantiate")
        parser.link_arguments("data.classes", "model.labels", apply_on="instantiate")


@pytest.mark.parametrize(("program", "extra"), [(LightningCLI, []), (LinkedCLI, ["--optimizer=Adam"])])
def test_from_lightning_cli(program, extra, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["main.py"])
    arguments = ["fit", f"--data.source={REVIEWS}", "--model.pooling=hier", "--trainer.max_epochs=3", *extra]
    arguments.append("--data.batch_size=20")
    cli = program(SWEMModule, TextDataModule, seed_everything_default=0, args=arguments)
    assert cli.trainer.callback_metrics["val_accuracy"] > 0.75
    loaded = SWEMModule.load_from_checkpoint(cli.trainer.checkpoint_callback.best_model_path)
    assert loaded.model.config.pooling == "hier"
    assert_same_weights(loaded, cli.model)


def test_a_checkpoint_is_whole_and_holds_no_objects(tmp_path):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("great 1 2\nrude 3 4\n")
    options = {"labels": np.array(["positive", "negative"]), "window": np.int64(3), "learning_rate": np.float32(0.01)}
    module = fitted(vectors=vectors, embedding_mode="frozen", **options)
    module.trainer.save_checkpoint(tmp_path / "last.ckpt")
    vectors.unlink()

    loaded = SWEMModule.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True, head_dropout=0.1)
    assert loaded.labels == ["positive", "negative"]
    assert loaded.model.head.dropout.p == 0.1
    assert not loaded.model.swem.embed_tokens.weight.requires_grad
    loaded.save_pretrained(tmp_path / "model")
    expected = torch.cat(quiet_trainer().predict(module, TextDataModule(TEXTS)))
    np.testing.assert_allclose(Predictor.from_pretrained(tmp_path / "model").predict_proba(TEXTS), expected, atol=1e-5)
    from_path = quiet_trainer().predict(SWEMModule(), TextDataModule(TEXTS), ckpt_path=tmp_path / "last.ckpt")
    torch.testing.assert_close(torch.cat(from_path), expected)


def test_loading_weights_keeps_the_parameters_that_an_optimizer_holds():
    module, other = (SWEMModule(vocab_size=30, num_labels=2) for _ in range(2))
    held = list(module.parameters())
    module.load_state_dict(other.state_dict())
    assert all(one is two for one, two in zip(held, module.parameters(), strict=True))
    assert_same_weights(module, other)


def test_an_encoder_built_early_keeps_its_weights_when_the_data_brings_the_labels():
    data = TextDataModule(REVIEWS)
    module = SWEMModule(tokenizer=data.tokenizer)
    module.model.embed_tokens.weight.data[0] = 7  # the pad row, which no text touches
    quiet_trainer().fit(module, data)
    assert module.labels == data.classes == ["negative", "positive"]
    assert (module.model.swem.embed_tokens.weight[0] == 7).all()
