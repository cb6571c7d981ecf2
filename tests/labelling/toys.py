"""Data whose right labels are known, because a text's words spell them out."""

import random

TOPICS = {"fruit": ["apple", "pear", "plum"], "tool": ["hammer", "saw", "drill"], "bird": ["owl", "wren", "crow"]}
FILLERS = ["the", "a", "my", "old", "new", "big", "small", "red", "grey", "very", "so", "one", "that", "here", "there"]
KINDS = ["one", "several", "number", "pair"]


def toy_columns(kind, rows=300, seed=0):
    generator = random.Random(seed)
    columns = {"text": [], "label": []}

    def about(topics):
        return " ".join([*(generator.choice(TOPICS[topic]) for topic in topics), *generator.sample(FILLERS, 4)])

    for _ in range(rows):
        topics = sorted(generator.sample(list(TOPICS), generator.choice([1, 2]) if kind == "several" else 1))
        number = 10 * list(TOPICS).index(topics[0]) + generator.random()
        columns["label"].append({"several": topics, "number": number}.get(kind, topics[0]))
        columns["text"].append(about([] if kind == "pair" else topics))
        if kind == "pair":
            columns.setdefault("text_pair", []).append(about(topics))
    return columns


def spoiled(columns, rows):
    """With a wrong label in each of these rows."""

    def wrong(label):
        if isinstance(label, float):
            return label + 25
        others = sorted(TOPICS.keys() - (label if isinstance(label, list) else {label}))
        return others if isinstance(label, list) else others[0]

    return columns | {"label": [wrong(label) if row in rows else label for row, label in enumerate(columns["label"])]}
