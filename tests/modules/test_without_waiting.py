"""Training as on a GPU: its numbers on the CPU against the kernels', and its waits and sizes on a stand-in."""

import pytest
import torch
from lightning import Callback
from torch import distributed

from lightning_swem import InputError, PairMatchingModule, SWEMModule, TextDataModule
from lightning_swem.modules.callbacks import WithoutWaiting
from lightning_swem.training import devices, fused, inputs, internals, learners
from lightning_swem.training.channels import Learner
from tests.helpers import AWKWARD_TEXTS, LABELS, TEXTS, assert_same_weights, quiet_trainer, toy_vectors
from tests.modules.accelerator import META, Steps, Watch, on_meta

# Lightning asks the stand-in how many batches there are.
pytestmark = pytest.mark.filterwarnings("ignore:Total length of")

ROWS = {"text": AWKWARD_TEXTS + TEXTS[8:80], "label": LABELS[:80]}
NUMBERS = [len(text) / 100 for text in TEXTS[:80]]
ALL_CHANNELS = {"ngram_buckets": 20_011}
STEPPING = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.1}
CASES = {  # the module's options, the data's columns, and the Trainer's options
    "default": ({}, {}, {}),
    "weighted": (ALL_CHANNELS | {"class_weights": "balanced"}, {"weight": NUMBERS}, STEPPING),
    "pairs": (ALL_CHANNELS, {"text_pair": TEXTS[80:160]}, STEPPING | {"gradient_clip_algorithm": "value"}),
    "aligned pairs": ({"vectors": toy_vectors()}, {"text_pair": TEXTS[80:160]}, {}),
    "multi-label": ({}, {"label": [[label, f"tag {row % 7}"] for row, label in enumerate(LABELS[:80])]}, STEPPING),
    "regression": (ALL_CHANNELS | {"task": "regression"}, {"label": NUMBERS}, {}),
    "frozen vectors": ({"vectors": toy_vectors()}, {}, {}),
    "adam": ({"optimizer": "adam", "char_ngrams": [2, 3]}, {}, STEPPING),
}


def trained(case, **trainer_options):
    options, columns, stepping = CASES[case]
    torch.manual_seed(0)
    module = (PairMatchingModule if "text_pair" in columns else SWEMModule)(head_dropout=0, **options)
    size = 6 // trainer_options.get("devices", 1)
    weight = "weight" if "weight" in columns else None
    data = TextDataModule(ROWS | columns, batch_size=size, weight=weight, validation_fraction=0)
    quiet_trainer(limit_val_batches=0, **stepping | trainer_options).fit(module, data)
    return module


@pytest.fixture
def without_kernels(monkeypatch):
    return lambda: monkeypatch.setattr(fused, "suits_kernels", lambda table: False)


@pytest.mark.parametrize("case", CASES)
def test_it_trains_as_the_kernels_do(case, without_kernels):
    by_kernels = trained(case)
    without_kernels()
    module = trained(case, callbacks=[WithoutWaiting()])
    tables = [
        table for name, table in module.named_parameters() if name in learners.table_names() and table.requires_grad
    ]
    assert all(table.grad.is_sparse for table in tables)
    assert_same_weights(module, by_kernels, atol=2e-4, rtol=1e-3)


def test_gradients_that_outgrow_their_table_add_up_to_the_same(without_kernels):
    by_kernels = trained("default", accumulate_grad_batches=14)
    without_kernels()
    module = trained("default", accumulate_grad_batches=14, callbacks=[WithoutWaiting()])
    assert not module.model.lexicon.weight.grad.is_sparse
    assert_same_weights(module, by_kernels, atol=2e-4, rtol=1e-3)


def test_a_channel_without_a_learner_trains_by_autograd(without_kernels, monkeypatch):
    by_kernels = trained("weighted")
    without_kernels()
    monkeypatch.setattr(learners.LEARNERS["lexicon"], "begin", Learner.begin)
    module = trained("weighted")
    assert (module.model.ngrams.weight.grad.is_sparse, module.model.lexicon.weight.grad.is_sparse) == (True, False)
    assert_same_weights(module, by_kernels, atol=2e-4, rtol=1e-3)


