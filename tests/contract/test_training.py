"""What every encoder promises in training, alone and under the pair head."""

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import LightningCLI

from lightning_swem import (
    CNNModule,
    InputError,
    LSTMModule,
    PairMatchingModule,
    Predictor,
    SWEMModule,
    TextDataModule,
    VLAEModule,
)
from lightning_swem.training import fused
from tests.helpers import (
    assert_same_weights,
    quiet_trainer,
    randomised,
)
from tests.kinds import SAMPLE, alone_and_paired, data, each_encoder, every_encoder, make


def probabilities(module, paired):
    return torch.cat(quiet_trainer().predict(module, data(paired, SAMPLE, None))).numpy()


@every_encoder
@alone_and_paired
@pytest.mark.parametrize("texts", [[], [[], []], [[], [3]]], ids=str)
def test_empty_texts_and_batches_give_zeros_and_a_gradient_for_every_weight(kind, paired, texts):
    noise = {} if "vlae" in kind else {"embedding_dropout": 0.5}
    module = randomised(make(kind, paired, vocab_size=9, num_labels=2, **noise))
    ids = torch.tensor([word for text in texts for word in text], dtype=torch.long)
    offsets = torch.tensor([0, *map(len, texts)]).cumsum(0)
    assert not module.encode(ids, offsets=offsets)[:1].any()
    module(ids, offsets=offsets).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in module.parameters() if weight.requires_grad)


@each_encoder
@alone_and_paired
def test_the_tuned_path_trains_as_the_torch_path_does(kind, paired, monkeypatch):
    class Watch(lightning.Callback):
        def on_after_backward(self, trainer, module):
            sparse.append(getattr(module.model.swem.embed_tokens.weight.grad, "is_sparse", None))

    modules = []
    sparse = []
    for _ in range(2):
        modules.append(make(kind, paired, head_dropout=0))
        quiet_trainer(callbacks=[Watch()], gradient_clip_val=0.5).fit(modules[-1], data(paired))
        monkeypatch.setattr(fused, "suits_kernels", lambda table: False)  # as on a GPU
    assert sparse == ([None] * 6 if kind == "vlae" else [True] * 6)
    assert_same_weights(*modules, atol=2e-4, rtol=1e-3)


@each_encoder
@alone_and_paired
def test_a_checkpoint_loads_and_resumes_to_the_same_end(kind, paired, tmp_path):
    whole = make(kind, paired, head_dropout=0)
    saver = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    quiet_trainer(max_epochs=2, enable_checkpointing=True, callbacks=[saver]).fit(whole, data(paired))
    loaded = type(whole).load_from_checkpoint(tmp_path / "epoch=1.ckpt", weights_only=True)
    np.testing.assert_array_equal(probabilities(loaded, paired), probabilities(whole, paired))
    resumed = make(kind, paired, head_dropout=0)
    quiet_trainer(max_epochs=2).fit(resumed, data(paired), ckpt_path=tmp_path / "epoch=0.ckpt")
    assert_same_weights(resumed, whole, atol=0, rtol=0)
    with pytest.raises(InputError, match="The checkpoint holds a"):
        make(kind, not paired).load_state_dict(whole.state_dict())


@pytest.mark.parametrize("kind", ["vlae", "cnn", "lstm mean"])
@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_other_precisions(kind, precision):
    module = make(kind, paired=True, tokenizer=data(True).tokenizer, labels=data(True).classes)
    before = [weight.detach().clone() for weight in module.parameters()]
    quiet_trainer(precision=precision).fit(module, data(True))
    for weight, start in zip(module.parameters(), before, strict=True):
        assert weight.isfinite().all()
        is_frozen = kind == "vlae" and weight is module.model.swem.embed_tokens.weight
        assert weight.equal(start.to(weight.dtype)) == is_frozen


@pytest.mark.parametrize("module_class", [CNNModule, LSTMModule])
def test_the_baselines_learn_word_order_which_pooling_cannot(module_class):
    texts = [f"{row} {one} bites {other}" for row in range(90) for one, other in [("dog", "man"), ("man", "dog")]]
    data = TextDataModule(texts, ["dull", "news"] * 90)
    scores = []
    for build in (module_class, lambda: SWEMModule(ngram_order=0, pooling="max")):
        torch.manual_seed(0)
        trainer = quiet_trainer(max_epochs=4)
        trainer.fit(build(), data)
        scores.append(trainer.callback_metrics["val_accuracy"])
    assert scores[0] == 1
    assert scores[1] < 0.8


@pytest.mark.parametrize(
    ("module_class", "flags", "expected"),
    [
        (CNNModule, ["--model.filter_widths=[2]"], {"filter_widths": [2]}),
        (VLAEModule, ["--model.vectors=word2vec", "--model.clusters=2", "--model.embedding_dim=4"], {"code_size": 1}),
        (LSTMModule, ["--model.bidirectional=true"], {"bidirectional": True}),
        (
            PairMatchingModule,
            ["--model.encoder=cnn", "--model.features=[product]", "--data.text_pair=other"],
            {"encoder": "cnn", "pair_features": ["product"]},
        ),
    ],
)
def test_from_lightning_cli(module_class, flags, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["main.py"])
    (tmp_path / "rows.csv").write_text("text,other,label\n" + "good,fine,yes\nbad,poor,no\n" * 9)
    cli = LightningCLI(
        module_class, TextDataModule, args=["fit", "--data.source=rows.csv", "--trainer.max_epochs=1", *flags]
    )
    loaded = module_class.load_from_checkpoint(cli.trainer.checkpoint_callback.best_model_path)
    assert loaded.model.config.to_dict().items() >= expected.items()
    assert_same_weights(loaded, cli.model)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@each_encoder
@alone_and_paired
def test_a_gpu_trains_as_the_cpu_does(kind, paired):
    modules = {}
    for accelerator in ("cpu", "cuda"):
        modules[accelerator] = make(kind, paired, head_dropout=0)
        quiet_trainer(accelerator=accelerator, devices=1).fit(modules[accelerator], data(paired))
    assert_same_weights(modules["cuda"].cpu(), modules["cpu"], atol=1e-3, rtol=1e-2)


@each_encoder
@alone_and_paired
@pytest.mark.parametrize("task", ["multi-label", "regression"])
def test_every_encoder_takes_every_task(kind, paired, task, tmp_path):
    texts = ["great food", "rude staff"] * 50
    labels = [["a", "b"], ["c"]] * 50 if task == "multi-label" else [10, 30] * 50
    module = make(kind, paired, task=task, learning_rate=0.03, head_width=32, head_dropout=0)
    quiet_trainer(max_epochs=40 if paired and kind == "swem" else 20).fit(module, data(paired, texts, labels))
    module.save_pretrained(tmp_path)
    found = Predictor.from_pretrained(tmp_path).predict(texts[:2], texts[1::-1] if paired else None)
    assert list(map(sorted, found)) == labels[:2] if task == "multi-label" else found == pytest.approx([10, 30], abs=2)
