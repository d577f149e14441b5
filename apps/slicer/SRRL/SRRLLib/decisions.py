"""The one-click answers to a row's open items. The others need a value from the form."""

from __future__ import annotations

from functools import partial

from . import edits
from .rows import Row

Choice = tuple[str, bool, edits.Edit]  # the label, whether it is the current answer, and its edit

# Not R as in OHIF: in a slice view, Slicer's R resets the zoom.
CANDIDATE_KEYS = {"accept": "A", "reject": "X"}


def list_decisions(row: Row, missing_labels: dict[str, str]) -> list[Choice]:
    if row.is_undecided:
        return [
            (f"{decision.title()} ({key})", False, edits.decide_candidate(row.candidate, decision))
            for decision, key in CANDIDATE_KEYS.items()
        ]
    if row.decision == "reject":
        return [("Restore", False, edits.decide_candidate(row.candidate, None))]
    if row.missing:
        current, decide = row.missing["decision"], partial(edits.set_decision, row.missing["id"])
        return [
            (label, value == current, decide(None if value == current else value))
            for value, label in missing_labels.items()
        ]
    set_values = partial(edits.set_values, "Decision", row.mark_id)
    confirmed_point = {"prior_point_lps": row.prior_point_lps, "prior_point_confirmed": True}
    answers = {
        "no_score": {"Dismiss": edits.remove_marks(row.mark_ids)},
        "conflict": {"Keep these values": edits.remove_marks(row.mark_ids[1:])},
        "calcification": {
            "Calcified": set_values({"calcified": True}),
            "Not calcified": set_values({"calcified": False}),
        },
        "prior_match": {
            **({"Same nodule": set_values(confirmed_point)} if row.prior_point_lps else {}),
            "New": set_values({"change": "new"}),
            "Not covered": set_values({"prior_not_covered": True}),
        },
    }
    return [
        (label, False, edit)
        for item in row.open_items
        for label, edit in answers.get(item["kind"], {}).items()
    ]
