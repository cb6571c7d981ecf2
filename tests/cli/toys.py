"""Small models for the tests of `evaluate`, each trained when it is first asked for."""

import io
import random
import tempfile
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import fasttext

from lightning_swem.cli.main import main
from lightning_swem.core.notices import without_notices
from tests.conftest import SCRATCH
from tests.helpers import toy_pairs, write_jsonl

HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(2)>', "{{ 7 * 7 }}\x1b[31m\u202e" + "w" * 150]


def toy_rows(count, seed):
    """Columns of rows whose title usually names their class, and whose body less often does."""
    generator = random.Random(seed)
    words = ["invoice", "crash", "thanks"]
    rows = []
    for _ in range(count):
        kind = generator.randrange(3)
        title, body = (words[kind if generator.random() < rate else generator.randrange(3)] for rate in (0.8, 0.4))
        filler = " ".join(generator.choices(["the", "very", "old", "so", "my", "new", "app", "is"], k=6))
        label = [2, 10, 33][kind]  # which sort in another order as text
        rows.append(
            {
                "title": f"{title} {filler}",
                "body": f"{filler} {body}",
                "label": label,
                "hostile": HOSTILE[kind],
                "tags": [str(label), *["old"] * ("old" in filler)],
                "amount": kind + generator.random(),
                "shop": generator.choice(["north", "north", "south", None]),
            }
        )
    return {name: [row[name] for row in rows] for name in rows[0]}


@cache
def toy_model(label="label", text="title"):
    """Return a model's path by its columns. The label may also be "pairs", or a loss of fastText's."""
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    columns = toy_pairs() if label == "pairs" else toy_rows(600, seed=0)
    if label in ("softmax", "ova"):  # these have never seen the class 2
        rows = zip(columns["label"], columns[text], strict=True)
        (folder / "a.txt").write_text("".join(f"__label__{kind} {line}\n" for kind, line in rows if kind != 2))
        model = fasttext.train_supervised(str(folder / "a.txt"), dim=8, lr=0.5, loss=label, thread=1, verbose=0)
        model.save_model(str(folder / "model.bin"))
        return folder / "model.bin"
    flags = ["--text", "text", "--text-pair", "text_pair"] if label == "pairs" else ["--text", text, "--label", label]
    data = write_jsonl(folder / "a.jsonl", columns)
    with redirect_stdout(io.StringIO()), without_notices():
        main(["train", str(data), *flags, "--output", str(folder / "model"), "--epochs=3", "--batch-size=32"])
    return folder / "model"
