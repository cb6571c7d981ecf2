"""The Stanford Sentiment Treebank (Socher et al. 2013), with five grades of sentiment.

    lightning run recipes/sst1.py --output out

It trains on whole sentences.
"""

from typing import Any

from lightning_swem import Recipe


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    return {"text": row["text"], "label": row["label_text"]}


recipe = Recipe(
    name="sst1",
    hub_id="SetFit/sst5",
    from_hub=from_hub,
    # Chosen on validation, with spaCy's vectors in place of GloVe.
    paper={"pooling": "aver", "embedding_mode": "frozen", "head_dropout": 0.5, "batch_size": 32},
)

if __name__ == "__main__":
    recipe.main()
