"""MultiNLI (Williams, Nangia and Bowman 2018): entailment in ten genres, five of them absent from training.

    lightning run recipes/mnli.py --output out

Its test labels are secret. So the matched development set is reported as `test` and the mismatched one as
`test_mismatched`, and validation rows are held out of training. As in the paper, SNLI is not added.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = ("entailment", "neutral", "contradiction")


def from_hub(row: dict[str, Any]) -> dict[str, Any] | None:
    if row["label"] < 0:  # the annotators had no majority
        return None
    return {"text": row["premise"], "text_pair": row["hypothesis"], "label": LABELS[row["label"]]}


recipe = Recipe(
    name="mnli",
    hub_id="nyu-mll/multi_nli",
    from_hub=from_hub,
    splits={"validation_matched": "test", "validation_mismatched": "test_mismatched"},
    paper={"pooling": "max", "embedding_mode": "frozen"},  # as chosen for SNLI
)

if __name__ == "__main__":
    recipe.main()
