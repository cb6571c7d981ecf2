"""`SWEMModule` and `TextDataModule` under the stock Trainer and its options."""

import gc
import pickle

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging
from sklearn.metrics import accuracy_score, f1_score, log_loss

from lightning_swem import InputError, SWEMModule, TextDataModule
from lightning_swem.modules.callbacks import KeepBest
from lightning_swem.text.ragged import Ragged
from lightning_swem.training import fused
from tests import kinds
from tests.helpers import LABELS, POOLINGS, REVIEWS, TEXTS, assert_same_weights, fitted, padded, quiet_trainer

NO_DROPOUT = {"head_dropout": 0, "embedding_dim": 8, "head_width": 8}


class GradientWatch(lightning.Callback):
    def on_before_backward(self, trainer, module, loss):
        self.before = module.model.swem.embed_tokens.weight.detach().clone()

    def on_after_backward(self, trainer, module):
        assert module.model.swem.embed_tokens.weight.equal(self.before), "weights changed during backward"
        self.sparse = {name for name, weight in module.named_parameters() if weight.grad.is_sparse}

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        changed = (module.model.swem.embed_tokens.weight != self.before).any(1).nonzero().flatten()
        words = module.tokenizer.whole_words(Ragged(batch["input_ids"].int().numpy(), batch["offsets"].long().numpy()))
        assert changed.tolist() == sorted(set(words.ids.tolist()))


def train(trainer_options, batch_size=40, **options):
    torch.manual_seed(0)
    module = SWEMModule(**NO_DROPOUT | options)
    quiet_trainer(**trainer_options).fit(module, TextDataModule(REVIEWS, batch_size=batch_size))
    return module


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("options", [{}, {"ngram_order": 0, "embedding_dropout": 0.2, "optimizer": "adam"}])
def test_it_learns(pooling, options):
    data = TextDataModule(REVIEWS, validation_fraction=0.25, batch_size=20)
    module = fitted(data, epochs=6, pooling=pooling, **options)
    assert quiet_trainer().validate(module, data, verbose=False)[0]["val_accuracy"] >= 0.75


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_a_step_changes_just_the_rows_of_its_batch(optimizer):
    watch = GradientWatch()
    module = train({"callbacks": [watch]}, optimizer=optimizer, head_width=0)
    assert watch.sparse == {"model.swem.embed_tokens.weight", f"model.{module.model.config.channel_names[1]}.weight"}
    module.zero_grad()
    module(*padded([[2, 3]])).sum().backward()
    assert not any(weight.grad.is_sparse for weight in module.parameters()), "after fit, gradients are dense again"


@pytest.mark.parametrize(
    "trainer_options",
    [
        {},
        {"accumulate_grad_batches": 2},
        {"gradient_clip_val": 0.01},
        {"gradient_clip_val": 0.001, "gradient_clip_algorithm": "value"},
    ],
)
@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_the_tuned_path_trains_as_the_torch_path_does(trainer_options, optimizer, monkeypatch):
    tuned = train(trainer_options, optimizer=optimizer)
    monkeypatch.setattr(fused, "suits_kernels", lambda table: False)  # as on a GPU
    assert_same_weights(tuned, train(trainer_options, optimizer=optimizer), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "trainer_options",
    [
        {"precision": "bf16-mixed"},
        {"precision": "bf16-true"},
        {"precision": "64-true"},
        {"barebones": True},
        {"max_epochs": -1, "max_time": {"hours": 1}, "max_steps": 9},
        {"fast_dev_run": 9},
        {"overfit_batches": 9},
    ],
    ids=str,
)
def test_trainer_options(trainer_options):
    module = train(trainer_options)
    assert module.trainer.global_step == 9
    assert module.model.lexicon.weight.any()
    assert all(weight.isfinite().all() for weight in module.parameters())


def test_the_same_seed_gives_the_same_weights():
    assert_same_weights(fitted(embedding_dropout=0.2), fitted(embedding_dropout=0.2), atol=0, rtol=0)


def test_weight_averaging_sees_a_module_that_takes_its_sizes_from_the_data(tmp_path):
    averaged = train({"callbacks": [EMAWeightAveraging(decay=0.9)]})
    assert 0 < averaged.model.lexicon.weight.norm() < train({}).model.lexicon.weight.norm()
    averaged.trainer.save_checkpoint(tmp_path / "last.ckpt")
    assert_same_weights(SWEMModule.load_from_checkpoint(tmp_path / "last.ckpt"), averaged)


def test_the_training_loss_can_be_monitored_in_a_short_epoch():
    stopper = EarlyStopping("train_loss", min_delta=9, patience=1)
    assert train({"max_epochs": 9, "callbacks": [stopper]}).trainer.current_epoch == 2


def test_a_data_module_keeps_nothing_of_an_earlier_model(tmp_path):
    (tmp_path / "vectors.txt").write_text("great 1 2\nzebra 3 4\n")
    data = TextDataModule(REVIEWS, batch_size=99)
    fitted(data, labels=["positive", "negative", "other"])
    assert "zebra" in fitted(data, vectors=tmp_path / "vectors.txt").tokenizer.words
    last = fitted(pickle.loads(pickle.dumps(data)))
    assert "zebra" not in last.tokenizer.words
    assert last.labels == ["negative", "positive"]


