"""A guideline's recommendation, and the dates on which its next CT is due."""

import calendar
from datetime import MAXYEAR, date
from typing import NamedTuple


class FollowUp(NamedTuple):
    text: str
    months: tuple[int, int] | None = None  # the range of the interval to the next CT


def add_months(start: date, month_count: int) -> date | None:
    """Add calendar months. Return None past the year 9999, which anonymizers write.

    >>> add_months(date(2023, 8, 31), 6).isoformat()
    '2024-02-29'
    """
    year, month_index = divmod(start.year * 12 + start.month - 1 + month_count, 12)
    if year > MAXYEAR:
        return None
    _, day_count = calendar.monthrange(year, month_index + 1)
    return date(year, month_index + 1, min(start.day, day_count))
