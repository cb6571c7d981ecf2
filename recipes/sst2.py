"""The Stanford Sentiment Treebank (Socher et al. 2013), without its neutral sentences.

    lightning run recipes/sst2.py --output out

The Hub's copy trains on phrases and hides its test labels, so there its validation split is the test.
"""

from typing import Any

from lightning_swem import Recipe


def from_hub(row: dict[str, Any]) -> dict[str, Any] | None:
    return None if row["label"] < 0 else {"text": row["sentence"], "label": ("negative", "positive")[row["label"]]}


recipe = Recipe(
    name="sst2",
    hub_id="stanfordnlp/sst2",
    from_hub=from_hub,
    # Chosen on validation, with spaCy's vectors in place of GloVe.
    paper={"pooling": "aver", "embedding_mode": "frozen", "embedding_dropout": 0.5, "head_dropout": 0.5},
)

if __name__ == "__main__":
    recipe.main()
