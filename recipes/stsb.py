"""The STS Benchmark (Cer et al. 2017): how alike are two sentences in meaning, from 0 to 5?

    lightning run recipes/stsb.py --output out

It is scored by Pearson's and Spearman's correlation. The copy on the Hub has the test labels, scaled from 0 to 1.
"""

from typing import Any

from lightning_swem import Recipe


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    return {"text": row["sentence1"], "text_pair": row["sentence2"], "label": 5 * row["score"]}


recipe = Recipe(
    name="stsb",
    hub_id="sentence-transformers/stsb",
    from_hub=from_hub,
    settings={"task": "regression", "pair_features": "symmetric"},
)

if __name__ == "__main__":
    recipe.main()
