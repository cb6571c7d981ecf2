"""The Microsoft Research Paraphrase Corpus (Dolan and Brockett 2005): do two sentences say the same?

    lightning run recipes/msrp.py --output out

GLUE's copy on the Hub sets a tenth of the training pairs aside for validation, and has the test labels.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = ("not_paraphrase", "paraphrase")


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    return {"text": row["sentence1"], "text_pair": row["sentence2"], "label": LABELS[row["label"]]}


recipe = Recipe(
    name="msrp",
    hub_id="nyu-mll/glue",
    hub_config="mrpc",
    from_hub=from_hub,
    settings={"positive_label": "paraphrase", "pair_features": "symmetric"},
    # Chosen on validation, with spaCy's vectors in place of GloVe.
    paper={"embedding_mode": "frozen"},
)

if __name__ == "__main__":
    recipe.main()
