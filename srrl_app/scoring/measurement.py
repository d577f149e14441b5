"""The value that the measuring stages of a click pass to its scoring stages."""

from collections.abc import Iterator
from typing import NamedTuple

from srrl_app.clinical.findings import BENIGN_FINDINGS, JUXTAPLEURAL_FINDINGS
from srrl_app.clinical.lung_rads import find_benign_finding
from srrl_app.model.runtime import Array
from srrl_app.model.segmentation import NoduleSegmentation
from srrl_app.notes import Note, NoteCode, create_note
from srrl_app.scan.base import Scan
from srrl_app.scan.cube import compute_outside_fraction
from srrl_app.scan.density import NoduleDensity
from srrl_app.scan.memoization import memoize_by_scan
from srrl_app.scoring.calipers import AxisEnds
from srrl_app.scoring.comparison import PriorComparison
from srrl_app.scoring.inputs import AXIS_TOLERANCE_MM, ResolvedInputs
from srrl_app.scoring.location import ImageReference
from srrl_app.scoring.prior_matching import PriorMatch
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import FOLLOW_UP_FIELD_NAMES, Case, Point, Status

_FAT_RANGE_HU = (-200, -20)  # with a margin for noise
_compute_outside_fraction = memoize_by_scan(compute_outside_fraction)


class MeasuredNodule(NamedTuple):
    """All that is known of a nodule before it is scored."""

    point_lps: Point | None
    inputs: ResolvedInputs
    comparison: PriorComparison
    segmentation: NoduleSegmentation | None = None  # the model's, or the corrected outline's
    prior_match: PriorMatch | None = None
    features: Array | None = None  # of the outcome encoder
    notes: tuple[Note, ...] = ()
    axis_ends_lps: AxisEnds = (None, None)
    image: ImageReference = ImageReference()
    density: NoduleDensity | None = None

    @property
    def is_uncovered(self) -> bool:
        """The prior scan omits the nodule's site, so this screen is the nodule's baseline."""
        return self.prior_match is not None and self.prior_match.kind == "not_covered"

    @property
    def status(self) -> Status:
        case = self.inputs.case
        if case.long_axis_mm is None:
            return "no_nodule"
        if case.finding and not self.guideline_case.calcified and self.benign_description:
            return "benign"
        return "calcified" if case.calcified else "scored"

    @property
    def is_follow_up(self) -> bool:
        """A known change overrides `screen: baseline`, which overrides any other prior value."""
        if self.comparison.growth is not None:
            return True
        has_prior = bool(self.prior_match) or not FOLLOW_UP_FIELD_NAMES.isdisjoint(
            self.inputs.given
        )
        return has_prior and self.inputs.case.screen != "baseline" and not self.is_uncovered

    @property
    def guideline_case(self) -> Case:
        """The input of Lung-RADS, for which only the reader can establish calcification."""
        case = self.comparison.case
        if case.calcified and self.inputs.sources["calcified"] != "reader":
            return case.copy_unvalidated(calcified=None)
        return case

    @property
    def benign_description(self) -> str | None:
        """Such as "a nodule that holds fat", if a finding makes the nodule benign."""
        if not self.inputs.case.finding:
            return None
        finding = find_benign_finding(self.guideline_case, self.comparison.growth)
        return finding and (BENIGN_FINDINGS | JUXTAPLEURAL_FINDINGS)[finding]


def reconcile_calcification(
    inputs: ResolvedInputs, comparison: PriorComparison
) -> tuple[ResolvedInputs, PriorComparison]:
    """Discard the model's rating of benign calcification if the nodule is new or has grown."""
    growth = comparison.growth
    if not (growth and inputs.case.calcified and inputs.sources["calcified"] == "model"):
        return inputs, comparison
    if growth.change not in ("new", "growing") and not growth.is_lung_rads_growth:
        return inputs, comparison
    message = (
        "The model sees a benign pattern of calcification, but the nodule is "
        f"{'new' if growth.change == 'new' else 'growing'}, so it was scored. Check both."
    )
    inputs = inputs.add_note(create_note(NoteCode.CALCIFICATION_CONFLICT, message))
    case = comparison.case.copy_unvalidated(calcified=False)
    return inputs.replace_values("derived", calcified=False), comparison._replace(case=case)


def iter_density_notes(density: NoduleDensity | None, case: Case) -> Iterator[Note]:
    min_hu, max_hu = _FAT_RANGE_HU
    is_fat_range = density and density.has_partial_volume and min_hu <= density.mean_hu <= max_hu
    if is_fat_range and case.attenuation in ("solid", None):
        message = "The nodule is so small that lung lowers its mean HU, which does not show fat."
        yield create_note(NoteCode.DENSITY_PARTIAL_VOLUME, message)


def iter_segmentation_notes(
    scan: Scan, patch: Cube, segmentation: NoduleSegmentation | None, given: Case
) -> Iterator[Note]:
    if _compute_outside_fraction(scan, patch) > 0:
        yield create_note(
            NoteCode.NEAR_SCAN_EDGE,
            "The point is near the edge of the scan, and air stands in for what is missing. "
            "Check that the whole nodule was scanned.",
        )
    if segmentation and not segmentation.heads:
        message = "The model found no nodule in your outline, so it rated neither type nor margin."
        yield create_note(NoteCode.NOT_SEGMENTED, message)
    if given.long_axis_mm is None:
        return
    if segmentation is None:
        message = "The model found no nodule here, so it measured nothing."
        yield create_note(NoteCode.NOT_SEGMENTED, message)
    elif abs(given.long_axis_mm - segmentation.long_axis_mm) > AXIS_TOLERANCE_MM:
        yield create_note(
            NoteCode.LONG_AXIS_MISMATCH,
            f"The outline is {segmentation.long_axis_mm:.1f} mm long. Your long axis was used.",
            outline_long_axis_mm=round(segmentation.long_axis_mm, 1),
        )
