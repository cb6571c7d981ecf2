"""Saves a tiny folder and checkpoint of each kind, with their outputs: `python -m tests.formats.keep NAME`.

Run it with a new NAME when a release changes what is saved. Never change what an earlier release left here. The folders
lack their cards and their code, which no loader reads while the package is installed.
"""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import tokenizers
import torch

import lightning_swem
from lightning_swem import Predictor, TextDataModule
from lightning_swem.cli.main import main
from lightning_swem.config import resolve
from tests.helpers import quiet_trainer, toy_vectors

HERE = Path(__file__).parent
ROWS = ["great food", "rude staff", "so very great", "cold and rude", "the food is late", "Staff: great! @me"] * 2
PROBES = ["", "zzqx", "GREAT food, rude staff and the cold food", "late http://a.b/c @you 我", "so great"]
TINY = {"embedding_dim": 3, "head_width": 4, "learning_rate": 0.05}
VLAE = TINY | {"clusters": 3, "code_size": 2, "autoencoder_steps": 4}
KINDS = {  # the module, its arguments, and its labels
    "swem": ("SWEMModule", TINY | {"ngram_buckets": 31}, ["good", "bad"]),
    "swem-hier-frozen": (
        "SWEMModule",
        TINY | {"pooling": "hier", "embedding_mode": "frozen", "ngram_order": 0},
        [3, 7],
    ),
    "swem-wordpiece": ("SWEMModule", TINY | {"pooling": "max", "ngram_order": 0, "optimizer": "adam"}, [True, False]),
    "vlae": ("VLAEModule", VLAE, ["good", "bad", "odd"]),
    "vlae-embedder": ("VLAEModule", VLAE | {"pooling": "residual"}, None),
    "cnn": ("CNNModule", TINY | {"filters": 2}, [0.5, 2.0]),
    "lstm": ("LSTMModule", TINY | {"state_dim": 2, "bidirectional": True}, ["good", "bad"]),
    "multi-label": ("SWEMModule", TINY | {"ngram_buckets": 31}, [["good"], ["bad", "odd"], []]),
    "regression": ("SWEMModule", TINY | {"ngram_buckets": 31, "task": "regression"}, [4.5, 1.0, 3.0]),
    "swem-calibrated": ("SWEMModule", TINY | {"ngram_buckets": 31}, ["good", "bad"]),
    "swem-standardised": ("SWEMModule", TINY | {"ngram_buckets": 31}, ["good", "bad", "odd"]),
    "swem-lexicon": ("SWEMModule", TINY, ["good", "bad", "odd"]),
    "shortlist": ("SWEMModule", {}, [["good"], ["bad", "odd"], ["new"]]),
    "records": ("SWEMModule", TINY, ["good/very", "good/quite", "bad"]),
    "pair": ("PairMatchingModule", TINY | {"ngram_buckets": 31, "positive_label": "yes"}, ["yes", "no"]),
    "pair-aligned": ("PairMatchingModule", TINY, ["yes", "no"]),
}
CALIBRATED = ("multi-label", "regression", "swem-calibrated", "shortlist", "records")
COMPRESSED = "swem-standardised"


def data(kind, texts=ROWS, **options):
    labels = KINDS[kind][2] if texts is ROWS else None
    columns = {"text": texts, "label": labels and labels * (len(texts) // len(labels))}
    columns["text_pair"] = texts[::-1] if "pair" in kind else None
    if kind == "records" and labels:
        columns |= {"text": None, "body": texts, "title": texts[::-1], "size": list(range(len(texts)))}
        options |= {"text": "title,body", "features": "size", "hierarchy": "/"}
    table = {name: values for name, values in columns.items() if values}
    if labels and kind in CALIBRATED:
        table = {"train": table, "validation": {name: 2 * values for name, values in table.items()}}
    elif texts is ROWS:  # the rows that format 1's runs held out, although they repeat others
        held = [9] if labels is None else [2, 9] if len(labels) == 2 else []
        rows = {"train": [row for row in range(len(ROWS)) if row not in held]} | ({"validation": held} if held else {})
        table = {name: {key: [values[row] for row in rows[name]] for key, values in table.items()} for name in rows}
    return TextDataModule(table, batch_size=4, validation_fraction=0, **options)


def outputs(kind, module):
    """Probabilities, numbers, or an embedder's vectors."""
    return torch.cat(quiet_trainer().predict(module, data(kind, PROBES))).tolist()


def keep(kind, folder):
    name, arguments, _ = KINDS[kind]
    options = {"drop": "stop-words,user-names,urls"} if "vlae" in kind else {"keep_case": kind == "cnn"}
    if "wordpiece" in kind:
        trained = tokenizers.BertWordPieceTokenizer()
        trained.train_from_iterator(ROWS, 60, show_progress=False)
        options = {"tokenizer": tokenizers.Tokenizer.from_str(trained.to_str())}
    torch.manual_seed(0)
    vectors = (
        toy_vectors(3, ROWS) if any(word in kind for word in ("vlae", "frozen", "standardised", "aligned")) else None
    )
    module = getattr(lightning_swem, name)(**arguments, vectors=vectors)
    trainer = quiet_trainer(max_epochs=2)
    tiny = {"_VERY_MANY_LABELS": 3, "_SHORTLIST": 2, "_EMBEDDING_DIM": 3} if kind == "shortlist" else {}
    with patch.multiple(resolve, _ALIGNMENT_DIM=4, _MIN_OVERLAP_BUCKETS=1, **tiny):  # which no argument makes tiny
        trainer.fit(module, data(kind, **options))
    trainer.save_checkpoint(folder / "last.ckpt")
    module.save_pretrained(folder / "model")
    if kind == COMPRESSED:
        main(["export", str(folder / "model"), "--compress", "--output", str(folder / "compressed")])
        logits = Predictor.from_pretrained(folder / "compressed").logits(PROBES)
        (folder / "compressed.json").write_text(json.dumps({"logits": logits.tolist()}) + "\n")
    for path in [*folder.glob("*/*.py"), *folder.glob("*/README.md"), *folder.glob("*/card_data.json")]:
        path.unlink()
    predictor = Predictor.from_pretrained(folder / "model")
    expected = {
        "labels": predictor.labels,
        "outputs": outputs(kind, module),
        "vectors": predictor.encode(PROBES).tolist(),
    }
    (folder / "expected.json").write_text(
        json.dumps(expected | {"resumed": outputs(kind, resumed(kind, folder))}) + "\n"
    )


def resumed(kind, folder):
    """The checkpoint's module, after one more epoch."""
    module = getattr(lightning_swem, KINDS[kind][0]).load_from_checkpoint(
        folder / "last.ckpt", weights_only=True, head_dropout=0
    )
    quiet_trainer(max_epochs=3).fit(module, data(kind), ckpt_path=folder / "last.ckpt", weights_only=True)
    return module


if __name__ == "__main__":
    (target := HERE / sys.argv[1]).mkdir()
    for kind in KINDS:
        keep(kind, target / kind)
