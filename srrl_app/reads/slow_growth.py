"""Ask the reader about a nodule that has grown over several exams, though not since the last."""

from collections.abc import Iterator

from srrl_app.clinical.growth import is_diameter_growth
from srrl_app.clinical.repeatability import compute_error_ratio
from srrl_app.clinical.size import compute_diameter_tenths
from srrl_app.clinical.size_table import WORK_UP_CATEGORIES
from srrl_app.export.report import SizeRecord
from srrl_app.reads.model import Assessment
from srrl_app.scoring.exam.categories import get_exam_category
from srrl_app.scoring.exam.model import OpenItem
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import Case


def iter_slow_growth_items(assessment: Assessment, slice_mm: float) -> Iterator[OpenItem]:
    """Lung-RADS gives such a nodule 4B, and a comparison with the prior alone steps it down."""
    for index, number in assessment.numbers.items():
        result = assessment.results[index]
        sizes = assessment.tracks[number].earlier_sizes[:-1]
        size = next((each for each in sizes if _has_grown(each, result.case, slice_mm)), None)
        if size and _is_undecided(result):
            message = (
                f"Nodule {number}: it is larger than on {size.study_date or 'an earlier exam'}. "
                "Give the finding of slow growth, or give its change."
            )
            yield OpenItem("slow_growth", message, index, number)


def _is_undecided(result: Result) -> bool:
    return (
        result.status == "scored"
        and result.case.attenuation != "non-solid"
        and get_exam_category(result) not in WORK_UP_CATEGORIES
        and result.sources.get("change") != "reader"
        and "slow-growth" not in (result.case.finding or ())
        and result.change != "growing"
    )


def _has_grown(size: SizeRecord, case: Case, slice_mm: float) -> bool:
    assert size.long_axis_mm and case.long_axis_mm  # both are nodules
    current_tenths = compute_diameter_tenths(case.long_axis_mm, case.short_axis_mm)
    earlier_tenths = compute_diameter_tenths(size.long_axis_mm, size.short_axis_mm)
    if is_diameter_growth(current_tenths / 10, earlier_tenths / 10):
        return True
    if not (size.volume_mm3 and case.volume_mm3):
        return False
    return case.volume_mm3 / size.volume_mm3 > compute_error_ratio(size.volume_mm3, slice_mm)
