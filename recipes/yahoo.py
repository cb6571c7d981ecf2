"""Yahoo! Answers (Zhang, Zhao and LeCun 2015): which of ten topics is a question about?

    lightning run recipes/yahoo.py --output out

As published, a text is the title, the question and its best answer. There is no validation split, so one is held out.
"""

from typing import Any

from lightning_swem import Recipe

LABELS = (
    "Society & Culture",
    "Science & Mathematics",
    "Health",
    "Education & Reference",
    "Computers & Internet",
    "Sports",
    "Business & Finance",
    "Entertainment & Music",
    "Family & Relationships",
    "Politics & Government",
)


def from_hub(row: dict[str, Any]) -> dict[str, Any]:
    text = "\n".join(row[part] or "" for part in ("question_title", "question_content", "best_answer"))
    # The Hub's copy writes line breaks both as escapes and as HTML.
    return {"text": text.replace("\\n", "\n").replace("<br />", "\n"), "label": LABELS[row["topic"]]}


recipe = Recipe(
    name="yahoo",
    hub_id="community-datasets/yahoo_answers_topics",
    from_hub=from_hub,
)

if __name__ == "__main__":
    recipe.main()
