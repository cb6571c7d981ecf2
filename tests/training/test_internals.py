"""With none of torch's and Lightning's private parts there, the fallbacks give the same model."""

import re

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from lightning_swem import SWEMModule, TextDataModule
from lightning_swem.modules.distributed import TableExchange
from lightning_swem.training import internals
from tests.helpers import LABELS, ROOT, TEXTS, assert_same_weights, quiet_trainer


@pytest.fixture
def lose_internals(monkeypatch):
    def lose():
        monkeypatch.setattr(internals, "_lookup", lambda owner, path: None)
        internals.openmp_parallel.cache_clear()

    yield lose
    internals.openmp_parallel.cache_clear()


def trained(checkpoint=None, **options):
    torch.manual_seed(0)
    module = SWEMModule()
    trainer = quiet_trainer(**{"max_epochs": 2} | options)
    trainer.fit(module, TextDataModule(TEXTS[:100], LABELS[:100], batch_size=10), ckpt_path=checkpoint)
    return module


def test_this_version_has_them_all():
    """Or else the fallbacks are in use, which is slower or less exact: find the new names."""
    trainer = trained(max_steps=1).trainer
    assert internals._lookup(trainer, "fit_loop.epoch_loop.batch_progress.current.ready") == 1
    assert internals._lookup(trainer, "fit_loop.restarting") is False
    assert internals._lookup(quiet_trainer(strategy="ddp_spawn", devices=2), "strategy._start_method") == "spawn"
    assert internals.ddp_can_ignore()


@pytest.mark.parametrize("accumulated", [1, 2])
def test_training_clips_and_resumes_within_an_epoch(accumulated, lose_internals, tmp_path):
    options = {"accumulate_grad_batches": accumulated, "gradient_clip_val": 0.1}
    saver = ModelCheckpoint(tmp_path, "middle", every_n_train_steps=13 // accumulated + 1)
    whole = trained(callbacks=[saver], enable_checkpointing=True, **options)
    lose_internals()
    assert_same_weights(trained(tmp_path / "middle.ckpt", **options), whole, atol=1e-6, rtol=0)


def test_the_others_step_aside(lose_internals):
    on_cpus = quiet_trainer(strategy="ddp", devices=2)
    assert TableExchange.suits(on_cpus)
    lose_internals()
    assert not TableExchange.suits(on_cpus), "stock DDP then exchanges dense gradients"
    assert internals.openmp_parallel() is None
    assert [internals.trains_in_child_processes(on_cpus, name) for name in ("ddp", "ddp_spawn")] == [False, True]
    internals.set_max_epochs(on_cpus, 9)
    assert on_cpus.max_epochs == 1


def test_no_other_file_uses_them():
    private = re.compile(r"fit_loop|\._(indices|values)\(|_ddp_|_start_method|GOMP|torch\._|(module|model)\._trainer")
    files = (ROOT / "lightning_swem").rglob("*.py")
    assert {path.name for path in files if private.search(path.read_text())} == {"internals.py"}
