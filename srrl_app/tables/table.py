"""A table in memory, and the typed values of its rows."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from srrl_app.case_validation import find_growth_finding
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.field_spec import COORDINATE_SPEC, FieldSpec
from srrl_app.parsing import parse_value
from srrl_app.parsing.cases import is_unknown
from srrl_app.parsing.numbers import DecimalConvention, is_in_range, parse_number_candidates
from srrl_app.vocabulary import FIELD_SPECS, Case, Point

_AXES = ("x", "y", "z")
TYPED_COLUMNS: dict[str, FieldSpec] = {
    **FIELD_SPECS,
    **dict.fromkeys(_AXES, COORDINATE_SPEC),
    "point_lps": FIELD_SPECS["prior_point_lps"],
    "year": FieldSpec("Year", "the screening round", "number", (), 0, 3000),
    "fold": FieldSpec("Fold", "the cross-validation fold", "integer", (), 0, 1000),
    "cancer": FieldSpec("Cancer", "the outcome", "boolean"),
}
TEXT_COLUMNS = ("person_id", "nodule_id", "scan", "series", "prior_scan", "prior_series")
NO_CANDIDATES = "no_candidates"  # the status of a search's only row, in a table of results
_CONFIDENCE_SPEC = FieldSpec("Confidence", "the detector's confidence", "number", (), 0, 1)
_IMAGE_COLUMNS = {*_AXES, "point_lps", "scan", "series", "prior_scan", "prior_series"}
_MEASURED_COLUMNS = {
    "long_axis_mm", "short_axis_mm", "solid_part_mm", "volume_mm3", "attenuation",
}  # fmt: skip
_RATED_COLUMNS = {"spiculated", "margin", "calcified"}
_PRIOR_SCAN_COLUMNS = {"prior_point_lps", *(f"prior_{name}" for name in _MEASURED_COLUMNS)}


class Row(NamedTuple):
    number: int  # as in a spreadsheet: from 1, counting title, header and empty rows
    cells: list[str]  # at least one for each header


class EarlierSearch(NamedTuple):
    """The detector's output in a row of results that no reader has accepted."""

    confidence: float | None  # None if the search had no candidate
    coverage_warning: str | None


@dataclass(slots=True)
class NoduleRow:
    """The parsed values of a row. Paths are absolute, with symbolic links resolved."""

    case: Case
    point_lps: Point | None = None
    scan: Path | None = None
    series: str | None = None
    prior_scan: Path | None = None
    prior_series: str | None = None
    omitted_values: dict[str, Any] | None = None  # the earlier outputs, in a table of results
    earlier_search: EarlierSearch | None = None

    @property
    def has_nodule(self) -> bool:
        return self.point_lps is not None or self.case.long_axis_mm is not None


