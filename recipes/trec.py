"""TREC (Li and Roth 2002): which of six kinds of answer does a question ask for?

    lightning run recipes/trec.py --output out

There is no validation split, so one is held out.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = ("abbreviation", "entity", "description", "human", "location", "numeric")


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    return {"text": row["text"], "label": LABELS[row["coarse_label"]]}


recipe = Recipe(
    name="trec",
    hub_id="CogComp/trec",
    hub_revision="refs/convert/parquet",  # its main branch holds a script, which `datasets` no longer runs
    from_hub=from_hub,
    # Chosen on validation, with spaCy's vectors in place of GloVe. So much dropout needs many epochs.
    paper={
        "keep_case": True,  # a capital marks the question's first word
        "pooling": "aver",
        "embedding_dropout": 0.7,
        "head_width": 1000,
        "batch_size": 32,
        "epochs": 50,
        "patience": 12,
    },
)

if __name__ == "__main__":
    recipe.main()
