"""IMDb (Maas et al. 2011): is a film review negative or positive? It has 50,000 more reviews without labels.

    lightning run recipes/imdb.py --preset paper --vectors FILE --output out

--preset paper trains VLAE, and resplits the labelled rows into the paper's 40,000, 5,000 and 5,000. Without it,
the halves are the usual ones.
"""

from typing import Any

from lightning_swem import Recipe


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    return {"text": row["text"], "label": {0: "negative", 1: "positive"}.get(row["label"])}  # -1 is unlabelled


recipe = Recipe(
    name="imdb",
    hub_id="stanfordnlp/imdb",
    from_hub=from_hub,
    # The preset's k = 4 and m = 3 were chosen here, on validation, with spaCy's vectors in place of word2vec's.
    paper={"encoder": "vlae", "cut": (0.8, 0.1, 0.1)},
)

if __name__ == "__main__":
    recipe.main()
