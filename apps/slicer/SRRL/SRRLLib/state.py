"""What the reader has given for one scan, and its conversion to and from the REST format."""

from __future__ import annotations

import itertools
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from .api import Read, ScanId
from .volumes import Point

OPTION_NAMES = ("guideline", "fleischner_risk", "exam_findings", "override", "comment", "decisions")
_mark_ids = itertools.count(1)


def create_mark_id() -> int:
    """The server identifies a mark by its index, which shifts while edits are queued."""
    return next(_mark_ids)


def is_blank(value: Any) -> bool:
    return value in (None, "", [], {})


@dataclass
class Mark:
    point_lps: Point
    values: dict[str, Any] = field(default_factory=dict)


@dataclass
class ReadState:
    marks: dict[int, Mark] = field(default_factory=dict)  # by ID, in the server's order
    values: dict[str, Any] = field(default_factory=dict)  # of the person, the scan and the exam

    @classmethod
    def from_read(cls, read: Read, mark_ids: list[int]) -> ReadState:
        """Marks beyond `mark_ids` were appended by the server, and get new IDs."""
        values = deepcopy(read["params"] | {name: read.get(name) for name in OPTION_NAMES})
        points, nodules = values.pop("points_lps", []), values.pop("nodules", [])
        prior = read["prior"]
        values["prior_scan"] = prior and ScanId(prior["id"], prior["digest"])
        ids = itertools.chain(mark_ids, iter(create_mark_id, None))
        marks = map(Mark, points, nodules or [{} for _ in points])
        return cls(dict(zip(ids, marks)), {k: v for k, v in values.items() if not is_blank(v)})

    @property
    def prior_id(self) -> ScanId | None:
        return self.values.get("prior_scan")

    @property
    def decisions(self) -> dict[str, str]:
        """By the ID of a candidate or of a missing nodule."""
        return dict(self.values.get("decisions", {}))

    def to_document(self) -> dict[str, Any]:
        """`ReadApi.save_read` adds `prior_scan`."""
        params = {name: value for name, value in self.values.items() if name != "prior_scan"}
        options = {name: params.pop(name) for name in OPTION_NAMES if name in params}
        params["points_lps"] = [mark.point_lps for mark in self.marks.values()]
        params["nodules"] = [mark.values for mark in self.marks.values()]
        return {"params": params, **options}

    def get_values(self, mark_id: int | None) -> dict[str, Any]:
        """Return a mark's values, or with None the scan's. A deleted mark has none."""
        if mark_id is None:
            return self.values
        return self.marks[mark_id].values if mark_id in self.marks else {}

    def replace_content(self, other: ReadState) -> None:
        self.marks, self.values = deepcopy(other.marks), deepcopy(other.values)
