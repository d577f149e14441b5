from dataclasses import replace

import numpy as np
import pydicom
import pytest

from srrl_app.errors import SrrlError
from srrl_app.export.dicom.objects import build_dicom_objects, write_dicom
from srrl_app.export.dicom.tracking import assign_tracking_uids
from srrl_app.export.findings import format_findings_text
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.exam.model import Override
from srrl_app.scoring.result import Query
from srrl_app.vocabulary import Case
from tests.export import dicom_readers, pdf_readers
from tests.export.dicom_readers import (
    encode_and_decode,
    get_exam_category_codes,
    get_exam_values,
    get_group_values,
    get_measurement_groups,
    get_tracking_ids,
)
from tests.export.samples import (
    SAVED_AT,
    compute_radius,
    create_draft,
    create_growing_result,
    create_no_nodule_result,
    create_report,
    create_scored_result,
    sign_report,
)
from tests.scan import builders
from tests.scan.builders import NODULE

OTHER_POINT = tuple(np.add(NODULE, (-12, 9, 17)))


def create_study(directory, number=1, volume=None, **tags):
    uid = f"1.2.826.0.1.3680043.8.498.7{number}"
    uids = {"StudyInstanceUID": uid, "SeriesInstanceUID": f"{uid}.1"}
    slices = builders.create_dicom_slices(volume, **uids | tags)
    return open_scan(builders.write_dicom(directory / str(number), slices))


def export_report(report, scan, prior=None):
    return [encode_and_decode(dataset) for dataset in build_dicom_objects(report, scan, prior)]


def export_objects(scan, results, prior=None):
    return export_report(create_report(results, scan, prior), scan, prior)


def create_unoutlined_result(**case):
    """Its export is the planar report alone, which takes a third of the time."""
    return replace(create_scored_result(**case), outline=None)


def create_multi_frame_study(directory):
    slices = builders.create_dicom_slices()[::-1]
    for number, dataset in enumerate(slices, 1):
        dataset.InstanceNumber = number
    return open_scan(builders.write_dicom(directory, [builders.create_enhanced_ct(slices)]))


SCAN_FACTORIES = {
    "plain": create_study,
    "mirrored": lambda directory: create_study(
        directory, volume=builders.create_clean_volume().reorient_axes(flips=(0,))
    ),
    "coronal": lambda directory: create_study(
        directory, volume=builders.create_clean_volume().reorient_axes((0, 2, 1))
    ),
    "tilted": lambda directory: create_study(
        directory, volume=builders.render_transformed_volume([[1, 0, 0], [0, 1, 0.3], [0, 0, 1]])
    ),
    "multi-frame": create_multi_frame_study,
}


@pytest.mark.parametrize("kind", SCAN_FACTORIES)
def test_export_any_geometry_seg_and_polyline_cover_nodule(kind, tmp_path):
    scan = SCAN_FACTORIES[kind](tmp_path)
    seg, _, planar = export_objects(scan, [create_scored_result()])
    points = dicom_readers.compute_segment_points_lps(seg)
    grid = np.moveaxis(np.indices(scan.geometry.shape_ijk), 0, -1)
    assert compute_radius(points).max() < 1.01
    assert len(points) >= (compute_radius(scan.geometry.index_to_lps(grid)) < 0.97).sum()

    images = {header.SOPInstanceUID: header for header in scan.read_dicom_headers()}

    def get_position(reference):
        image = images[reference.ReferencedSOPInstanceUID]
        if "ReferencedFrameNumber" not in reference:
            return image.ImagePositionPatient
        frames = image.PerFrameFunctionalGroupsSequence
        return dicom_readers.get_frame_position(frames[reference.ReferencedFrameNumber - 1])

    for frame in seg.PerFrameFunctionalGroupsSequence:
        assert dicom_readers.get_frame_position(frame) == get_position(
            dicom_readers.get_frame_source(frame)
        )
    region = get_group_values(get_measurement_groups(planar)[0])["111030"]
    shared = seg.SharedFunctionalGroupsSequence[0]
    line = dicom_readers.convert_pixels_to_lps(
        np.reshape(region.GraphicData, (-1, 2)) - 0.5,
        get_position(region.ContentSequence[0].ReferencedSOPSequence[0]),
        shared.PlaneOrientationSequence[0].ImageOrientationPatient,
        shared.PixelMeasuresSequence[0].PixelSpacing,
    )
    assert line[0] == pytest.approx(line[-1])
    np.testing.assert_allclose(compute_radius(line), 1, atol=0.17)
    in_plane = np.ptp(line, axis=0) > 5
    assert line.mean(axis=0)[in_plane] == pytest.approx(np.array(NODULE)[in_plane], abs=0.3)


