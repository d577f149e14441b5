"""A cohort: screens of nodules, with their outcomes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from srrl_app.cohort.membership import Person
from srrl_app.progress import ProgressBar
from srrl_app.vocabulary import Case, Change, Point


@dataclass(frozen=True, slots=True, eq=False)
class Screen:
    """One table row: one nodule in one screening round. Compared and hashed by identity.

    Without a `nodule_id`, all of a person's rows have the same `nodule`.
    """

    row: int
    person: str  # the normalized `person_id`
    person_id: str
    nodule: tuple[str, str]  # `person` and the normalized `nodule_id`
    nodule_id: str
    year: float
    is_baseline: bool
    cancer: bool
    fold: int | None
    diagnosis_year: float | None
    case: Case
    scan: Path | None = None
    series: str | None = None
    point_lps: Point | None = None
    interval_days: float | None = None  # since the prior screen

    @property
    def change(self) -> Change | None:
        """The table's value. It is never derived from other rows or from prior sizes."""
        return None if self.is_baseline else self.case.change


@dataclass(frozen=True)
class Cohort:
    """Either every screen has `scan` and `point_lps`, or none has and all have a long axis."""

    path: Path
    screens: Sequence[Screen]
    skipped_row_count: int = 0

    @property
    def has_scans(self) -> bool:
        return self.screens[0].scan is not None

    @cached_property
    def people(self) -> dict[str, Person]:
        """Sorted by key, so that splits do not depend on the row order."""
        screens = sorted(self.screens, key=attrgetter("person", "year"))
        groups = group_screens(screens, attrgetter("person"))
        return {s.person: Person(s.person_id, s.case.sex, s.case.age) for s, *_ in groups}

    @cached_property
    def people_with_cancer(self) -> set[str]:
        return {screen.person for screen in self.screens if screen.cancer}

    @cached_property
    def last_screens(self) -> list[Screen]:
        last_years = {s.nodule: s.year for s in sorted(self.screens, key=attrgetter("year"))}
        return [screen for screen in self.screens if screen.year == last_years[screen.nodule]]

    @cached_property
    def baseline_screens(self) -> list[Screen]:
        return [screen for screen in self.screens if screen.is_baseline]

    @cached_property
    def follow_up_screens(self) -> list[Screen]:
        return [screen for screen in self.screens if not screen.is_baseline]

    @cached_property
    def step_count(self) -> int:
        return len(group_steps(self.screens))

    @property
    def is_by_exam(self) -> bool:
        """Whether an exam has several nodules without IDs, of which the highest represents it."""
        return self.step_count < len(self.screens)

    @cached_property
    def shared_scans(self) -> list[set[str]]:
        """The set of people of each scan that is listed under several person IDs."""
        groups = group_screens((s for s in self.screens if s.scan), attrgetter("scan", "series"))
        return [people for group in groups if len(people := {s.person for s in group}) > 1]

    def select_people(self, people: Iterable[str]) -> Cohort:
        selected = set(people)
        return Cohort(self.path, [screen for screen in self.screens if screen.person in selected])

    def get_counts(self) -> dict[str, int]:
        return {
            "people": len(self.people),
            "people_with_cancer": len(self.people_with_cancer),
            "nodules": len(self.screens if self.is_by_exam else self.last_screens),
            "screens": self.step_count,
        }


def group_screens(screens: Iterable[Screen], key: Callable[[Screen], object]) -> list[list[Screen]]:
    groups = defaultdict(list)
    for screen in screens:
        groups[key(screen)].append(screen)
    return list(groups.values())


def group_steps(screens: Iterable[Screen]) -> list[list[Screen]]:
    """Return each step of a chain: one row or, without nodule IDs, the rows of one exam."""
    return group_screens(screens, attrgetter("nodule", "year"))


def map_over_scans[T](
    function: Callable[[list[Screen]], Iterable[T]],
    screens: Sequence[Screen],
    worker_count: int,
    label: str,
) -> dict[Screen, T]:
    """Call `function` once for the screens of each scan. It must yield one value per screen.

    At most `worker_count` scans are in memory. The result has the order of `screens`.
    """
    groups = group_screens(screens, attrgetter("scan", "series"))
    with ThreadPoolExecutor(worker_count) as pool:
        results = pool.map(lambda group: list(zip(group, function(group), strict=True)), groups)
        progress = ProgressBar(results, label, len(groups), unit="scan", disable=None, leave=False)
        values = {screen: value for pairs in progress for screen, value in pairs}
    return {screen: values[screen] for screen in screens}