@dataclass
class Table:
    path: Path
    headers: list[str]  # as in the file
    names: list[str]  # the headers, with known columns under their canonical names
    rows: list[Row]
    delimiter: str | None  # None for a workbook
    _value_caches: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    _path_cache: dict[str, Path] = field(default_factory=dict, repr=False)

    def get_text(self, row: Row, name: str) -> str | None:
        """Return the stripped cell, or None if it is empty or the column is absent."""
        index = self._indices.get(name)
        return None if index is None else row.cells[index].strip() or None

    def get_known_text(self, row: Row, name: str) -> str | None:
        """Like `get_text`, but None also for the missing values of R, pandas and MATLAB."""
        text = self.get_text(row, name)
        return None if text is None or is_unknown(text) or text.lower() == "nan" else text

    def format_location(self, row: Row, name: str) -> str:
        return f"Row {row.number}, column {self.headers[self._indices[name]].strip()}"

    def parse_cell(self, row: Row, name: str, spec: FieldSpec | None = None) -> Any:
        """Return the typed value, or None if unknown. `spec` defaults to `TYPED_COLUMNS[name]`."""
        if name not in self._indices:
            return None
        cell, cache = row.cells[self._indices[name]], self._value_caches.setdefault(name, {})
        if cell not in cache:
            text, location = self.get_known_text(row, name), self.format_location(row, name)
            spec = spec or TYPED_COLUMNS[name]
            try:
                cache[cell] = parse_value(text, spec, location, self._decimals)
            except SrrlError as error:
                raise error.copy_with(row=row.number, column=name) from None
        return cache[cell]

    def parse_nodule(self, row: Row, *, measures_scan: bool = False) -> NoduleRow:
        """Parse a row. An error has the field `row` and, if one cell causes it, `column`.

        With `measures_scan`, a row of earlier results omits every value that the model measured.
        """
        if len(row.cells) > len(self.headers):
            message = (
                f"Row {row.number} has {len(row.cells)} cells, but the header has "
                f"{len(self.headers)}. Quote any value that contains {self.delimiter!r}."
            )
            raise SrrlError(ErrorCode.RAGGED_ROW, message, row=row.number)
        values = {  # calling `parse_cell` on a cache hit would triple the time of this step
            name: cache[cell] if (cell := row.cells[index]) in cache else self.parse_cell(row, name)
            for name, index, cache in self._case_columns
        }
        omitted_values = None
        if self.is_results:
            names = sorted(self._find_output_names(row, values, measures_scan))
            omitted_values = {n: values.pop(n) for n in names if values.get(n) is not None}
        try:
            case = Case(**values)
        except SrrlError as error:
            raise error.copy_with(f"Row {row.number}: ", row=row.number) from None
        if _IMAGE_COLUMNS.isdisjoint(self.names):
            return NoduleRow(case, omitted_values=omitted_values)
        nodule = NoduleRow(
            case,
            self._parse_point(row),
            self.resolve_path(row, "scan"),
            self.get_known_text(row, "series"),
            self.resolve_path(row, "prior_scan"),
            self.get_known_text(row, "prior_series"),
            omitted_values,
        )
        if self.is_results and measures_scan:
            nodule.earlier_search = self._parse_earlier_search(row, nodule)
        return nodule

    def _parse_earlier_search(self, row: Row, nodule: NoduleRow) -> EarlierSearch | None:
        if nodule.has_nodule:
            confidence = self.parse_cell(row, "detection_confidence", _CONFIDENCE_SPEC)
            if confidence is None:
                return None
        elif self.get_text(row, "status") == NO_CANDIDATES:
            confidence = None
        else:
            return None
        return EarlierSearch(confidence, self.get_known_text(row, "coverage_warning"))

    def _find_output_names(self, row: Row, values: dict[str, Any], measures_scan: bool) -> set[str]:
        """Return the input fields whose cells, in a row of earlier results, may be outputs."""
        given = re.findall(r"\w+", self.get_text(row, "given") or "")
        names = {"spiculated"} if "margin" in given and values.get("margin") else set()
        if "spiculated" in given and values.get("margin") == "spiculated":
            names.add("margin")
        if "given" in self.names and (measures_scan or "lobe" in given):
            names.add("side")  # from the anatomy, or from the lobe
        status = self.get_text(row, "status")
        if status in ("refused", "no_nodule", NO_CANDIDATES):  # nothing was measured
            return names.difference(given)
        has_prior_scan = bool(self.get_known_text(row, "prior_scan"))
        has_prior_value = any(values.get(name) is not None for name in _PRIOR_SCAN_COLUMNS)
        if has_prior_scan or has_prior_value or find_growth_finding(values.get("finding")):
            names.add("change")
        if measures_scan and "given" in self.names:
            names |= _MEASURED_COLUMNS | _RATED_COLUMNS
            if has_prior_scan:
                names |= _PRIOR_SCAN_COLUMNS
        if status == "calcified":  # 1 would assign Lung-RADS 1, and only the reader writes 0
            names = names | {"calcified"} if values.get("calcified") else names - {"calcified"}
        return names.difference(given)

    def _parse_point(self, row: Row) -> Point | None:
        x, y, z = values = [self.parse_cell(row, axis) for axis in _AXES]
        if None not in values:
            return x, y, z
        if values != [None] * 3:
            axis = _AXES[values.index(None)]
            message = f"Row {row.number}, column {axis}: the value is missing. Give x, y and z."
            raise SrrlError(ErrorCode.BAD_POINT, message, row=row.number, column=axis)
        point: Point | None = self.parse_cell(row, "point_lps")
        return point

    def resolve_path(self, row: Row, name: str) -> Path | None:
        text = self.get_known_text(row, name)
        if text is None:
            return None
        if "\0" in text:
            message = f"{self.format_location(row, name)}: {text!r} is not a path."
            raise SrrlError(ErrorCode.BAD_VALUE, message, row=row.number, column=name)
        if text not in self._path_cache:
            # A path copied on Windows has quotes and backslashes.
            path = os.path.expanduser(text.strip('"').replace("\\", "/"))  # noqa: PTH111
            self._path_cache[text] = Path(os.path.realpath(self.path.parent / path))
        return self._path_cache[text]

    @cached_property
    def is_results(self) -> bool:
        """True for the output of `srrl batch`, whose column `given` names the reader's values."""
        return "raw_score" in self.names or {"status", "given"} <= set(self.names)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _case_columns(self) -> list[tuple[str, int, dict[str, Any]]]:
        names = filter(FIELD_SPECS.__contains__, self.names)
        return [(n, self._indices[n], self._value_caches.setdefault(n, {})) for n in names]

    @cached_property
    def _decimals(self) -> DecimalConvention:
        """The decimal separator, inferred from the numbers that are valid with only one."""
        separators: set[str] = set()
        for name, index in self._indices.items():
            spec = TYPED_COLUMNS.get(name)
            if spec is None or spec.minimum is None:
                continue
            for text in {row.cells[index] for row in self.rows}:
                if any(separator in text for separator in {".", ","} - separators):
                    candidates = parse_number_candidates(text, spec)
                    valid = [key for key, number in candidates.items() if is_in_range(number, spec)]
                    separators.update(valid if len(valid) == 1 else ())
        if self.delimiter is None:  # numeric cells are read with a point, whatever text cells use
            return "open" if "," in separators else "typed"
        if len(separators) == 1:
            return "point" if "." in separators else "comma"
        return "typed" if self.delimiter == "," and not separators else "open"
