"""Tell first screens from follow-up screens, and find the interval before each follow-up."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from srrl_app.cohort.membership import normalize_id
from srrl_app.cohort.model import Screen
from srrl_app.errors import SrrlError
from srrl_app.tables import Table

_DAYS_PER_YEAR = 365.25


def assign_rounds(table: Table, screens: Sequence[Screen], has_every_nodule: bool) -> list[Screen]:
    """Return `screens` with `is_baseline` and `interval_days`.

    A table with every nodule has no row for a screen without nodules. If its `year` counts from
    0, a person's baseline is therefore year 0, whether or not it has a row.
    """
    years_by_person = _find_years(table)
    first_year = min(map(min, years_by_person.values()), default=None)
    implied_years = {0.0} if has_every_nodule and first_year == 0 else set()
    compared_exams = {(s.person, s.year) for s in screens if s.case.change}

    def assign_round(screen: Screen) -> Screen:
        case, years = screen.case, years_by_person.get(screen.person, set())
        is_follow_up = case.screen == "follow-up"
        if case.screen != "baseline":
            years = years | implied_years
            is_follow_up |= (screen.person, screen.year) in compared_exams
        prior_years = [year for year in years if year < screen.year]
        interval_days = case.days_since_prior
        if interval_days is None and prior_years:
            interval_days = max(1, round(_DAYS_PER_YEAR * (screen.year - max(prior_years))))
        is_baseline = not (is_follow_up or prior_years)
        return replace(screen, is_baseline=is_baseline, interval_days=interval_days)

    return list(map(assign_round, screens))


def _find_years(table: Table) -> dict[str, set[float]]:
    """Include bad rows, so that skipping a baseline does not turn a later screen into one."""
    years_by_person = defaultdict(set)
    for row in table.rows:
        with suppress(SrrlError):
            person_id, year = table.get_known_text(row, "person_id"), table.parse_cell(row, "year")
            if person_id and year is not None:
                years_by_person[normalize_id(person_id)].add(year)
    return years_by_person
