"""TweetEval emotion (Mohammad et al. 2018; Barbieri et al. 2020): is a tweet angry, joyful, optimistic or sad?

    lightning run recipes/twitter.py --preset paper --vectors FILE --output out

It is a stand-in for the VLAE paper's Twitter churn set, which is not available, so its scores cannot be compared with
the paper's. It has about as many labelled rows, but no unlabelled ones.
"""

from typing import Any

from lightning_swem import Recipe


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    return {"text": row["text"], "label": ("anger", "joy", "optimism", "sadness")[row["label"]]}


recipe = Recipe(
    name="tweeteval_emotion",
    hub_id="cardiffnlp/tweet_eval",
    hub_config="emotion",
    from_hub=from_hub,
    paper={"encoder": "vlae"},
)

if __name__ == "__main__":
    recipe.main()
