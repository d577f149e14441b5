"""Arranges the server's display text into labels, table rows and details. It formats no result."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any

from .api import Read
from .decisions import CANDIDATE_KEYS
from .rows import Row
from .save_queue import SaveQueue

if TYPE_CHECKING:
    from .study import Study

COLUMNS = ("No.", "Site", "Size", "Type", "Lung-RADS", "Score", "Change")
_OPEN_ITEM_MARKER = "\N{WARNING SIGN}"
_DECISION_TEXTS = {None: "to decide", "accept": "accepted, not saved yet", "reject": "rejected"}
_DETAIL_HEADINGS = {
    "drivers": "What moved the score",
    "given": "Given by you",
    "unused": "Not used by the model",
}


def build_name(row: Row) -> str:
    if row.candidate:
        return f"Candidate {row.candidate_rank} ({_DECISION_TEXTS[row.decision]})"
    return f"Nodule {row.number}" if row.number else "Mark"


def build_candidate_label(row: Row) -> str:
    display = row.candidate["display"]
    return _join_lines([build_name(row), display["summary"], display["change"]])


def build_point_label(row: Row, is_paused: bool) -> str:
    """Include the caveat, because the label stays visible when the panel is closed."""
    prefix = f"{row.number}: " if row.number else ""
    if not row.is_current:
        return prefix + _get_pending_text(is_paused)
    display = row.result["display"]
    return "\n".join([prefix + display["headline"], *display["caveat"]])


def build_prior_label(row: Row) -> str:
    if row.candidate:
        return _join_lines([build_name(row), row.candidate["display"]["change"]])
    if row.missing:
        return f"{row.number}: not found again"
    text = row.result["display"]["prior_label"] if row.is_current else "..."
    return f"{row.number}: {text}" if row.number else text


def build_table_row(row: Row, is_paused: bool) -> list[str]:
    """A row without measurements has two cells, and the second spans the other columns."""
    if row.candidate:
        return _build_candidate_cells(row)
    number = f"{row.number or ''} {_OPEN_ITEM_MARKER if row.open_items else ''}".strip()
    if row.missing:
        return [number, row.missing["text"]]
    if not row.result:
        return [number, _get_pending_text(is_paused)]
    display = row.result["display"]
    if not row.number:
        return [number, display["headline"]]
    cells = (
        number,
        row.result["lobe"] or row.result["side"],
        display["size"],
        row.result["attenuation"],
        display["lung_rads_brief"].removeprefix("Lung-RADS "),  # the column has that heading
        display["headline"],
        next(iter(display["change"]), None),
    )
    return [cell or "" for cell in cells]


def _build_candidate_cells(row: Row) -> list[str]:
    display, tier = row.candidate["display"], row.candidate["tier"]
    state = _DECISION_TEXTS[row.decision].capitalize()
    lines = [
        [f"{state}: {display['summary']}", tier and f"{tier} tier"],
        [display["change"], display["confidence"]],
    ]
    text = _join_lines(["; ".join(filter(None, parts)) for parts in lines])
    return [f"C{row.candidate_rank}", text]


def build_heading(row: Row | None) -> str:
    if row is None:
        return "No nodule is selected."
    display = (row.candidate or row.result).get("display", {})
    parts = (display.get("location"), display.get("volume"), display.get("density"))
    text = "; ".join(filter(None, parts)) or row.missing.get("text")
    return f"{build_name(row)}: {text}" if text else build_name(row)


def build_details(row: Row | None) -> str:
    if row and row.candidate:
        return "A candidate counts in the exam only once you accept it."
    result = row.result if row else {}
    display = result.get("display", {})
    entries = [*display.get("findings", {}).items()]
    entries += [(heading, display.get(key)) for key, heading in _DETAIL_HEADINGS.items()]
    lines = [display.get("reason"), *(f"{heading}: {text}" for heading, text in entries if text)]
    lines += [note["display"] for note in result.get("notes", ())]
    return _join_lines([*lines, result.get("caveat")])


def build_caveat(rows: list[Row]) -> str:
    displays = (row.result["display"] for row in rows if row.result)
    return " ".join(dict.fromkeys(text for display in displays for text in display["caveat"]))


def build_recommendation(read: Read | None) -> str:
    if read is None:
        return ""
    display = read["exam_display"]
    return _join_lines([display["recommendation"], display["due"], *display["reasons"]])


def build_open_items(read: Read | None, rows: list[Row]) -> str:
    """Candidates are counted in `rows`, since a series that was only searched has no exam."""
    items = read["exam"]["open_items"] if read else ()
    messages = [item["message"] for item in items if item["kind"] != "candidate"]
    if count := sum(row.is_undecided for row in rows):
        subject = "1 candidate is" if count == 1 else f"{count} candidates are"
        keys = "Accept with {accept}, or reject with {reject}.".format_map(CANDIDATE_KEYS)
        messages.insert(0, f"{subject} undecided. {keys}")
    return _join_lines([f"{_OPEN_ITEM_MARKER} {message}" for message in messages])


def build_search_text(queue: SaveQueue) -> str:
    if queue.is_searching:
        return "Searching for nodules..."
    return str(queue.search["display"]) if queue.search else ""


def build_status(queue: SaveQueue) -> str:
    if not queue.is_open:
        return "Not opened" if queue.is_paused else "Opening..."
    if not queue.is_saved:
        return "Not saved" if queue.is_paused else "Saving..."
    if queue.read is None:
        return "New read"
    templates = {"draft": "Saved", "amending": "Amendment saved", "signed": "Signed by {signed_by}"}
    return templates[queue.read["status"]].format_map(queue.read)


def build_message(study: Study | None, message: str) -> str:
    """Add the conditions that last until the reader resolves them."""
    if study is None:
        return message
    queue = study.queue
    problems = [str(error) for error in (study.scene_error, queue.failure, queue.question) if error]
    problems += [invalid.message for invalid in queue.invalid_values.values()]
    if queue.read and queue.read.get("late_image_count"):
        problems.append("This read does not include all the images of this series.")
    notices = [*queue.notices, "Undo reverts this."] if queue.notices else []
    return _join_lines([message, *(text for text in problems if text not in message), *notices])


def build_history_entry(entry: dict[str, Any]) -> str:
    signed_at = datetime.fromisoformat(entry["signed_at"].replace("Z", "+00:00"))
    time = f"{signed_at.astimezone():%Y-%m-%d %H:%M}"
    category = entry["lung_rads"] and f"Lung-RADS {entry['lung_rads']}"
    reason = entry["amendment_reason"] and f"amended: {entry['amendment_reason']}"
    return ", ".join(filter(None, [time, entry["signed_by"], category, reason]))


def build_model_text(read: Read | None, server_info: dict[str, Any]) -> str:
    model = (read or server_info).get("model")
    suffix = ", not the server's current one" if read and not read["is_current_model"] else ""
    return f"Model {model['name']} {model['version']}{suffix}." if model else ""


def _get_pending_text(is_paused: bool) -> str:
    return "Not saved" if is_paused else "Scoring..."


def _join_lines(lines: list[str | None]) -> str:
    return "\n".join(filter(None, lines))
