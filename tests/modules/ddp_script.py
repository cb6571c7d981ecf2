"""Trains the cases of `test_devices.py` on two CPU processes, and saves what each rank ends with."""

import sys
from contextlib import ExitStack
from unittest import mock

import torch
import torchmetrics
from lightning.pytorch.callbacks import BackboneFinetuning
from lightning.pytorch.plugins import MixedPrecision
from torch import distributed
from torch.utils.data import DataLoader, TensorDataset

from lightning_swem import CNNModule, PairMatchingModule, SWEMModule, TextDataModule, VLAEModule
from lightning_swem.modules import callbacks
from lightning_swem.training import builder, fused, internals
from tests.helpers import LABELS, TEXTS, padded, quiet_trainer, toy_vectors


class WithTheirAdam(SWEMModule):
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), eps=1e-4)


VLAE = {"vectors": toy_vectors(), "autoencoder_steps": 9, "head_width": 8}
STEPPING = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.1}
CASES = {
    "default": (SWEMModule, {}, {}),
    "accumulated and clipped": (SWEMModule, {"optimizer": "adam"}, STEPPING),
    "their optimizer": (WithTheirAdam, {"pooling": "max"}, {}),
    "multi-label": (SWEMModule, {}, {}),
    "regression": (SWEMModule, {"task": "regression"}, {}),
    "cnn": (CNNModule, {"filters": 4}, {}),
    "cnn thawed": (CNNModule, {"filters": 4, "ngram_order": 2}, {}),
    "vlae": (VLAEModule, VLAE, {}),
    "vlae finetuned": (VLAEModule, VLAE | {"finetune_encoder": True, "ngram_order": 2}, {"accumulate_grad_batches": 2}),
    "vlae embedder": (VLAEModule, VLAE, {}),
    "vlae on word2vec": (VLAEModule, VLAE | {"vectors": "word2vec", "embedding_dim": 4, "clusters": 2}, {}),
    "ranking vlae": (PairMatchingModule, VLAE | {"encoder": "vlae", "positive_label": LABELS[114]}, {}),
    "ranking lstm": (PairMatchingModule, {"encoder": "lstm", "state_dim": 4, "positive_label": LABELS[114]}, {}),
    "as on GPUs": (SWEMModule, {"ngram_buckets": 999}, STEPPING),
    "regression as on GPUs": (SWEMModule, {"task": "regression", "optimizer": "adam"}, {}),
    "ranking as on GPUs": (PairMatchingModule, {"positive_label": LABELS[114]}, {"accumulate_grad_batches": 5}),
    "thawed as on GPUs": (SWEMModule, {}, {}),
    "stock DDP, as on GPUs": (SWEMModule, {}, STEPPING),
    "vlae as on GPUs": (VLAEModule, VLAE | {"ngram_order": 2}, {}),
    "mixed": (SWEMModule, {}, STEPPING | {"precision": "bf16-mixed"}),
    "mixed and scaled, as on GPUs": (SWEMModule, {}, STEPPING),
    "vlae mixed and scaled, as on GPUs": (VLAEModule, VLAE, STEPPING),
    "cnn mixed": (
        CNNModule,
        {"filters": 4, "embedding_mode": "frozen", "vectors": toy_vectors()},
        {"precision": "bf16-mixed"},
    ),
}


def metrics_for(case):
    """The user's own: one with list states, and one with sums."""
    if case == "multi-label":
        return {"hamming": torchmetrics.HammingDistance(task="multilabel", num_labels=3)}
    if case == "regression":
        return {"error": torchmetrics.MeanAbsoluteError()}
    if case == "default":
        return {"auroc": torchmetrics.AUROC(task="multiclass", num_classes=2), "hits": torchmetrics.Accuracy("binary")}
    return None


