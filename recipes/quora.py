"""Quora question pairs (Iyer, Dandekar and Csernai 2017): do two questions ask the same?

    lightning run recipes/quora.py --output out

The paper uses the balanced partition of Wang, Hamza and Florian (2017); pass that with --data. The Hub has GLUE's,
whose test labels are secret, so there its validation split is the test.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = ("not_duplicate", "duplicate")


def from_hub(row: dict[str, Any]) -> dict[str, Any] | None:
    if row["label"] < 0:
        return None
    return {"text": row["question1"], "text_pair": row["question2"], "label": LABELS[row["label"]]}


recipe = Recipe(
    name="quora",
    hub_id="nyu-mll/glue",
    hub_config="qqp",
    from_hub=from_hub,
    settings={"positive_label": "duplicate", "pair_features": "symmetric"},
    # Chosen on validation, with spaCy's vectors in place of GloVe, on a tenth of the training pairs.
    paper={"embedding_mode": "frozen"},
)

if __name__ == "__main__":
    recipe.main()
