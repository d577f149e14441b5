from dataclasses import replace
from datetime import date
from urllib.parse import unquote

import numpy as np
import pytest

from srrl_app.export.items import list_items
from srrl_app.export.key_images import render_key_images
from srrl_app.export.pdf import fonts
from srrl_app.export.pdf.document import lay_out_pdf, render_pdf
from srrl_app.export.pdf.size_history import build_size_chart, list_size_rows
from srrl_app.export.report import NoduleTrack, SizeRecord
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import ScanMetadata
from srrl_app.server.responses import build_pdf_response
from tests.export.pdf_readers import list_missing_lines, read_images, read_pages
from tests.export.samples import (
    create_draft,
    create_growing_result,
    create_scored_result,
    sign_report,
)
from tests.scan import builders
from tests.scan.builders import NODULE

OTHER_POINT = tuple(np.add(NODULE, (-12, 9, 17)))
VOLUME = builders.create_clean_volume()


def create_scan(**metadata):
    return ArrayScan(VOLUME.hu, VOLUME.affine, ScanMetadata(**metadata))


@pytest.fixture(scope="module")
def scans():
    patient = {"patient_name": "Müller^Jörg", "patient_id": "P-17"}
    return [create_scan(**patient, study_date=date(year, 3, 1)) for year in (2025, 2024)]


@pytest.fixture(scope="module")
def follow_up(scans):
    """Nodule 2 grows over three exams. Nodule 1 has no outline, and was not located before."""
    results = [
        replace(create_scored_result(OTHER_POINT), outline=None, centre_lps=None),
        create_growing_result(lobe="LUL"),
    ]
    draft = create_draft(results, *scans, comment='<b>a</b> & <img src="x"/>\n\n&amp; <para>')
    sizes = SizeRecord(date(2021, 3, 1), 7, 5, 120), SizeRecord(date(2024, 3, 1), 10.5, 6.4, 310)
    return replace(draft, tracks=draft.tracks | {2: NoduleTrack("2.25.72", sizes)})


def test_pdf_signed_follow_up_has_text_images_and_sizes(follow_up, scans):
    report = sign_report(follow_up)
    pdf = render_pdf(report, *scans)
    pages = read_pages(pdf)
    text = " ".join(pages)
    assert list_missing_lines(pdf, report.signed_findings) == []
    assert '<b>a</b> & <img src="x"/> &amp; <para>' in text
    assert "draft" not in text.lower()
    for number, page in enumerate(pages, 1):
        assert "Müller, Jörg | ID P-17 | CT of 2025-03-01" in page
        assert f"Page {number} of {len(pages)}" in page
    assert (
        "2021-03-01 7.0 x 5.0 mm, 120 mm3 2024-03-01 11.0 x 6.4 mm, 322 mm3 "
        "signed as 10.5 x 6.4 mm, 310 mm3 2025-03-01 14.0 x 8.0 mm, 645 mm3"
    ) in text
    assert "the site was not located on the prior scan" in text
    second, first = render_key_images(report, *scans)
    expected = [second.overview, second.current, second.prior, first.overview, first.current]
    for image, source in zip(read_images(pdf), expected, strict=True):
        assert np.abs(np.array(image, int) - np.array(source)).mean() < 2


def test_size_chart_plots_the_long_axis_against_the_date(follow_up):
    rows = list_size_rows(follow_up, list_items(follow_up)[0])
    days, sizes_mm = np.transpose(build_size_chart(rows, 200).contents[0].data[0])
    assert (list(days - days[0]), list(sizes_mm)) == ([0, 1096, 1461], [7, 11, 14])


def test_pdf_draft_amendment_without_prior_scan_says_so(follow_up, scans):
    signed = sign_report(follow_up)
    report = replace(signed, is_signed=False, signed_findings=None, amendment_reason="Wrong lobe")
    pdf = render_pdf(report, scans[0], None)
    pages = read_pages(pdf)
    assert all("DRAFT, NOT SIGNED" in page for page in pages)
    assert "Wrong lobe" in pages[0]
    assert "the prior scan is no longer available" in " ".join(pages)
    assert "2024-03-01 11.0 x 6.4 mm" in " ".join(pages)
    assert len(read_images(pdf)) == 4