def splits_for(case):
    # Odd numbers of rows, and with one test row, a rank that has none.
    # There are enough validation rows to calibrate on.
    parts = {"train": slice(101), "validation": slice(201, 224), "test": slice(114, 115)}
    if "embedder" in case:
        return {name: TEXTS[part] for name, part in parts.items()}
    splits = {name: {"text": TEXTS[part], "label": LABELS[part]} for name, part in parts.items()}
    for columns in splits.values() if case.startswith(("multi-label", "regression")) else ():
        rows = zip(columns["text"], columns["label"], strict=True)
        sets = [[label, *["long"] * (len(text) > 60)] for text, label in rows]
        columns["label"] = sets if case == "multi-label" else [len(text) / 100 for text in columns["text"]]
    for columns in splits.values() if "ranking" in case else ():
        columns.update(text_pair=columns["text"][::-1], group=[row // 4 for row in range(len(columns["text"]))])
    return splits | ({"unlabeled": TEXTS[300:331]} if "vlae" in case else {})


def train(case, devices):
    module_class, options, trainer_options = CASES[case]
    if "scaled" in case:  # what 16-mixed is on a GPU
        plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=256))
        trainer_options = trainer_options | {"plugins": [plugin]}
    if "thawed" in case:
        trainer_options = {"callbacks": [BackboneFinetuning(1, backbone_initial_lr=0.002)]}
    data = TextDataModule(splits_for(case), batch_size=24 // devices, group="group" if "ranking" in case else None)
    trainer = quiet_trainer(devices=devices, max_epochs=2, **trainer_options)
    torch.manual_seed(trainer.global_rank)  # the first rank's weights must reach the others
    module, sparse = module_class(head_dropout=0, metrics=metrics_for(case), **options), set()
    module.on_after_backward = lambda: sparse.update(
        w.grad.is_sparse for w in module.parameters() if w.grad is not None
    )
    with ExitStack() as patches:
        word2vec = patches.enter_context(mock.patch.object(builder, "train_word2vec", wraps=builder.train_word2vec))
        if "GPUs" in case and devices > 1:  # so one process, with its kernels, is the reference
            patches.enter_context(mock.patch.object(fused, "suits_kernels", lambda table: False))
            patches.enter_context(mock.patch.object(callbacks.WithoutWaiting, "suits", lambda trainer: True))
        if "stock DDP" in case:
            patches.enter_context(mock.patch.object(internals, "ddp_can_ignore", lambda: False))
        reduce, broadcast = (
            patches.enter_context(mock.patch.object(distributed, name, wraps=getattr(distributed, name)))
            for name in ("all_reduce", "broadcast")
        )
        trainer.fit(module, data)
    if "GPUs" in case and "stock DDP" not in case:
        assert not any(call.args[0].is_sparse for call in reduce.call_args_list), "NCCL would refuse it"
        flags = [call for call in broadcast.call_args_list if call.args[0].shape == (1,)]  # of SIGTERM
        assert devices == 1 or flags
        assert all("group" in call.kwargs for call in flags), "a host would wait to read it from its device"
    assert word2vec.call_count == ("word2vec" in case and trainer.is_global_zero)

    scores = trainer.validate(module, data, verbose=False)[0] | trainer.test(module, data, verbose=False)[0]
    if case == "default":
        texts = [module.tokenizer.encode([text]).ids.tolist() for text in TEXTS[:5]]
        theirs = DataLoader(TensorDataset(*padded(texts), torch.tensor([0, 1, 1, 0, 1])), batch_size=2)
        scores |= {f"their {name}": value for name, value in trainer.test(module, theirs, verbose=False)[0].items()}
    rows = TextDataModule(splits_for(case)["validation"])
    return trainer.global_rank, {
        "weights": module.model.state_dict(),
        "scores": scores,
        "predictions": torch.cat(trainer.predict(module, rows)),
        "rows": [evaluation.rows for evaluation in module.run_report().evaluations.values()],
        "sparse": True in sparse,
    }


if __name__ == "__main__":
    for case in CASES:
        rank, result = train(case, devices=2)
        torch.save(result, f"{sys.argv[1]}/{case}-{rank}.pt")
