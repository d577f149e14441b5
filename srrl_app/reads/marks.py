"""The marks of a read's `params`, as JSON values to edit and as queries to score."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.parsing import parse_case
from srrl_app.protocol.requests import (
    CORRECTION_NAMES,
    convert_clicks_to_lps,
    parse_inference_request,
)
from srrl_app.reads.model import Params
from srrl_app.scan.base import Scan
from srrl_app.scoring.result import Query
from srrl_app.spatial.affine import as_point
from srrl_app.vocabulary import FIELD_SPECS, Point

_MARK_FIELD_NAMES = [n for n, spec in FIELD_SPECS.items() if spec.scope in ("nodule", "prior")]


@dataclass(frozen=True)
class Marks:
    """`values[i]` is `params.nodules[i]`, and `shared` holds the other keys of `params`."""

    shared: Params
    points_lps: list[Point]
    values: list[dict[str, Any]]

    @classmethod
    def from_params(cls, params: Params, scan: Scan, max_point_count: int) -> Marks:
        request = parse_inference_request(params, max_point_count)
        points = request.points_lps
        if request.clicks_ijk:
            points = convert_clicks_to_lps(request, scan, is_upload=False)
        shared = {
            k: v for k, v in params.items() if k not in ("points_lps", "foreground", "nodules")
        }
        if not points:
            case = parse_case(shared)
            names = [name for name in _MARK_FIELD_NAMES if getattr(case, name) is not None]
            if names or params.get("nodules"):
                field = names[0] if names else "nodules"
                message = f"{field} describes a nodule, but the read has no point. Mark the nodule."
                raise SrrlError(ErrorCode.NO_POINTS, message, field=field)
        values = params.get("nodules") or [{}] * len(points)
        return cls(shared, [*points], [dict(each) for each in values])

    def to_params(self) -> Params:
        points = [list(point) for point in self.points_lps]
        return self.shared | {"points_lps": points, "nodules": self.values}

    def build_queries(self) -> list[Query]:
        params = self.to_params()
        return parse_inference_request(params, len(self.values)).queries if self.values else []

    def append_points(self, points_lps: Sequence[Point]) -> Marks:
        """Shared values that describe a nodule stay with the marks that they were given for."""
        names = *_MARK_FIELD_NAMES, *CORRECTION_NAMES, "prior_point_confirmed"
        moved = {name: self.shared[name] for name in names if name in self.shared}
        return Marks(
            {name: value for name, value in self.shared.items() if name not in moved},
            [*self.points_lps, *points_lps],
            [*(moved | each for each in self.values), *({} for _ in points_lps)],
        )

    def omit_points(self, points_lps: Container[Point | None]) -> Marks:
        indices = [i for i, point in enumerate(self.points_lps) if point not in points_lps]
        if len(indices) == len(self.points_lps):
            return self
        marks = self.append_points([])
        values = [marks.values[index] for index in indices]
        return Marks(marks.shared, [self.points_lps[index] for index in indices], values)

    def replace_values(self, index: int, values: dict[str, Any]) -> Marks:
        return replace(self, values=[*self.values[:index], values, *self.values[index + 1 :]])


def index_values_by_point(params: Params) -> dict[Point, dict[str, Any]]:
    """Return each mark's values, shared ones included, from the `params` of a saved read."""
    marks = zip(params["points_lps"], params["nodules"], strict=True)
    return {as_point(point): params | values for point, values in marks}
