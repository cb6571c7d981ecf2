"""Trains the cases of `test_devices.py` on two CPU processes, and saves what each rank ends with."""

import sys

import torch

from lightning_swem import CNNModule, PairMatchingModule, SWEMModule, TextDataModule, VLAEModule
from tests.helpers import LABELS, TEXTS, quiet_trainer, toy_vectors


class WithTheirAdam(SWEMModule):
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), eps=1e-4)


VLAE = {"vectors": toy_vectors(), "autoencoder_steps": 9, "head_width": 8}
CASES = {
    "default": (SWEMModule, {}, {}),
    "accumulated and clipped": (
        SWEMModule,
        {"optimizer": "adam"},
        {"accumulate_grad_batches": 2, "gradient_clip_val": 0.1},
    ),
    "their optimizer": (WithTheirAdam, {"pooling": "max"}, {}),
    "cnn": (CNNModule, {"filters": 4}, {}),
    "vlae": (VLAEModule, VLAE, {}),
    "vlae finetuned": (VLAEModule, VLAE | {"finetune_encoder": True, "ngram_order": 2}, {"accumulate_grad_batches": 2}),
    "vlae embedder": (VLAEModule, VLAE, {}),
    "ranking vlae": (PairMatchingModule, VLAE | {"encoder": "vlae", "positive_label": LABELS[114]}, {}),
    "ranking lstm": (PairMatchingModule, {"encoder": "lstm", "state_dim": 4, "positive_label": LABELS[114]}, {}),
}


def train(case, devices):
    module_class, options, trainer_options = CASES[case]
    # Odd numbers of rows, and with one test row, a rank that has none.
    parts = {"train": slice(101), "validation": slice(101, 114), "test": slice(114, 115)}
    splits = {name: {"text": TEXTS[part], "label": LABELS[part]} for name, part in parts.items()}
    if ranked := module_class is PairMatchingModule:
        for columns in splits.values():
            columns.update(text_pair=columns["text"][::-1], group=[row // 4 for row in range(len(columns["text"]))])
    if "vlae" in case:
        splits["unlabeled"] = TEXTS[200:231]
    if "embedder" in case:
        splits = {name: TEXTS[part] for name, part in parts.items()}
    data = TextDataModule(splits, batch_size=24 // devices, group="group" if ranked else None)
    trainer = quiet_trainer(devices=devices, max_epochs=2, **trainer_options)
    torch.manual_seed(trainer.global_rank)  # the first rank's weights must reach the others
    module = module_class(head_dropout=0, **options)
    sparse = []
    if "vlae" not in case:  # whose table has no gradient
        module.on_after_backward = lambda: sparse.append(module.model.swem.embed_tokens.weight.grad.is_sparse)
    trainer.fit(module, data)
    scores = trainer.validate(module, data, verbose=False)[0] | trainer.test(module, data, verbose=False)[0]
    return trainer.global_rank, {"weights": module.model.state_dict(), "scores": scores, "dense": not all(sparse)}


if __name__ == "__main__":
    for case in CASES:
        rank, result = train(case, devices=2)
        torch.save(result, f"{sys.argv[1]}/{case}-{rank}.pt")
