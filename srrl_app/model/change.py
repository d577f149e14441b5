"""The part of the state that describes a nodule's change since the prior screen."""

from typing import Literal, get_args

from srrl_app.vocabulary import Attenuation, Change

ChangeState = Literal[
    "first", "new", "growing", "stable_solid", "stable_subsolid", "stable_unknown_type"
]
CHANGE_STATES: tuple[ChangeState, ...] = get_args(ChangeState)
STATE_INDEX = {name: index for index, name in enumerate(CHANGE_STATES)}
# The other states have the first-screen score, and differ from it only in the cancer risk.
SCORED_STATES: tuple[ChangeState, ...] = ("new", "growing", "stable_solid")
STABLE_CHANGES = ("stable", "smaller")
MIN_STABLE_DAYS = 300  # an annual screen, up to two months early


def classify_change(
    change: Change | None, attenuation: Attenuation | None, interval_days: float | None
) -> ChangeState:
    """Return "first" unless `change` is new, growing, or stable for `MIN_STABLE_DAYS`.

    >>> [classify_change("smaller", "solid", days) for days in (None, 180, 365)]
    ['first', 'first', 'stable_solid']
    """
    if change == "new" or change == "growing":
        return change
    if change is None or (interval_days or 0) < MIN_STABLE_DAYS:
        return "first"
    if attenuation is None:
        return "stable_unknown_type"
    return "stable_solid" if attenuation == "solid" else "stable_subsolid"
