"""WikiQA (Yang, Yih and Meek 2015): rank the sentences that might answer a question.

    lightning run recipes/wikiqa.py --output out

As published, MAP and MRR leave out the questions that have no answer. The epoch with the best MAP is kept.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = ("not_answer", "answer")


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    label = LABELS[row["label"]]
    return {"text": row["question"], "text_pair": row["answer"], "label": label, "group": row["question_id"]}


recipe = Recipe(
    name="wikiqa",
    hub_id="microsoft/wiki_qa",
    from_hub=from_hub,
    settings={"positive_label": "answer", "group": "group"},
    # Chosen with spaCy's vectors in place of GloVe, on thirds of the training and validation questions. The validation
    # split's 126 answered questions are too few to tell settings apart.
    paper={"pooling": "aver", "embedding_mode": "frozen", "pair_features": "u,v,product,distance"},
)

if __name__ == "__main__":
    recipe.main()
