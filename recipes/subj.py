"""Subjectivity (Pang and Lee 2004): is a sentence from a review (subjective) or a plot summary (objective)?

    lightning run recipes/subj.py --output out

It is published with 10-fold cross-validation, so --preset paper pools the Hub's splits and does that.
"""

from typing import Any

from lightning_swem import Recipe


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    return {"text": row["text"], "label": row["label_text"]}  # copies disagree on what 0 and 1 mean


recipe = Recipe(
    name="subj",
    hub_id="SetFit/subj",
    from_hub=from_hub,
    paper={"folds": 10},
)

if __name__ == "__main__":
    recipe.main()
