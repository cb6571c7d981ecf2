"""Movie Review sentences (Pang and Lee 2005): is a critic's sentence negative or positive?

    lightning run recipes/mr.py --output out

It is published with 10-fold cross-validation, so --preset paper pools the Hub's splits and does that.
"""

from typing import Any

from lightning_swem import Recipe


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    return {"text": row["text"], "label": ("negative", "positive")[row["label"]]}


recipe = Recipe(
    name="mr",
    hub_id="cornell-movie-review-data/rotten_tomatoes",
    from_hub=from_hub,
    paper={"folds": 10},
)

if __name__ == "__main__":
    recipe.main()
