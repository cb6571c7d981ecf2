"""DBpedia (Lehmann et al. 2015; Zhang, Zhao and LeCun 2015): which of 14 kinds of thing does an abstract describe?

    lightning run recipes/dbpedia.py --output out

The rows come sorted by class, which does no harm: validation rows are drawn at random, and batches are shuffled.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = (
    "Company",
    "EducationalInstitution",
    "Artist",
    "Athlete",
    "OfficeHolder",
    "MeanOfTransportation",
    "Building",
    "NaturalPlace",
    "Village",
    "Animal",
    "Plant",
    "Album",
    "Film",
    "WrittenWork",
)


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    return {"text": f"{row['title']}\n{row['content']}", "label": LABELS[row["label"]]}


recipe = Recipe(
    name="dbpedia",
    hub_id="fancyzhx/dbpedia_14",
    from_hub=from_hub,
)

if __name__ == "__main__":
    recipe.main()
