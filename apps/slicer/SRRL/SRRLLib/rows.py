"""Groups a read into table rows: candidates, nodules, unscored clicks and missing nodules."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .api import Read
from .save_queue import SaveQueue
from .state import ReadState
from .volumes import Point


@dataclass
class Row:
    mark_ids: list[int]  # the first represents the nodule; none for a candidate or missing nodule
    number: int | None = None
    result: dict[str, Any] = field(default_factory=dict)  # `nodules[i]` and `details[i]`, merged
    missing: dict[str, Any] = field(default_factory=dict)  # an entry of `exam.missing_nodules`
    open_items: list[dict[str, Any]] = field(default_factory=list)
    is_current: bool = True  # False while `result` predates an edit of the mark
    candidate: dict[str, Any] = field(default_factory=dict)  # of a row that has no mark yet
    candidate_rank: int = 0  # 1 is the most important
    decision: str | None = None  # on `candidate`; "accept" only until the server adds its mark
    accepted_ids: list[str] = field(default_factory=list)  # the candidates that the marks are on

    @property
    def mark_id(self) -> int | None:
        return self.mark_ids[0] if self.mark_ids else None

    @property
    def key(self) -> int | str:
        return self.mark_id or (self.missing or self.candidate)["id"]

    @property
    def is_undecided(self) -> bool:
        return bool(self.candidate) and self.decision is None

    @property
    def prior_point_lps(self) -> Point | None:
        return (self.missing or self.candidate or self.result).get("prior_point_lps")


def build_rows(queue: SaveQueue) -> list[Row]:
    """Return the open candidates by importance, the exam's rows, and the rejected candidates."""
    saved_ids, decisions = list(queue.saved.marks), queue.draft.decisions
    exam_rows = _build_exam_rows(queue.read, queue.saved, queue.draft)
    rows_by_mark_id = {mark_id: row for row in exam_rows for mark_id in row.mark_ids}
    open_rows, rejected_rows = [], []
    for rank, candidate in enumerate(queue.candidates, start=1):
        decision, index = decisions.get(candidate["id"]), candidate["mark_index"]
        if index is not None and saved_ids[index] in rows_by_mark_id:
            rows_by_mark_id[saved_ids[index]].accepted_ids.append(candidate["id"])
            continue
        if index is not None and decision:
            decision = "reject"  # the server's decision, once the mark's deletion is saved
        row = Row([], candidate=candidate, candidate_rank=rank, decision=decision)
        (rejected_rows if decision == "reject" else open_rows).append(row)
    return open_rows + exam_rows + rejected_rows


def _build_exam_rows(read: Read | None, saved: ReadState, draft: ReadState) -> list[Row]:
    """Return the rows in the exam's order, with the marks that `draft` adds or deletes."""
    rows = _build_saved_rows(read, list(saved.marks)) if read else []
    for row in rows:
        row.is_current = draft.marks.get(row.mark_id) == saved.marks.get(row.mark_id)
        row.mark_ids = [mark_id for mark_id in row.mark_ids if mark_id in draft.marks]
    rows = [row for row in rows if row.missing or row.mark_ids]
    new_ids = [mark_id for mark_id in draft.marks if mark_id not in saved.marks]
    return rows + [Row([mark_id], is_current=False) for mark_id in new_ids]


def _build_saved_rows(read: Read, mark_ids: list[int]) -> list[Row]:
    exam = read["exam"]
    groups = [
        (nodule["number"], list(dict.fromkeys([nodule["index"], *nodule["mark_indices"]])))
        for nodule in exam["nodules"]
    ]
    grouped_indices = {index for _, indices in groups for index in indices}
    groups += [(None, [index]) for index in range(len(mark_ids)) if index not in grouped_indices]
    rows = [
        Row(
            [mark_ids[index] for index in indices],
            number,
            read["nodules"][indices[0]] | read["details"][indices[0]],
            open_items=[item for item in exam["open_items"] if item["index"] in indices],
        )
        for number, indices in groups
    ]
    for missing in exam["missing_nodules"]:
        text = read["exam_display"]["missing"].get(missing["id"], "")
        items = [item for item in exam["open_items"] if item["id"] == missing["id"]]
        rows.append(Row([], missing["number"], missing=missing | {"text": text}, open_items=items))
    return rows
