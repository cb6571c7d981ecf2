"""How a module takes its data."""

import copy
import re

import lightning
import numpy as np
import pytest
import torch

from lightning_swem import SWEMModule, TextDataModule
from lightning_swem.modules import callbacks
from tests.helpers import LABELS, ROOT, TEXTS, assert_same_weights, quiet_trainer


class BindingAgain(lightning.Callback):
    def setup(self, trainer, module, stage):
        for _ in range(2):
            module.bind_data(trainer.datamodule, stage)


@pytest.mark.parametrize("is_saved", [False, True])
def test_binding_once_or_four_times_gives_the_same_model(is_saved, model_folder, monkeypatch):
    def trained(*extra):
        torch.manual_seed(0)
        module = SWEMModule.from_pretrained(model_folder) if is_saved else SWEMModule()
        rows = TextDataModule(["zorp blick", "quux vonk"] * 8, ["spam", "negative"] * 8)  # so "positive" is rehearsed
        quiet_trainer(callbacks=list(extra)).fit(module, rows)
        return module

    often = trained(BindingAgain())
    monkeypatch.delattr(callbacks.BindData, "setup")  # which leaves the module's own `setup`
    assert_same_weights(often, trained(), atol=0, rtol=0)


def test_a_callback_can_copy_the_module_even_if_a_subclass_has_its_own_callbacks():
    class Bare(SWEMModule):
        def configure_callbacks(self):
            return []

    class Copying(lightning.Callback):
        def setup(self, trainer, module, stage):
            self.labels = copy.deepcopy(module).model.config.label2id

    quiet_trainer(callbacks=[copying := Copying()], max_steps=1).fit(Bare(), TextDataModule(TEXTS[:40], LABELS[:40]))
    assert copying.labels == {"negative": 0, "positive": 1}


def test_the_data_module_sets_no_module_up():
    data, module, trainer = TextDataModule(TEXTS[:40], LABELS[:40]), SWEMModule(), quiet_trainer()
    trainer.strategy.connect(module)
    data.trainer = trainer
    data.prepare_data(), data.setup("fit")
    assert len(data.train_dataloader()) == 5
    assert module.model is None


def test_only_a_tasks_own_file_asks_which_task_it_is():
    names = r'("(classification|multi-label|regression|multi_label_classification)"|CLASSIFICATION|MULTI_LABEL)'
    asking = re.compile(
        rf"(==|!=|\bis( not)?|\bin \()\s*{names}|isinstance\(.*(Classification|MultiLabel|Regression)\)"
    )
    assert asking.search('if task == "regression":')
    files = [path for path in (ROOT / "lightning_swem").rglob("*.py") if path.parent.name != "tasks"]
    files.remove(ROOT / "lightning_swem" / "modeling" / "losses.py")  # a task's loss travels with the model
    assert [
        path.name for path in files if asking.search(path.read_text().replace("ForSequenceClassification", ""))
    ] == []


def test_a_plan_with_numpys_labels_loads_from_a_weights_only_checkpoint(tmp_path):
    trainer = quiet_trainer(max_steps=1)
    trainer.fit(SWEMModule(), TextDataModule(TEXTS[:40], np.array(["common"] * 39 + ["rare"])))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    plan = torch.load(tmp_path / "last.ckpt", weights_only=True)["lightning_swem_notes"]["plan"]
    assert plan["learning"]["class_weights"] == pytest.approx({"common": 1, "rare": 35 ** (2 / 3)})


def test_the_next_run_gets_no_batches_of_an_earlier_modules_plan():
    data, sizes = TextDataModule(TEXTS * 5, LABELS * 5), []

    class Theirs(lightning.LightningModule):
        def training_step(self, batch):
            sizes.append(len(batch["labels"]))

        def configure_optimizers(self):
            return None

    quiet_trainer(limit_test_batches=1).test(SWEMModule(tokenizer=data.tokenizer, num_labels=2), data, verbose=False)
    quiet_trainer(max_steps=1).fit(Theirs(), data)
    assert sizes == [16]
