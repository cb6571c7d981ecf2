"""Yelp full (Zhang, Zhao and LeCun 2015): how many stars did a review give?

    lightning run recipes/yelp_full.py --output out

There is no validation split, so one is held out.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = ("1 star", "2 stars", "3 stars", "4 stars", "5 stars")


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    # The Hub's copy escapes line breaks and quotes.
    text = row["text"].replace("\\n", "\n").replace('\\""', '"').replace('\\"', '"')
    return {"text": text, "label": LABELS[row["label"]]}


recipe = Recipe(
    name="yelp_full",
    hub_id="Yelp/yelp_review_full",
    from_hub=from_hub,
)

if __name__ == "__main__":
    recipe.main()
