"""GoEmotions (Demszky et al. 2020): which of 28 emotions does a Reddit comment show? Only rows with one label are used.

    lightning run recipes/reddit.py --preset paper --vectors FILE --output out

It is a stand-in for the VLAE paper's Reddit disease set, which is not available, so its scores cannot be compared with
the paper's. Unlike that set's posts, these comments are short.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = """
    admiration amusement anger annoyance approval caring confusion curiosity desire disappointment disapproval disgust
    embarrassment excitement fear gratitude grief joy love nervousness optimism pride realization relief remorse sadness
    surprise neutral"""


def from_local(row: dict[str, Any]) -> dict[str, Any] | None:
    if not isinstance(labels := row.get("label"), list):
        return row
    return row | {"label": labels[0]} if len(labels) == 1 else None


def from_hub(row: dict[str, Any]) -> dict[str, Any] | None:
    return from_local({"text": row["text"], "label": [LABELS.split()[index] for index in row["labels"]]})


recipe = Recipe(
    name="goemotions",
    hub_id="google-research-datasets/go_emotions",
    hub_config="simplified",
    from_hub=from_hub,
    from_local=from_local,
    paper={"encoder": "vlae"},
)

if __name__ == "__main__":
    recipe.main()