def test_the_fallbacks_give_the_same(without_kernels, monkeypatch):
    by_kernels = trained("weighted")
    without_kernels()
    monkeypatch.setattr(internals, "_lookup", lambda owner, path: None)
    assert_same_weights(trained("weighted"), by_kernels, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("texts", [0, 2])
def test_a_batch_without_words_has_gradients_of_zero(texts, without_kernels):
    model = trained("weighted", max_steps=1).model
    without_kernels()
    model.zero_grad()
    ids = torch.zeros(0, dtype=torch.long)
    offsets = torch.zeros(texts + 1, dtype=torch.long)
    logits = learners.channel_logits(model, ids, offsets, row_gradients=True)
    torch.testing.assert_close(logits, model.channels(ids, offsets))
    torch.cat(logits).sum().backward()
    for table in (model.swem.embed_tokens.weight, model.ngrams.weight, model.lexicon.weight):
        assert not devices.summed_rows(table.grad)[1].any()


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(devices, "ACCELERATORS", ("meta",))


def watched(case, answer=1, **options):
    """The waits in the steps, and the tables' sizes that they used. The first two set up; the last logs its loss."""
    with Watch(answer) as watch:
        module = trained(case, **on_meta(), callbacks=[Steps(watch)], **{"limit_train_batches": 7} | options)
    steps = range(2, module.trainer.num_training_batches - 1)
    assert all(watch.sizes[step] for step in steps)
    tables = [
        table for name, table in module.model.state_dict().items() if not name.startswith("head") and len(table) > 99
    ]
    large = {size for table in tables for size in (len(table), len(table) + 1, table.numel())}
    return [wait for step in steps for wait in watch.waits[step]], large & set().union(*map(watch.sizes.get, steps))


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("case", CASES)
def test_a_step_never_waits_and_has_nothing_of_a_tables_size(case):
    assert watched(case) == ([], set())


@pytest.mark.usefixtures("stand_in")
def test_only_the_step_that_is_logged_waits_for_a_progress_bar():
    assert watched("default", log_every_n_steps=4, enable_progress_bar=True)[0] == ["copy to the host"]


@pytest.mark.usefixtures("stand_in")
def test_gradients_that_outgrow_their_table_cause_no_wait(monkeypatch):
    options = {"accumulate_grad_batches": 14, "limit_train_batches": 14}
    assert watched("default", **options)[0] == []
    monkeypatch.setattr(devices, "make_room", lambda table, gradient: None)
    assert set(watched("default", **options)[0]) == {"coalesce"}


@pytest.mark.usefixtures("stand_in")
def test_the_stand_in_notices_waits_and_dense_gradients(monkeypatch):
    monkeypatch.setattr(devices, "gather", lambda table, rows, sparse=True: table[rows] * table.new_tensor([1.0]))
    monkeypatch.setattr(devices, "send", lambda tensor, device: tensor.to(device))
    monkeypatch.setattr(SWEMModule, "on_after_backward", lambda self: self.model.lexicon.bias[0].item())
    waits, sizes = watched("weighted")
    assert (set(waits), 20_011 in sizes) == ({"tensor from a list", "blocking copy", "item"}, True)


def test_the_ranks_exchange_rows_without_a_wait(monkeypatch):
    def all_reduce(counts, group):
        assert (counts.is_cpu, group) == (True, "hosts")
        counts[1] = 9

    def all_gather(parts, own):
        assert all(part.is_meta and not part.is_sparse and len(part) == 9 for part in [*parts, own])

    for name, call in {"get_world_size": lambda: 2, "get_rank": lambda: 0}.items():
        monkeypatch.setattr(distributed, name, call)
    monkeypatch.setattr(distributed, "all_reduce", all_reduce)
    monkeypatch.setattr(distributed, "all_gather", all_gather)
    rows = torch.empty(5, dtype=torch.long, device=META)
    values = torch.empty(5, 3, device=META)
    with Watch() as watch:
        mean = devices.mean_over_ranks(devices.sparse_gradient(rows, values, (1000, 3)), "hosts")
    assert (watch.waits, max(watch.sizes[None]), mean.shape) == ({}, 14, (1000, 3))


def test_lightning_still_hears_of_a_sigterm(monkeypatch):
    trainer = quiet_trainer()
    answers = [False, True]
    checks = []
    loop = trainer.fit_loop.epoch_loop
    monkeypatch.setattr(type(loop), "_broadcast_sigterm_tensor", lambda self: checks.append(len(answers)))
    with internals.sigterm_checked_only_if(trainer, lambda: answers.pop(0)):
        loop._broadcast_sigterm_tensor()
        loop._broadcast_sigterm_tensor()
    loop._broadcast_sigterm_tensor()
    assert checks == [0, 0]


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("kind", [dict, list, tuple])
def test_a_batch_that_a_hook_has_changed_is_read_from_the_device(kind):
    ids = torch.arange(3)
    key, batch = ("input_ids", {"input_ids": ids, "tokenizer": "ours"}) if kind is dict else (0, kind([ids]))
    moved = inputs.to_device(batch, META)
    assert moved[key].is_meta
    assert inputs.on_host(moved)[key] is ids
    assert inputs.on_host([moved[key], moved[key] + 1])[0].is_meta
    moved[key].add_(1)
    assert inputs.on_host(moved)[key].is_meta


@pytest.mark.usefixtures("stand_in")
def test_divergence_on_an_accelerator_is_an_error_with_advice():
    with pytest.raises(InputError, match=r"diverged.*by step 7; lower the learning rate"):
        watched("default", answer=0)


@pytest.mark.parametrize(("options", "step"), [({}, 50), ({"val_check_interval": 9}, 9), ({"max_steps": 5}, 5)])
def test_one_bad_loss_is_found_within_50_batches_and_before_any_validation(options, step):
    class Spoil(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            outputs["loss"] /= index != 2

    with pytest.raises(InputError, match=f"the loss is inf by step {step};"):
        trainer = quiet_trainer(callbacks=[Spoil(), WithoutWaiting()], **options)
        trainer.fit(SWEMModule(), TextDataModule(TEXTS[:150], LABELS[:150], batch_size=2))
