"""AG News (Gulli; Zhang, Zhao and LeCun 2015): which of four sections is a news item from?

    lightning run recipes/ag_news.py --output out

There is no validation split, so one is held out.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = ("World", "Sports", "Business", "Sci/Tech")


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    return {"text": row["text"].replace("\\", " "), "label": LABELS[row["label"]]}  # a backslash marks a line break


recipe = Recipe(
    name="ag_news",
    hub_id="fancyzhx/ag_news",
    from_hub=from_hub,
)

if __name__ == "__main__":
    recipe.main()
