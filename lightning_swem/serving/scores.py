"""Accuracy and macro-F1 for `evaluate`, where importing torchmetrics would take ten times as long as the job."""

from collections import Counter


def classification_scores(pairs: Counter[tuple[str, str]]) -> dict[str, float]:
    """From the count of each (true, predicted) pair. Macro-F1 is over the classes that occur on either side."""
    correct: Counter[str] = Counter()
    mentions: Counter[str] = Counter()
    for (truth, prediction), count in pairs.items():
        mentions[truth] += count
        mentions[prediction] += count
        correct[truth] += count * (truth == prediction)
    macro_f1 = sum(2 * correct[label] / count for label, count in mentions.items()) / len(mentions)
    return {"rows": pairs.total(), "accuracy": correct.total() / pairs.total(), "macro_f1": macro_f1}