def test_export_follow_up_both_reports_contain_values(tmp_path, scorer):
    result = create_growing_result(lobe="LUL")
    seg, volumetric, planar = export_objects(create_study(tmp_path), [result])
    expected = {"103339001": 14, "103340004": 8, "118565006": 645, "SCORE": 0.6123}
    expected |= {"PRIOR_LONG_AXIS": 11, "DOUBLING_TIME": 365, "VOLUME_CHANGE": 100}
    expected |= {"RID50134": "RID50140", "TIER": "HIGH", "CHANGE": "GROWING"}
    expected |= {"ATTENUATION": "RID50151", "363698007": "45653009"}
    expected |= {"CANCER_RISK": 12.34, "CANCER_RISK_LOW": 9.87, "CANCER_RISK_HIGH": 15.43}
    for report in (volumetric, planar):
        values = get_group_values(get_measurement_groups(report)[0])
        assert result.cancer_risk_basis in values["121106"]
        assert {name: values[name] for name in expected} == expected
        assert values["BROCK_HIGH"] == pytest.approx(100 * result.brock_high, abs=1e-4)
        assert "111047" not in values  # "probability of cancer" is not for the score or a range
        assert scorer.format_caveat("high") in values["121106"]
        assert report.VerificationFlag == "UNVERIFIED"
        assert report.SeriesDescription.endswith("Lung-RADS 4B")
        segment = seg.SegmentSequence[0]
        assert get_tracking_ids(report) == [(segment.TrackingUID, segment.TrackingID)]
    assert len({dataset.SeriesInstanceUID for dataset in (seg, volumetric, planar)}) == 3


def test_export_conditional_category_includes_condition(tmp_path):
    planar = export_objects(
        create_study(tmp_path), [create_unoutlined_result(finding=("significant-other",))]
    )[-1]
    assert planar.SeriesDescription.endswith("Lung-RADS 4AS if baseline")
    assert get_group_values(get_measurement_groups(planar)[0])["LUNG_RADS_IF"] == "IF_BASELINE"


def test_export_benign_nodule_without_category_keeps_s_modifier(tmp_path):
    result = create_unoutlined_result(attenuation=None, finding=("significant-other",))
    result = replace(result, status="benign", score=None, tier=None, cancer_risk=None)
    planar = export_objects(create_study(tmp_path), [result])[-1]
    values = get_group_values(get_measurement_groups(planar)[0])
    assert (values["RID50134"], values["103339001"]) == ("RID50710", 14)
    assert not {"SCORE", "TIER", "CANCER_RISK"} & values.keys()


def test_export_several_nodules_volumetric_groups_have_same_measurements(tmp_path):
    scan = create_study(tmp_path)
    results = [
        create_scored_result(),
        create_no_nodule_result(),
        create_scored_result(OTHER_POINT, (3, 3, 3)),
        create_growing_result(),
    ]
    seg, volumetric, planar = export_objects(scan, results)
    first, second = (list(get_group_values(group)) for group in get_measurement_groups(volumetric))
    assert first[: first.index("ATTENUATION")] == second[: second.index("ATTENUATION")]
    assert get_group_values(get_measurement_groups(planar)[0])["DOUBLING_TIME"] == 365
    assert [label for _, label in get_tracking_ids(planar)] == ["Nodule 1", "Nodule 2"]
    for number, centre in enumerate((NODULE, OTHER_POINT), 1):
        points = dicom_readers.compute_segment_points_lps(seg, number)
        assert points.mean(axis=0) == pytest.approx(centre, abs=0.4)
    measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert measures.SpacingBetweenSlices == builders.SPACING_MM[2]


def test_export_without_outline_records_point(tmp_path):
    [planar] = export_objects(
        create_study(tmp_path),
        [replace(create_scored_result(), outline=None, centre_lps=None)],
    )
    assert get_group_values(get_measurement_groups(planar)[0])["111030"].GraphicType == "POINT"


def test_export_other_character_set_preserves_patient_name(tmp_path):
    scan = create_study(tmp_path, SpecificCharacterSet="ISO_IR 144", PatientName="Иванова^Анна")
    assert {
        str(dataset.PatientName) for dataset in export_objects(scan, [create_scored_result()])
    } == {"Иванова^Анна"}


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientID": None, "PatientName": None, "StudyDate": None, "SliceThickness": None},
        {"PatientSex": "U"},
        {"PatientBirthDate": "00000000", "StudyTime": "12:30:00", "StudyDate": "2001.02.03"},
    ],
)
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_export_missing_or_invalid_tags_succeeds(tags, tmp_path):
    assert len(export_objects(create_study(tmp_path, **tags), [create_scored_result()])) == 3


