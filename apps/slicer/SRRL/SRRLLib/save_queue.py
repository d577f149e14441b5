"""Opens a read, and saves edits to it one request at a time, with undo and redo."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from .api import Read, ReadApi
from .client import ClientError
from .edits import Edit, FieldKey, adopt_prior, remove_marks
from .state import Mark, ReadState, create_mark_id
from .tasks import TaskRunner

_QUESTION_CODES = ("amendment_required", "confirmation_required")


class InvalidValue(NamedTuple):
    value: Any
    message: str


@dataclass
class _Save:
    """A retry sends the same `document`, whose `request_id` prevents a second revision."""

    edits: list[Edit]
    states: list[ReadState]  # before each edit, and after the last
    document: dict[str, Any]


class SaveQueue:
    """`response` is the last good one. `draft` adds the edits that are not saved yet."""

    def __init__(
        self, tasks: TaskRunner, show_message: Callable[[str], None], seed: Edit | None = None
    ) -> None:
        """`seed` is applied only if the server has no read of the scan."""
        self._tasks, self._show_message, self._seed = tasks, show_message, seed
        self._pending = [seed] if seed else []
        self._save: _Save | None = None
        self._history: dict[str, list[ReadState]] = {"undo": [], "redo": []}
        self._amendment_reason = ""
        self._should_reopen = False
        self.response: Read | None = None
        self.saved, self.draft = ReadState(), ReadState()
        self.is_open = self.is_in_flight = self.is_searching = False
        self.failure: ClientError | None = None  # pauses the queue until `retry_request`
        self.question: ClientError | None = None  # pauses it until `answer_question`
        self.invalid_values: dict[FieldKey, InvalidValue] = {}
        self.notices: list[str] = []
        self.merged_ids: dict[int, int] = {}  # from a repeated click to its nodule's mark
        self.change_count = self.rejection_count = 0
        self._update_draft()

    @property
    def read(self) -> Read | None:
        """None also for a series that was only searched, which has no exam."""
        return self.response if self.response and self.response["revision"] else None

    @property
    def search(self) -> dict[str, Any] | None:
        return self.response.get("search") if self.response else None

    @property
    def candidates(self) -> list[dict[str, Any]]:
        return list(self.response["candidates"]) if self.response else []

    @property
    def has_unadopted_prior(self) -> bool:
        """True if the first save will add marks, from the signed read of the search's prior."""
        prior = self.response and self.response["prior"]
        return bool(prior and prior["is_signed"] and not (self.read or self.unsaved_edits))

    @property
    def unsaved_edits(self) -> list[Edit]:
        return [*(self._save.edits if self._save else ()), *self._pending]

    @property
    def is_paused(self) -> bool:
        return bool(self.failure or self.question)

    @property
    def is_saved(self) -> bool:
        return self.is_open and not (self.unsaved_edits or self.is_in_flight or self._should_reopen)

    @property
    def can_undo(self) -> bool:
        return bool(self._history["undo"] or self.unsaved_edits or self.invalid_values)

    @property
    def can_redo(self) -> bool:
        return bool(self._history["redo"])

    @property
    def question_mark_id(self) -> int | None:
        """The mark whose prior point needs confirmation."""
        if self.question and self._save and self.question.code == "confirmation_required":
            return list(self._save.states[-1].marks)[self.question.fields["nodule"] - 1]
        return None

    def add_edit(self, edit: Edit) -> None:
        self.invalid_values.pop(edit.field, None)
        edited = deepcopy(self.draft)
        edit.apply(edited)
        if edited != self.draft or edit.signed_by or edit.history_step or not self.is_open:
            if edit.field and self._pending and self._pending[-1].field == edit.field:
                self._pending.pop()
            if self.has_unadopted_prior and edited.prior_id == self.saved.prior_id:
                self.adopt_prior()  # separately, or an undo of `edit` would delete those marks
            self._pending.append(edit)
            self.failure, self.notices = None, []
        self._update_draft()

    def adopt_prior(self) -> None:
        self._pending.append(adopt_prior())
        self._update_draft()

    def reopen_read(self) -> None:
        """Fetch the read between two saves, to get the candidates of a new search."""
        self._should_reopen = True

    def step_history(self, step: str) -> None:
        """`step` is "undo" or "redo". Undo first reverts an edit that was not accepted."""
        if step == "undo" and self.question:
            self.cancel_question()
        elif step == "undo" and self.invalid_values:
            self.invalid_values.popitem()
            self._update_draft()
        elif self.read or self.unsaved_edits:
            self.add_edit(Edit(step.title(), lambda _: None, is_exclusive=True, history_step=step))

    def retry_request(self) -> None:
        self.failure = None
        self._update_draft()

    def answer_question(self, amendment_reason: str) -> None:
        if not (self.question and self._save):
            return
        edits = self._save.edits
        if mark_id := self.question_mark_id:
            edits = [replace(e, confirmed_mark_ids=(*e.confirmed_mark_ids, mark_id)) for e in edits]
        else:
            self._amendment_reason = amendment_reason.strip()
        self._pending, self._save, self.question = [*edits, *self._pending], None, None
        self._update_draft()

    def cancel_question(self) -> None:
        if self.question and self.question.code == "amendment_required":
            self._pending = []
        self._save = self.question = None
        self._update_draft()

    def delete_read(self, api: ReadApi) -> None:
        """Call this only while no request is in flight."""

        def on_deleted(_response: Any) -> None:
            self._reset_queue()
            self._show_message("The read was deleted.")

        include_signed = bool(self.read and self.read["history"])
        self._start_request(
            partial(api.delete_read, include_signed),
            on_deleted,
            lambda error: self._show_message(f"The read was not deleted. {error}"),
        )

    def send_next_request(self, api: ReadApi) -> None:
        if self.is_in_flight or self.is_paused:
            return
        if self._should_reopen and not self._save:
            self._should_reopen = self.is_open = False
        if not self.is_open:
            return self._start_request(api.fetch_read, self._on_opened, self._on_failure)
        while self._pending and not self._save:
            self._save = self._build_save()
            self._update_draft()
        if self._save:
            prior_id = self._save.states[-1].prior_id
            is_new_prior = prior_id != self.saved.prior_id
            save_read = partial(api.save_read, self._save.document, prior_id, is_new_prior)
            self._start_request(save_read, partial(self._on_saved, self._save), self._on_error)

    def _start_request(
        self,
        send: Callable[[], Any],
        on_success: Callable[[Any], None],
        on_error: Callable[[ClientError], None],
    ) -> None:
        def finish_request(callback: Callable[[Any], None], outcome: Any) -> None:
            self.is_in_flight = False
            callback(outcome)
            self._update_draft()

        self.is_in_flight = True
        self._tasks.start_task(
            send, partial(finish_request, on_success), partial(finish_request, on_error)
        )

    def _build_save(self) -> _Save | None:
        """Take the next edits from the queue. Return None for an undo with nothing to undo."""
        edits = list(itertools.takewhile(lambda edit: not edit.is_exclusive, self._pending))
        # The server keeps marks and decisions consistent, so only its states are valid to undo to.
        if self.candidates or not edits:
            edits = self._pending[:1]
        del self._pending[: len(edits)]
        if step := edits[0].history_step:
            if not self._history[step]:
                return None
            target = self._history[step][-1]
            edits = [replace(edits[0], apply=lambda state: state.replace_content(target))]
        states = [self.saved]
        for edit in edits:
            states.append(deepcopy(states[-1]))
            edit.apply(states[-1])
            for mark_id in edit.confirmed_mark_ids:
                states[-1].get_values(mark_id)["prior_point_confirmed"] = True
        read = self.read or {}
        open_reason = read["amendment_reason"] if read.get("status") == "amending" else None
        header = {
            "uid": read.get("uid"),
            "request_id": uuid.uuid4().hex,
            "signed_by": edits[0].signed_by,
            "amendment_reason": self._amendment_reason or open_reason,
        }
        document = states[-1].to_document() | {key: text for key, text in header.items() if text}
        return _Save(edits, states, document | {"revision": read.get("revision", 0)})

    def _on_opened(self, outcome: tuple[Read | None, str]) -> None:
        previous, (self.response, notice) = self.read or {}, outcome
        if any(previous.get(key) != (self.read or {}).get(key) for key in ("uid", "revision")):
            self._history = {"undo": [], "redo": []}  # it would revert another viewer's changes
        self.is_open, self.notices = True, []
        # After a conflict, the marks that remain keep their IDs, and so the selection.
        ids = {tuple(mark.point_lps): mark_id for mark_id, mark in self.saved.marks.items()}
        points = self.read["params"]["points_lps"] if self.read else ()
        mark_ids = [ids.pop(tuple(point), None) or create_mark_id() for point in points]
        self.saved = ReadState.from_read(self.response, mark_ids) if self.response else ReadState()
        if self.read and self._seed in self._pending:
            self._pending.remove(self._seed)
            self._show_message("This volume has a saved read, which replaces the marks shown.")
        elif notice and not self._seed:
            self._show_message(notice)

    def _on_saved(self, save: _Save, read: Read) -> None:
        if step := save.edits[0].history_step:
            self._history[step].pop()
            self._history["redo" if step == "undo" else "undo"].append(self.saved)
        elif save.edits[0].is_undoable:
            self._history["undo"] += save.states[:-1]
            self._history["redo"] = []
        self.response, self.saved = read, ReadState.from_read(read, list(save.states[-1].marks))
        self._save, self._amendment_reason = None, ""
        self.notices += read["notices"]
        if not step:
            self._remove_repeated_marks(read, save.states[-1].marks.keys() - save.states[0].marks)

    def _remove_repeated_marks(self, read: Read, new_ids: set[int]) -> None:
        """A second click on a nodule must change neither its result nor the undo history."""
        self._update_draft()
        mark_ids, repeated_ids = list(self.saved.marks), []
        for nodule in read["exam"]["nodules"]:
            indices = sorted(nodule["mark_indices"])
            first = next(i for i in indices if read["nodules"][i]["status"] != "no_nodule")
            for mark_id in new_ids & {mark_ids[index] for index in indices if index != first}:
                if self.draft.marks.get(mark_id) == Mark(self.saved.marks[mark_id].point_lps):
                    repeated_ids.append(mark_id)
                    self.merged_ids[mark_id] = mark_ids[first]
        if repeated_ids:
            removal = replace(remove_marks(repeated_ids), is_exclusive=True, is_undoable=False)
            self._pending.insert(0, removal)
            states = [*self._history["undo"], deepcopy(self.saved)]
            for state in states:
                removal.apply(state)
            self._history["undo"] = [old for old, new in zip(states, states[1:]) if old != new]

    def _on_failure(self, error: ClientError) -> None:
        self.failure = error

    def _on_error(self, error: ClientError) -> None:
        edits = self._save.edits if self._save else []
        if not error.is_rejection:
            self.failure = error
        elif error.code == "stale_revision":
            names = ", ".join(dict.fromkeys(edit.description for edit in self.unsaved_edits))
            self._reset_queue()
            self._show_message(
                f"This read was changed elsewhere, and that version is shown. Not saved: {names}."
            )
        elif len(edits) > 1:  # resend them separately, so that only the invalid one is rejected
            self._pending[:0] = [replace(edit, is_exclusive=True) for edit in edits]
            self._save = None
        elif error.code in _QUESTION_CODES:
            self.question = error
        else:
            self._reject_edit(edits[0], error)

    def _reject_edit(self, edit: Edit, error: ClientError) -> None:
        self._save, self._amendment_reason = None, ""  # the reason may be the invalid value
        self.rejection_count += 1
        self._show_message(f"{edit.description} was not saved. {error}")
        if edit.field and all(later.field != edit.field for later in self._pending):
            self.invalid_values[edit.field] = InvalidValue(edit.value, str(error))
        if edit.history_step:  # otherwise it would block every earlier step
            self._history[edit.history_step].pop()
        if error.code == "open_items":  # such as the candidates of a search in the background
            self.reopen_read()

    def _reset_queue(self) -> None:
        """Discard all that is based on the previous revision, and open the read again."""
        self._pending, self._save, self._history = [], None, {"undo": [], "redo": []}
        self.failure = self.question = None
        self.is_open, self.invalid_values, self._amendment_reason = False, {}, ""
        self.rejection_count += 1

    def _update_draft(self) -> None:
        self.draft = deepcopy(self.saved)
        for edit in self.unsaved_edits:
            edit.apply(self.draft)
        for key in list(self.invalid_values):
            if key[0] is not None and key[0] not in self.draft.marks:
                del self.invalid_values[key]
        self.change_count += 1
