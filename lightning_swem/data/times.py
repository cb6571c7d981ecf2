"""Reads the column of `--time`: dates as people write them, or numbers that rise with time."""

import math
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice
from lightning_swem.modeling.records import category_of

_NUMBER = re.compile(r"(?!\d\d?\.\d{4}$)[-+]?\d+(\.\d*)?")  # 03.2024 is a month
_DAY_AND_MONTH = re.compile(r"\D*(\d\d?)([./ -]) ?(\d\d?)\2 ?(\d{4}|\d\d)\b")
_MISSING_PARTS = datetime(1, 1, 1)
_MIN_YEAR = 1000


def parse_times(values: Sequence[object], name: str, day_first: bool | None) -> list[float]:
    """Return numbers in the order of the times. A row without one counts as the oldest."""
    texts = [str(value).strip() if category_of(value) else "" for value in values]
    distinct = list(filter(None, dict.fromkeys(texts)))
    if all(map(_NUMBER.fullmatch, distinct)):
        times = {text: float(text) for text in distinct}
    else:
        if day_first is None:
            day_first = _is_day_first(distinct, name)
        times = {text: _timestamp(text, name, day_first) for text in distinct}
    if "" in texts:
        notice(f"{texts.count(''):,} of the rows of {name} have no time, so they count as the oldest.")
    return [times.get(text, -math.inf) for text in texts]


def _is_day_first(texts: list[str], name: str) -> bool:
    """Tell the order from any day after the 12th. In 24-03-05 the year may come first, so that tells nothing."""
    dates = [match for match in map(_DAY_AND_MONTH.match, texts) if match and int(match[1]) != int(match[3])]
    telling = [match for match in dates if match[2] != "-" or len(match[4]) == 4]
    day_first = next((match.string for match in telling if int(match[1]) > 12), None)
    month_first = next((match.string for match in telling if int(match[3]) > 12), None)
    if day_first and month_first:
        raise InputError(f"The dates of {name} mix two orders, as in {listing([day_first, month_first])}.")
    if dates and not day_first and not month_first:
        raise InputError(
            f"In the dates of {name}, such as {listing([dates[0].string])}, the day or the month may come first; "
            "pass --day-first or --no-day-first, or write them as in 2024-03-31."
        )
    return bool(day_first)


def _timestamp(text: str, name: str, day_first: bool) -> float:
    """A time without a zone counts as UTC. One without a year is refused: Mar-24 may be a day or a month."""
    for read in (datetime.fromisoformat, lambda text: _written_date(text, day_first)):
        with suppress(ValueError, ArithmeticError):
            time = read(text)
            if time.year >= _MIN_YEAR:
                return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    raise InputError(f"The --time column of {name} has {listing([text])}, which is no date; write it as in 2024-03-31.")


def _written_date(text: str, day_first: bool) -> datetime:
    from dateutil.parser import parse

    text = re.sub(r"^(\d\d?)\.(?=\d{4}$)", r"\1/", text)
    with warnings.catch_warnings(action="ignore"):  # of a zone's name that it does not know
        # It would also swap the day and the month that follow a year.
        return parse(text, default=_MISSING_PARTS, dayfirst=day_first and bool(_DAY_AND_MONTH.match(text)))