def test_pdf_keeps_the_signed_wording_and_names_the_replaced_report(follow_up):
    report = sign_report(sign_report(follow_up), "Dr Second", "Wrong lobe")
    report = replace(report, signed_findings=report.signed_findings.replace("Appearance", "Type"))
    pdf = lay_out_pdf(report, [])
    assert list_missing_lines(pdf, report.signed_findings) == []
    assert "Appearance" not in "".join(read_pages(pdf))
    assert "It replaces the report signed on 2025-03-05 at 10:30 UTC" in read_pages(pdf)[0]


def test_pdf_empty_exam_without_tags_has_one_page():
    scan = create_scan()
    response = build_pdf_response(sign_report(create_draft([], scan)), scan, None)
    [page] = read_pages(response.body)
    assert "Lung-RADS 1" in page and "Patient name not recorded" in page
    assert "None" not in page.replace("Comparison None.", "")
    assert response.headers["Content-Disposition"] == 'inline; filename="report.pdf"'


def test_pdf_thirty_nodules_and_long_comment_lose_nothing(scans):
    base = create_scored_result()
    results = [replace(base, point_lps=(20.0 * n, 0, 0), outline=None) for n in range(30)]
    comment = "山" * 300 + "x" * 700 + "\nline" * 190
    report = sign_report(create_draft(results, scans[0], comment=comment))
    [images] = render_key_images(create_draft([base], scans[0]), scans[0], None)
    thumbnail = images.current.resize((16, 16))
    images = images._replace(overview=thumbnail, current=thumbnail)
    pdf = lay_out_pdf(report, [images._replace(item=item) for item in list_items(report)])
    text = " ".join(read_pages(pdf))
    assert list_missing_lines(pdf, report.signed_findings.replace("山" * 300, "\n")) == []
    assert text.count(" line") == 190
    assert all(f"Nodule {number}: solid, 14.0 x 8.0 mm" in text for number in range(1, 31))
    assert len(read_images(pdf)) == 60


@pytest.mark.parametrize(
    ("name", "expected", "ascii_name"),
    [
        ("Mu\u0308ller^Jörg", "Müller, Jörg", "Muller-Jorg_"),
        ("Иванова^Анна", "Иванова, Анна", ""),
        ("Παπάς^Νίκος", "Παπάς, Νίκος", ""),
        ('../<a "x">\r\n;', '../<a "x"> ;', "a-x_"),
        ("שי", "[U+05E9][U+05D9]", ""),  # not reversed
    ],
)
def test_pdf_patient_name_in_text_and_file_name(name, expected, ascii_name):
    scan = create_scan(patient_name=name, study_date=date(2025, 3, 1))
    response = build_pdf_response(create_draft([], scan), scan, None)
    [page] = read_pages(response.body)
    assert f"Patient {expected}" in page
    assert (fonts.CODE_POINT_NOTICE in page) == ("[U+" in expected)
    disposition, _, exact_name = response.headers["Content-Disposition"].partition("; filename*=")
    assert disposition == f'inline; filename="{ascii_name}2025-03-01_draft-report.pdf"'
    if name == "Иванова^Анна":
        assert unquote(exact_name) == "UTF-8''Иванова-Анна_2025-03-01_draft-report.pdf"


def test_pdf_ideographs_are_embedded_or_given_as_code_points(monkeypatch):
    report = create_draft([], create_scan(patient_name="山田"))
    [page] = read_pages(lay_out_pdf(report, []))
    assert ("Patient 山田" in page) != (fonts.CODE_POINT_NOTICE in page)  # by the installed fonts

    monkeypatch.setattr(fonts, "_open_system_fonts", dict)
    monkeypatch.setattr(fonts, "_find_font", fonts._find_font.__wrapped__)
    pdf = lay_out_pdf(report, [])
    assert list_missing_lines(pdf, f"[U+5C71][U+7530]\n{fonts.CODE_POINT_NOTICE}") == []
