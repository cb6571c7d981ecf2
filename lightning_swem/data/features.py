"""Fits the template by which a record's text fields, categories and numbers become one string."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice
from lightning_swem.data.tables import Cells
from lightning_swem.modeling.records import MAX_TOKENS, category_of, number_of

_BINS = 16  # of equal numbers of rows
_MIN_NUMERIC_SHARE = 0.95  # of a column's rows or distinct values; the others, such as "NA", count as missing
_CODE = re.compile(r"0\d")  # as a postcode may start


def fit_template(text_names: list[str], features: dict[str, Cells], texts: Sequence[str]) -> dict:
    """Return a config's `template`, for the features' values in the rows that have these texts."""
    text_hashes = list(map(hash, texts)) if features else []
    room = (MAX_TOKENS - len(text_names) - 1) // max(len(features), 1) - 2
    fitted = [{"name": name} | _fit_feature(name, values, text_hashes, room) for name, values in features.items()]
    for kind, key in {"numbers": "edges", "categories": "values"}.items():
        if names := [feature["name"] for feature in fitted if key in feature]:
            notice(f"The values of {listing(names)} are read as {kind}.")
    return {"texts": text_names, "features": fitted}


def _fit_feature(name: str, values: Cells, text_hashes: list[int], room: int) -> dict:
    """A category must be in two different rows, like a word, since the config spells it out."""
    if tuple in set(map(type, values)):
        raise InputError(f"The feature {name!r} holds lists; join each one's items, and name it in --text instead.")
    categories = list(map({value: category_of(value) for value in set(values)}.__getitem__, values))
    present = list(filter(None, categories))
    spelled = {category: number_of(category) for category in set(present)}
    numbers = np.array(list(map(spelled.get, present)), float)
    numbers = np.sort(numbers[np.isfinite(numbers)])
    distinct = np.unique(numbers)
    is_numeric = len(numbers) > _MIN_NUMERIC_SHARE * len(present) or len(distinct) > _MIN_NUMERIC_SHARE * len(spelled)
    if is_numeric and not any(map(_CODE.match, spelled)):
        starts = distinct if len(distinct) <= 2 * _BINS else numbers[np.arange(_BINS) * len(numbers) // _BINS]
        places = np.unique(np.searchsorted(distinct, starts))[1:]
        return {"edges": (distinct[places - 1] / 2 + distinct[places] / 2).tolist()}
    counts = Counter(category for category, _ in set(zip(categories, text_hashes, strict=True)) if category)
    shared = sorted((category for category in counts if counts[category] > 1), key=lambda key: (-counts[key], key))
    if len(counts) - len(shared) >= counts.total() / 2:
        notice(
            f"Few values of {name!r} occur twice, so it adds little. Write a number without a unit, "
            "and a date as a number; name free text in --text."
        )
    return {"values": shared[:room]}
