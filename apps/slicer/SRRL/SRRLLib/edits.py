"""The reader's edits. Each is a function of the state, so it also applies to a later response."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Optional

from .state import Mark, ReadState, is_blank
from .volumes import Point

FieldKey = tuple[Optional[int], str]  # a mark's ID or None for the scan, and the value's name

DRAWN_NAMES = ("corrected_outline", "long_axis_ends_lps", "short_axis_ends_lps")
SIZE_NAMES = (*DRAWN_NAMES[1:], "long_axis_mm", "short_axis_mm", "volume_mm3")
# Setting the key removes the values that it supersedes.
_SUPERSEDED_NAMES = {
    "long_axis_mm": ("long_axis_ends_lps",),
    "short_axis_mm": ("short_axis_ends_lps",),
    "long_axis_ends_lps": ("long_axis_mm",),
    "short_axis_ends_lps": ("short_axis_mm",),
    "corrected_outline": SIZE_NAMES,
    "prior_point_lps": ("prior_point_confirmed", "prior_not_covered"),
    "prior_not_covered": ("prior_point_lps", "prior_point_confirmed"),
}


@dataclass(frozen=True)
class Edit:
    description: str  # names the edit to the reader if it is not saved
    apply: Callable[[ReadState], None]
    field: FieldKey | None = None  # the form's field, which shows `value` if that is rejected
    value: Any = None
    is_exclusive: bool = False  # saved alone, as the server compares it with the saved state
    is_undoable: bool = True
    signed_by: str | None = None
    history_step: str | None = None  # "undo" or "redo"
    confirmed_mark_ids: tuple[int, ...] = ()


def set_values(description: str, mark_id: int | None, changes: dict[str, Any]) -> Edit:
    """Store values unparsed, for the server to parse. A blank one is removed."""

    def apply_changes(state: ReadState) -> None:
        values = state.get_values(mark_id)
        for name, value in changes.items():
            if is_blank(value):
                values.pop(name, None)
                if name == "prior_point_lps":
                    values.pop("prior_point_confirmed", None)
            elif value != values.get(name):
                for superseded_name in _SUPERSEDED_NAMES.get(name, ()):
                    values.pop(superseded_name, None)
                values[name] = value

    return Edit(description, apply_changes, is_exclusive="prior_scan" in changes)


def set_field(description: str, key: FieldKey, value: Any) -> Edit:
    mark_id, name = key
    return Edit(description, set_values(description, mark_id, {name: value}).apply, key, value)


def reset_outline(mark_id: int) -> Edit:
    """Return to the model's outline and calipers."""
    return set_values("Outline", mark_id, dict.fromkeys(DRAWN_NAMES))


def set_decision(decision_id: str, decision: str | None) -> Edit:
    def apply_decision(state: ReadState) -> None:
        decisions = state.decisions | {decision_id: decision}
        state.values["decisions"] = {key: value for key, value in decisions.items() if value}

    return Edit("Decision", apply_decision)


def decide_candidate(candidate: dict[str, Any], decision: str | None) -> Edit:
    """The server adds an accepted candidate's mark. None makes the candidate undecided."""

    def apply_decision(state: ReadState) -> None:
        set_decision(candidate["id"], decision).apply(state)
        if decision != "accept":  # a redo that is queued before this edit can restore the mark
            marks, point_lps = state.marks.items(), candidate["point_lps"]
            state.marks = {id_: mark for id_, mark in marks if mark.point_lps != point_lps}

    return Edit("Decision on a candidate", apply_decision)


def adopt_prior() -> Edit:
    """Save the prior of a search, so that the server marks the nodules of its signed read."""
    return Edit("Prior", lambda _state: None, is_exclusive=True, is_undoable=False)


def add_mark(mark_id: int, point_lps: Point) -> Edit:
    return Edit("New mark", lambda state: state.marks.update({mark_id: Mark(point_lps)}))


def remove_marks(mark_ids: Sequence[int]) -> Edit:
    def apply_removal(state: ReadState) -> None:
        for mark_id in mark_ids:
            state.marks.pop(mark_id, None)

    return Edit("Deletion", apply_removal)


def move_mark(mark_id: int, point_lps: Point, duplicate_ids: Sequence[int]) -> Edit:
    """`duplicate_ids` are the nodule's other marks, which are not drawn and must not stay."""

    def apply_move(state: ReadState) -> None:
        remove_marks(duplicate_ids).apply(state)
        if mark := state.marks.get(mark_id):
            mark.values.setdefault("moved_from_lps", mark.point_lps)
            mark.point_lps = point_lps

    return Edit("Moved mark", apply_move, is_exclusive=True)


def carry_over_state(previous: ReadState) -> Edit:
    """Apply the state of a volume that has since been modified, without its drawn corrections."""

    def apply_state(state: ReadState) -> None:
        state.replace_content(previous)
        for mark_id in state.marks:
            reset_outline(mark_id).apply(state)
            state.marks[mark_id].values.pop("moved_from_lps", None)

    return Edit("Marks of the unmodified volume", apply_state, is_exclusive=True)


def sign_read(name: str) -> Edit:
    return Edit(
        "Signature", lambda _state: None, is_exclusive=True, is_undoable=False, signed_by=name
    )