def test_write_dicom_unexportable_input_raises_and_writes_nothing(tmp_path):
    volume = builders.create_clean_volume()
    for scan, result, code in (
        (ArrayScan(volume.hu, volume.affine), create_scored_result(), "not_dicom"),
        (create_study(tmp_path), create_no_nodule_result(), "nothing_to_export"),
        (
            create_study(tmp_path, 2, FrameOfReferenceUID=None),
            create_scored_result(),
            "not_exportable",
        ),
    ):
        with pytest.raises(SrrlError) as raised:
            write_dicom(tmp_path / "out", create_report([result], scan), scan)
        assert raised.value.code == code
    assert not (tmp_path / "out").exists()


def test_tracking_id_without_earlier_report_matches_prior(tmp_path):
    first, second = create_study(tmp_path, 1), create_study(tmp_path, 2)
    results = [create_scored_result(), create_scored_result(OTHER_POINT)]
    baseline = assign_tracking_uids(results, first, None, ())
    results = [create_growing_result(OTHER_POINT, prior_centre=NODULE), create_scored_result()]
    follow_up = assign_tracking_uids(results, second, first, ())
    assert follow_up[0] == baseline[0]
    assert follow_up[1] not in baseline


def test_tracking_id_with_reports_in_directory_spans_three_time_points(tmp_path):
    first, second, third = (create_study(tmp_path, number) for number in (1, 2, 3))
    remeasured = tuple(np.add(OTHER_POINT, 1.2))
    for scan, result, prior in (
        (first, create_scored_result(), None),
        (second, create_growing_result(OTHER_POINT, prior_centre=NODULE), first),
        (third, create_growing_result(NODULE, prior_centre=remeasured), second),
        (third, create_scored_result(), None),
    ):
        write_dicom(tmp_path / "out", create_report([result], scan, prior), scan, prior)
    reports = [pydicom.dcmread(path) for path in (tmp_path / "out").glob("*-sr-*")]
    assert len(reports) == 8
    assert len({get_tracking_ids(report)[0] for report in reports}) == 1


def test_tracking_id_derivation_is_stable_across_versions(tmp_path):
    planar = export_objects(create_study(tmp_path), [create_scored_result()])[-1]
    assert get_tracking_ids(planar) == [
        ("2.25.238256660455179826506691485335254575699", "Nodule 1")
    ]


def test_tracking_id_close_nodules_are_distinct(tmp_path):
    results = [
        create_scored_result(tuple(np.add(NODULE, (3.1 * n, 0, 0))), (1.4,) * 3) for n in range(4)
    ]
    assert len(set(assign_tracking_uids(results, create_study(tmp_path), None, ()))) == 4


def test_write_dicom_corrupt_earlier_report_raises(tmp_path):
    scan = create_study(tmp_path)
    planar = write_dicom(tmp_path / "out", create_report([create_unoutlined_result()], scan), scan)[
        -1
    ]
    planar.write_bytes(b"damaged")
    with pytest.raises(SrrlError) as raised:
        write_dicom(tmp_path / "out", create_report([create_unoutlined_result()], scan), scan)
    assert (raised.value.code, raised.value.fields) == ("damaged_report", {"file": planar.name})


def test_tracking_uid_is_inherited_from_report_with_hexadecimal_label(tmp_path):
    scan = create_study(tmp_path)
    report = create_report([create_unoutlined_result()], scan)
    earlier = export_report(report, scan)[-1]
    [group] = get_measurement_groups(earlier)
    dicom_readers.find_children(group, "112039")[0].TextValue = "Nodule 47A7"
    dicom_readers.find_children(group, "112040")[0].UID = "2.25.47"
    del earlier.ContentSequence[-1]  # such reports have no items for the exam
    planar = build_dicom_objects(report, scan, None, [earlier])[-1]
    assert get_tracking_ids(planar) == [("2.25.47", "Nodule 1")]


