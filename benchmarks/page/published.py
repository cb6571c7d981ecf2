"""The papers' results. SWEM's are from "On the Use of Word Embeddings Alone to Represent Natural Language Sequences".

Scores are in percent. SWEM-hier's are from the later version (Shen et al., ACL 2018), at second hand.
"""

ENCODERS = ("swem-aver", "swem-max", "swem-concat", "swem-hier", "cnn", "lstm")

# Tables 2, 5 and 6, by recipe and metric. Where there are several CNNs, this is the best that has one word-level layer.
_ROWS: dict[tuple[str, str], tuple[float | None, ...]] = {
    ("yahoo", "accuracy"): (73.14, 72.66, 73.53, None, 70.94, 70.84),
    ("ag_news", "accuracy"): (91.71, 91.79, 92.24, None, 91.45, 86.06),
    ("yelp", "accuracy"): (93.59, 93.25, 93.76, 95.81, 95.11, 94.74),
    ("yelp_full", "accuracy"): (60.66, 59.63, 61.11, 63.79, 59.48, 58.17),
    ("dbpedia", "accuracy"): (98.42, 98.24, 98.57, None, 98.28, 98.55),
    ("snli", "accuracy"): (82.3, 83.8, 83.3, None, 82.1, 80.6),
    ("mnli", "accuracy"): (66.5, 68.2, 67.9, None, 65.0, 66.9),
    ("quora", "accuracy"): (82.68, 82.20, 83.03, None, 79.60, 82.58),
    ("wikiqa", "map"): (68.08, 66.13, 67.88, None, 67.52, 68.20),
    ("wikiqa", "mrr"): (69.22, 67.17, 69.08, None, 68.90, 69.88),
    ("msrp", "accuracy"): (71.0, 70.6, 71.5, None, 69.9, 70.6),
    ("msrp", "f1"): (81.1, 80.8, 81.3, None, 80.9, 80.5),
    ("mr", "accuracy"): (77.6, 76.9, 78.2, None, 81.5, None),
    ("sst1", "accuracy"): (45.2, 44.1, 46.1, None, 48.0, 46.4),
    ("sst2", "accuracy"): (83.9, 83.6, 84.3, None, 88.1, 84.9),
    ("subj", "accuracy"): (92.5, 91.2, 93.0, None, 93.4, None),
    ("trec", "accuracy"): (92.2, 89.0, 91.8, None, 93.6, None),
}
SCORES = {key: dict(zip(ENCODERS, row, strict=True)) for key, row in _ROWS.items()}
SWEMS = ENCODERS[:3]  # those that the paper compares

COSTS = {"swem-concat": ("61K", 63), "cnn": ("541K", 171), "lstm": ("1.8M", 598)}  # table 4: parameters and seconds
WORD_ORDER = {"yahoo": (72.78, 72.89), "yelp": (95.11, 93.49), "snli": (78.02, 77.68)}  # table 7: original, shuffled
LOW_DATA = {"swem": 56.10, "cnn": 25.32, "lstm": 42.37}  # on 0.1% of Yahoo
DIMENSIONS = {3: 64.05, 10: 72.62, 30: 73.13, 100: 73.12, 300: 73.24, 1000: 73.31}  # table 9

# Rounded as in table 10 for the large sets, and counted for the small ones.
TRAINING_ROWS = {
    "yahoo": 1_400_000,
    "ag_news": 120_000,
    "yelp": 560_000,
    "yelp_full": 650_000,
    "dbpedia": 560_000,
    "snli": 549_000,
    "mnli": 393_000,
    "quora": 384_000,
    "wikiqa": 20_360,
    "msrp": 4_076,
    "mr": 10_662,
    "sst1": 8_544,
    "sst2": 6_920,
    "subj": 10_000,
    "trec": 5_452,
}

# Macro-F1 in table 2 of "Vector of Locally Aggregated Embeddings for Text Representation" (Amiri and Mohtarami 2019).
VLAE_IMDB = {"avg-small": 83.11, "avg-large": 78.52, "vlae": 85.72}


def best_swem(recipe: str, metric: str) -> float:
    return max(SCORES[recipe, metric][name] or 0 for name in SWEMS)
