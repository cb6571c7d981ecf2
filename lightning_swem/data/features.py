"""Fits the template by which a record's text fields, categories and numbers become one string."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lightning_swem.core.errors import listing
from lightning_swem.core.notices import notice
from lightning_swem.data.tables import Cells
from lightning_swem.modeling.records import MAX_TOKENS, category_of, number_of

_BINS = 16  # of equal numbers of rows
_MIN_NUMERIC_SHARE = 0.95  # of a column's values; the others, such as "unknown", count as missing


def fit_template(text_names: list[str], features: dict[str, Cells], texts: Sequence[str]) -> dict:
    """Return a config's `template`, for the features' values in the rows that have these texts."""
    text_hashes = list(map(hash, texts)) if features else []
    room = (MAX_TOKENS - len(text_names) - 1) // max(len(features), 1) - 2
    fitted = [{"name": name} | _fit_feature(values, text_hashes, room) for name, values in features.items()]
    for kind, key in {"numbers": "edges", "categories": "values"}.items():
        if names := [feature["name"] for feature in fitted if key in feature]:
            notice(f"The values of {listing(names)} are read as {kind}.")
    return {"texts": text_names, "features": fitted}


def _fit_feature(values: Cells, text_hashes: list[int], room: int) -> dict:
    """A category must be in two different rows, like a word, since the config spells it out."""
    categories = list(map({value: category_of(value) for value in set(values)}.__getitem__, values))
    present = list(filter(None, categories))
    numbers = np.array(list(map({category: number_of(category) for category in set(present)}.get, present)), float)
    numbers = np.sort(numbers[np.isfinite(numbers)])
    if len(numbers) > _MIN_NUMERIC_SHARE * len(present):
        distinct = np.unique(numbers)
        starts = distinct if len(distinct) <= 2 * _BINS else numbers[np.arange(_BINS) * len(numbers) // _BINS]
        places = np.unique(np.searchsorted(distinct, starts))[1:]
        return {"edges": (distinct[places - 1] / 2 + distinct[places] / 2).tolist()}
    counts = Counter(category for category, _ in set(zip(categories, text_hashes, strict=True)) if category)
    shared = sorted((category for category in counts if counts[category] > 1), key=lambda name: (-counts[name], name))
    return {"values": shared[:room]}