def test_export_category_is_the_exams_and_each_item_has_its_site(tmp_path, scorer):
    scan = create_study(tmp_path)
    small = {"long_axis_mm": 4, "short_axis_mm": 4, "volume_mm3": 34, "side": "right"}
    [cyst] = scorer.score(
        scan, [Query(tuple(np.add(NODULE, (12, -12, -15))), Case(finding=("thick-walled-cyst",)))]
    )
    results = [
        create_scored_result(OTHER_POINT, (2, 2, 2), **small, finding=("significant-other",)),
        create_scored_result(lobe="LLL"),
        cyst,
    ]
    datasets = export_objects(scan, results)
    assert [result.lung_rads for result in results] == ["2S", "4A", "4A"]
    assert all("Lung-RADS 4AS" in dataset.SeriesDescription for dataset in datasets)
    assert get_exam_category_codes(datasets[-1]) == ["RID50139", "RID50710"]
    labels = [label for _, label in get_tracking_ids(datasets[-1])]
    assert labels == ["Nodule 1", "Nodule 2", "Other finding"]
    sites = [
        (site.ConceptCodeSequence[0].CodeMeaning, side.ConceptCodeSequence[0].CodeMeaning)
        for group in get_measurement_groups(datasets[-1])[:2]
        for site in dicom_readers.find_children(group, "363698007")
        for side in site.ContentSequence
    ]
    assert sites == [("Lung", "Right"), ("Lower lobe of lung", "Left")]


def test_export_saved_read_from_draft_to_amendment(tmp_path):
    scan = create_study(tmp_path)
    override = Override("3", "Probably a scar\\old")
    draft = create_draft([create_scored_result()], scan, override=override)
    signed = sign_report(draft, "Jörg\\Müller=^a^b^c^d^" + "ü" * 60)
    amended = sign_report(signed, "Dr Second", "Typing error")
    drafts, firsts, seconds, repeated = (
        export_report(report, scan) for report in (draft, signed, amended, amended)
    )
    assert [dataset.Modality for dataset in drafts] == ["SEG", "SR", "SR", "DOC", "OT"]
    assert all("DRAFT: Lung-RADS 3" in dataset.SeriesDescription for dataset in drafts)
    assert all("amendment 1: Lung-RADS 3" in dataset.SeriesDescription for dataset in seconds)
    assert len({dataset.SOPInstanceUID for dataset in (*drafts, *firsts, *seconds)}) == 15
    assert len({dataset.SeriesInstanceUID for dataset in (*drafts, *firsts, *seconds)}) == 15
    assert repeated == seconds
    assert {dataset.ContentDate for dataset in drafts} == {f"{SAVED_AT.astimezone():%Y%m%d}"}

    for datasets, report, flags in (
        (drafts, draft, ("PARTIAL", "UNVERIFIED", "PRELIMINARY")),
        (firsts, signed, ("COMPLETE", "VERIFIED", "FINAL")),
    ):
        assert datasets[3].VerificationFlag == flags[1]
        for sr in datasets[1:3]:
            assert (sr.CompletionFlag, sr.VerificationFlag, sr.PreliminaryFlag) == flags
            assert "PredecessorDocumentsSequence" not in sr
            assert get_tracking_ids(sr) == [("2.25.71", "Nodule 1")]
            values = get_exam_values(sr)
            assert (values["RID50134"], values["COMPUTED_RADS"]) == ("RID50138", "4A")
            assert values["OVERRIDE_REASON"] == override.reason
            assert values["121075"] == report.exam.recommendation
            assert values["DUE_DATE"] == str(report.exam.due_date)
            assert values["FINDINGS_TEXT"].splitlines() == format_findings_text(report).splitlines()
    assert get_exam_values(drafts[2])["REPORT_STATUS"] == "Draft, not signed."
    [observer] = firsts[2].VerifyingObserverSequence
    assert observer.VerificationDateTime == "20250305103000+0000"
    assert observer.VerifyingObserverName == "Jörg Müller ^a^b^c^d " + "ü" * 20
    for first, second in zip(firsts[1:4], seconds[1:4], strict=True):
        [series] = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
        assert series.SeriesInstanceUID == first.SeriesInstanceUID
        assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert (
        pdf_readers.list_missing_lines(seconds[3].EncapsulatedDocument, amended.signed_findings)
        == []
    )


def test_export_fleischner_read_has_no_lung_rads(tmp_path):
    scan = create_multi_frame_study(tmp_path)
    draft = create_draft([create_unoutlined_result(age=60)], scan, guideline="fleischner")
    *_, planar, document, _ = export_report(sign_report(draft), scan)
    assert planar.SeriesDescription.endswith("Fleischner 2017")
    assert "Lung-RADS" not in str(planar) + str(get_group_values(get_measurement_groups(planar)[0]))
    assert get_exam_values(planar)["121075"] == draft.exam.recommendation
    assert "Lung-RADS" not in "".join(pdf_readers.read_pages(document.EncapsulatedDocument))
