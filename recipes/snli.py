"""SNLI (Bowman et al. 2015): does a premise entail a hypothesis, contradict it, or neither?

    lightning run recipes/snli.py --output out

Entailment has a direction, so the head gets the ordered features.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = ("entailment", "neutral", "contradiction")


def from_hub(row: dict[str, Any]) -> dict[str, Any] | None:
    if row["label"] < 0:  # the annotators had no majority
        return None
    return {"text": row["premise"], "text_pair": row["hypothesis"], "label": LABELS[row["label"]]}


recipe = Recipe(
    name="snli",
    hub_id="stanfordnlp/snli",
    from_hub=from_hub,
    # Chosen on validation, with spaCy's vectors in place of GloVe, on 5% of the training pairs.
    paper={"pooling": "max", "embedding_mode": "frozen"},
)

if __name__ == "__main__":
    recipe.main()
