"""Points from a 3D Slicer markups file (.mrk.json)."""

import json
from pathlib import Path
from typing import Any

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.parsing import parse_point
from srrl_app.spatial.affine import as_point, convert_ras_to_lps
from srrl_app.vocabulary import Point

_CONVERTERS_TO_LPS = {"LPS": as_point, "RAS": convert_ras_to_lps}
_MM_PER_UNIT = {"mm": 1, "um": 0.001}
_IS_DEFINED_BY_STATUS = {"defined": True, "undefined": False, "preview": False, "missing": False}


def read_points(path: Path) -> list[Point]:
    """Return the defined points of every point list, in order, in LPS millimetres."""
    try:
        markups = json.loads(path.read_bytes())["markups"]
        points = [
            point
            for markup in markups
            if markup["type"] == "Fiducial"  # the ends of a ruler are not nodules
            for point in _extract_defined_points(markup, path)
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise SrrlError(
            ErrorCode.BAD_POINTS_FILE,
            f"{path.name} is not a Slicer markups file in LPS or RAS ({error!r:.80}). "
            "Save the point list from 3D Slicer as .mrk.json.",
        ) from None
    if not points:
        raise SrrlError(
            ErrorCode.NO_POINTS,
            f"{path.name} contains no placed point. Use a Point List, not lines or curves.",
        )
    return points


def _extract_defined_points(markup: dict[str, Any], path: Path) -> list[Point]:
    unit = markup.get("coordinateUnits", "mm")
    scale = _MM_PER_UNIT[unit if isinstance(unit, str) else unit[0]]  # or [code, scheme, meaning]
    convert_to_lps = _CONVERTERS_TO_LPS[markup.get("coordinateSystem", "LPS")]
    points = []
    for number, entry in enumerate(markup.get("controlPoints", []), start=1):
        if _IS_DEFINED_BY_STATUS[entry.get("positionStatus", "defined")]:
            stored = parse_point(entry["position"], f"{path.name}, point {number}")
            points.append(convert_to_lps([scale * value for value in stored]))
    return points