def test_metrics_are_scikit_learns():
    labels = np.random.default_rng(0).choice(["a", "b", "c"], len(TEXTS), p=[0.7, 0.2, 0.1]).tolist()
    module = fitted(TextDataModule(TEXTS[:300], labels[:300]), epochs=4)
    data = TextDataModule(TEXTS * 2, labels * 2)
    probabilities = torch.cat(quiet_trainer().predict(module, data)).numpy()
    predictions = [module.labels[index] for index in probabilities.argmax(1)]
    assert quiet_trainer().test(module, data, verbose=False)[0] == pytest.approx(
        {
            "test_accuracy": accuracy_score(labels * 2, predictions),
            "test_macro_f1": f1_score(labels * 2, predictions, average="macro"),
            "test_loss": log_loss(labels * 2, probabilities),
        },
        abs=1e-5,
    )


def test_new_data_is_read_with_the_modules_words_and_labels():
    module = fitted(epochs=3)
    positives = [text for text, label in zip(TEXTS, LABELS, strict=True) if label == "positive"][::-1]
    data = TextDataModule(positives, ["positive"] * len(positives))
    assert quiet_trainer().test(module, data, verbose=False)[0]["test_accuracy"] > 0.9


def test_ids_or_labels_that_mean_something_else_are_refused():
    module, other = fitted(), TextDataModule(TEXTS[:50], LABELS[:50])
    with pytest.raises(InputError, match="not made with this module's tokenizer"):
        quiet_trainer().test(module, other.test_dataloader())
    renamed = TextDataModule(["a", "b"], ["x", "y"], tokenizer=module.tokenizer)
    with pytest.raises(InputError, match="not made with this module's classes"):
        quiet_trainer().test(module, renamed.test_dataloader())
    with pytest.raises(InputError, match="module has no tokenizer"):
        quiet_trainer().test(SWEMModule(vocab_size=9999, num_labels=2), TextDataModule(REVIEWS))


def test_training_rows_are_not_passed_off_as_a_test():
    data = TextDataModule(REVIEWS)
    with pytest.raises(InputError, match="no test split"):
        quiet_trainer().test(fitted(data), data)


def test_two_rows_are_enough():
    module = fitted(TextDataModule(["good", "bad"], [True, False]), epochs=20)
    probabilities = quiet_trainer().predict(module, TextDataModule(["good", "bad"]))[0]
    assert [module.labels[index] for index in probabilities.argmax(1)] == [True, False]


def test_the_best_epoch_is_kept():
    class Spoiler(lightning.Callback):
        def on_train_batch_end(self, trainer, module, *arguments):
            if trainer.current_epoch == 2:
                module.model.head.output.bias.data[0] = module.model.lexicon.bias.data[0] = 1000
                module.model.lexicon.weight.data.zero_()

    best = KeepBest()
    module = train({"max_epochs": 3, "callbacks": [Spoiler(), best]})
    assert best.epoch in (1, 2)
    assert module.trainer.callback_metrics["val_accuracy"] == 0.5
    assert quiet_trainer().validate(module, TextDataModule(REVIEWS), verbose=False)[0]["val_accuracy"] > 0.7


def test_divergence_is_an_error_with_advice():
    with pytest.raises(InputError, match=r"diverged.*lower the learning rate"):
        fitted(learning_rate=1e30, embedding_learning_rate=1e30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pooling": "mean"}, "pooling must be one of aver, max, concat, hier"),
        ({"head_dropout": 1}, "head_dropout must be"),
        ({"window": 0}, "window must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"num_labels": 1}, "two classes"),
        ({"labels": ["a", "a"]}, "each once"),
        ({"labels": ["positive", "neutral"]}, "the label 'negative'"),
        ({"vocab_size": 10}, "omit vocab_size"),
        ({"num_labels": 3}, "num_labels is 3"),
        ({"embedding_mode": "frozen"}, "needs pretrained word vectors"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fitted(**options)


@pytest.mark.parametrize(
    ("kind", "paired", "options"),
    [("swem", False, {}), ("swem", False, {"ngram_buckets": 99}), ("swem", True, {}), ("vlae", False, {})],
)
def test_a_step_leaves_no_array_to_the_garbage_collector(kind, paired, options):
    """It would keep each step's arrays until its next full collection, which may be gigabytes away."""
    garbage = []

    class Collect(lightning.Callback):
        def on_train_batch_start(self, *arguments):
            gc.collect()
            gc.set_debug(gc.DEBUG_SAVEALL)

        def on_train_batch_end(self, *arguments):
            gc.collect()
            gc.set_debug(0)
            garbage.append([its for its in gc.get_referents(*gc.garbage) if type(its) in (np.ndarray, torch.Tensor)])
            gc.garbage.clear()

    quiet_trainer(callbacks=[Collect()]).fit(kinds.make(kind, paired, **options), kinds.data(paired))
    assert len(garbage[-1]) == len(garbage[-2]) == 0
