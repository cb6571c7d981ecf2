"""Yelp polarity (Zhang, Zhao and LeCun 2015): is a review negative (1 or 2 stars) or positive (4 or 5)?

    lightning run recipes/yelp.py --output out

It trains the default model, with no setting chosen for this dataset. There is no validation split, so one is held out.
"""

from typing import Any

from lightning_swem import Recipe


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    # The Hub's copy escapes line breaks and quotes. Left as it is, "\n" would join the next word ("ngreat").
    # Its classes are called "1" and "2".
    text = row["text"].replace("\\n", "\n").replace('\\""', '"').replace('\\"', '"')
    return {"text": text, "label": ("negative", "positive")[row["label"]]}


recipe = Recipe(
    name="yelp_polarity",
    hub_id="fancyzhx/yelp_polarity",
    from_hub=from_hub,
    # Chosen on validation, on a sample of the data, with spaCy's vectors in place of GloVe.
    paper={"embedding_dropout": 0.5, "head_dropout": 0.5},
)

if __name__ == "__main__":
    recipe.main()
