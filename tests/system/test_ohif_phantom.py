"""Four reading scenarios on the phantom that `srrl demo` serves. Each `check_` is one step."""

import math
import zipfile
from datetime import date

import httpx2
import numpy as np
import pydicom
import pytest
from playwright.sync_api import expect

from srrl_app.scan.phantom import EARLIER_NODULES, PHANTOM_NODULES
from srrl_app.server.viewer.pages import build_study_url
from tests.system.browser import open_viewer
from tests.system.ohif_support import (
    assert_clean,
    assert_shows_srrl_score,
    format_point,
    get_viewer_environment,
    run_demo,
    run_score_command,
)

GROWN, SMALL, GROUND_GLASS, NEW = (nodule.point_lps_mm for nodule in PHANTOM_NODULES)
GROWN_BEFORE, SMALL_BEFORE = (nodule.point_lps_mm for nodule in EARLIER_NODULES[:2])
CLEAR_LUNG_BEFORE = tuple(np.add(GROWN_BEFORE, (0, 35, 0)))
AIR_ABOVE_THE_CHEST = (0, -160, GROWN[2])
LUNG_WINDOW = pytest.approx((-1350, 150), abs=1)
PRIOR_VIEW = "srrl-prior"
MARKUP = "<img src=x onerror=alert(1)>"
READS = "**/reads/*"


class Exam:
    """One series of the demo: its files, its URL and date in the viewer, and its saved read."""

    def __init__(self, server, scan):
        header = pydicom.dcmread(next(scan.iterdir()), stop_before_pixels=True)
        self.scan, self.study_uid = scan, header.StudyInstanceUID
        self.url = build_study_url(server.url, self.study_uid)
        self.date = date.fromisoformat(header.StudyDate).isoformat()
        self.read_url = f"{server.url}/reads/{header.SeriesInstanceUID}"

    def get_read(self):
        return httpx2.get(self.read_url, timeout=60).raise_for_status().json()

    def get_nodule(self, point_lps):
        """Return the saved result of the mark that is nearest to `point_lps`."""
        read = self.get_read()
        results = (a | b for a, b in zip(read["nodules"], read["details"], strict=True))
        return min(results, key=lambda result: math.dist(result["point_lps"], point_lps))


@pytest.fixture(scope="module")
def demo(tmp_path_factory, system_cache):
    """Yield the server, its study URL and the phantom's directory."""
    temporary_directory = tmp_path_factory.mktemp("demo")
    with run_demo(temporary_directory, get_viewer_environment(system_cache)) as (server, url):
        [today] = temporary_directory.glob("srrl-demo-*/studies/today")
        yield server, url, today
    assert not today.exists()


@pytest.fixture
def exams(demo):
    """Yield the current exam and the earlier one. Only in the first test is there a search."""
    server, _, today = demo
    exams = Exam(server, today), Exam(server, today.with_name("a-year-earlier"))
    yield exams
    for exam in exams:
        httpx2.delete(exam.read_url, params={"include_signed": True}, timeout=60)
        httpx2.delete(f"{exam.read_url}/search", timeout=60)


@pytest.fixture(scope="module")
def shared_viewer(demo):
    """The scenarios share one page, because loading OHIF costs more than most steps."""
    with open_viewer(demo[0].url) as viewer:
        yield viewer


@pytest.fixture
def viewer(shared_viewer, exams):
    viewer = shared_viewer
    viewer.errors.clear()
    yield viewer
    viewer.page.unroute_all()
    if not viewer.worklist.is_visible():
        viewer.return_to_worklist()


def open_exam(viewer, exam):
    if viewer.page.url == "about:blank":
        viewer.page.goto("/")
    viewer.open_from_list(exam.date)


def test_panel_demo_candidates_are_decided_by_key(demo, exams, viewer):
    server, url, scan = demo
    exam = exams[0]
    assert run_score_command(scan, f"--at={format_point(GROWN)}") in server.log
    viewer.open_study(url)
    viewer.wait_for_image(PRIOR_VIEW)
    viewer.wait_for_plane(GROWN, tolerance_mm=0.1)
    candidates = exam.get_read()["candidates"]
    check_suggestions(viewer, exam, candidates)
    check_candidate_off_screen(viewer, exam, candidates)
    check_quick_keys(viewer, exam, candidates)
    check_restored_candidate(viewer, exam, candidates)
    viewer.sign_read(name="Dr A. Reader")
    viewer.return_to_worklist()
    viewer.expect_text(viewer.get_worklist_row(exam.date), "Signed", "Lung-RADS 4B", "▲ high")
    assert_clean(viewer)


def list_decisions(exam):
    return [candidate["decision"] for candidate in exam.get_read()["candidates"]]


def check_suggestions(viewer, exam, candidates):
    grown, small, new = (
        min(candidates, key=lambda candidate: math.dist(candidate["point_lps"], point))
        for point in (GROWN, SMALL, NEW)
    )
    assert grown is candidates[0]
    assert [candidate["is_new"] for candidate in (grown, small, new)] == [False, False, True]
    for name in ("summary", "confidence", "change"):
        expect(viewer.candidates).to_contain_text([each["display"][name] for each in candidates])
    expect(viewer.rows).to_have_count(0)
    viewer.expect_text(viewer.search, "can miss nodules")
    viewer.expect_text(viewer.exam, "No read yet", f"{len(candidates)} to decide")

    viewer.select_candidate(rank := candidates.index(new) + 1)
    viewer.wait_for_plane(new["point_lps"])
    overlay = viewer.get_overlay()
    viewer.expect_text(overlay, f"Candidate {rank} · new")
    expect(overlay.locator('[data-id="srrl-candidate"]').first).to_be_attached()
    expect(overlay.locator("path")).to_have_count(0)  # only a nodule has an outline

    viewer.get_button("Sign…").click()
    viewer.expect_text(viewer.messages, "once every open item is decided")
    viewer.expect_text(overlay, "Candidate 1")
    assert exam.get_read()["status"] == "searched"


def check_candidate_off_screen(viewer, exam, candidates):
    """The view does not scroll, as if the next candidate's slice did not arrive."""
    viewer.scroll_to_point(np.add(GROWN, (0, 0, 60)))
    viewer.evaluate_in_viewport("default", "viewport.setImageIdIndex = async () => {}, null")
    viewer.page.keyboard.press("r")  # the first candidate has been on screen
    viewer.page.keyboard.press("r")
    viewer.expect_text(viewer.messages, "was not on screen")
    viewer.evaluate_in_viewport("default", "delete viewport.setImageIdIndex")
    viewer.wait_for_results()
    assert list_decisions(exam) == ["reject", *[None] * (len(candidates) - 1)]
    viewer.press_key("Control+z")
    viewer.expect_text(viewer.get_overlay(), "Candidate 1")
    assert list_decisions(exam) == [None] * len(candidates)


def check_quick_keys(viewer, exam, candidates):
    """All keys arrive before the first save is answered, and the last one has no candidate."""
    held_routes, rejected_count = [], len(candidates) - 2
    route_saves(viewer, held_routes.append, times=1)
    viewer.page.keyboard.type(f"aa{'r' * rejected_count}a")
    viewer.expect_text(viewer.rejected, f"{rejected_count} rejected")
    held_routes.pop().continue_()
    viewer.wait_for_results()
    assert list_decisions(exam) == ["accept", "accept", *["reject"] * rejected_count]
    assert viewer.list_numbers() == ["1", "2"]
    expect(viewer.candidates).to_have_count(0)
    expect(viewer.exam).not_to_contain_text("provisional")

    for _ in range(rejected_count + 1):
        viewer.page.keyboard.press("Control+z")
    viewer.wait_for_results()
    assert list_decisions(exam) == ["accept", *[None] * (rejected_count + 1)]
    viewer.expect_text(viewer.exam, "provisional")
    for _ in range(rejected_count + 1):
        viewer.page.keyboard.press("Control+y")
    viewer.wait_for_results()
    assert list_decisions(exam) == ["accept", "accept", *["reject"] * rejected_count]


def check_restored_candidate(viewer, exam, candidates):
    viewer.select_row(2)
    viewer.press_key("Delete")
    assert list_decisions(exam)[:2] == ["accept", "reject"]
    viewer.rejected.locator("summary").click()
    viewer.select_candidate(2)
    viewer.press_button("Restore")
    viewer.expect_text(viewer.exam, "1 to decide")
    point_lps = candidates[1]["point_lps"]
    viewer.wait_for_close_up(point_lps)
    viewer.add_nodule(np.add(point_lps, (1, 0, 0)))  # a mark by hand accepts it
    assert list_decisions(exam)[:2] == ["accept", "accept"]
    assert viewer.list_numbers() == ["1", "2"]
    expect(viewer.get_overlay().locator("path").first).to_be_attached()


def route_saves(viewer, handle_route, times=math.inf):
    """Intercept `times` PUT requests. The panel's GET requests for a new search pass."""

    def filter_route(route):
        nonlocal times
        if route.request.method != "PUT" or times == 0:
            return route.fallback()
        times -= 1
        return handle_route(route)

    viewer.page.route(READS, filter_route)


def test_panel_corrections_match_the_cli_and_can_be_undone(exams, viewer):
    exam, scan = exams[0], exams[0].scan
    open_exam(viewer, exam)
    viewer.add_nodule(GROWN)
    first = assert_shows_srrl_score(viewer, scan)
    viewer.expect_text(viewer.detail, "Nodule 1", f"{first['cancer_risk']:.1%} (95% CI")
    check_repeated_clicks(viewer, exam)
    check_calipers(viewer, exam, first)
    check_brush(viewer, exam, first)
    options = check_typed_values(viewer, scan, first)
    check_moved_point(viewer, scan, options)
    check_open_click(viewer, scan, options)
    check_special_findings(viewer, scan, options)
    check_ruler(viewer)
    check_four_rows_and_keys(viewer)
    check_deletion(viewer)
    assert_clean(viewer, rejected_request_count=4)


def check_repeated_clicks(viewer, exam):
    viewer.click(np.add(GROWN, (4, 0, 0)))
    viewer.page.mouse.dblclick(*viewer.get_page_position(AIR_ABOVE_THE_CHEST))
    viewer.wait_for_results()
    with viewer.page.expect_response(lambda response: response.request.method == "PUT"):
        viewer.click(np.add(GROWN, (0, 0, 10)))  # one slice past the outline
    viewer.wait_for_results()
    expect(viewer.selected_row).to_contain_text("high")
    assert viewer.list_numbers() == ["1"]
    assert len(exam.get_read()["nodules"]) == 1


def check_calipers(viewer, exam, first):
    viewer.press_key("s")
    start, end = np.array(first["long_axis_ends_lps"])
    viewer.wait_for_close_up((start + end) / 2)
    ends = np.array([start, end, *first["short_axis_ends_lps"]])
    [corners] = viewer.get_outline_boxes_lps("default", "calipers")
    for get_extreme in (np.min, np.max):
        expected = get_extreme(ends, axis=0)[:2]
        assert get_extreme(corners, axis=0)[:2] == pytest.approx(expected, abs=0.5)

    viewer.drag_point(end, end + (end - start) / 4)
    viewer.wait_for_results()
    short_start, short_end = ends[2:]
    viewer.drag_point(short_end, (short_start + short_end) / 2)
    viewer.wait_for_results()
    dragged = exam.get_nodule(GROWN)
    assert dragged["long_axis_mm"] == pytest.approx(1.25 * first["long_axis_mm"], abs=0.5)
    assert dragged["short_axis_mm"] == pytest.approx(first["short_axis_mm"] / 2, abs=0.5)
    assert dragged["volume_mm3"] < first["volume_mm3"]
    viewer.expect_text(viewer.get_overlay(), dragged["display"]["size"])
    assert viewer.get_window() == LUNG_WINDOW


def check_brush(viewer, exam, first):
    viewer.press_key("d")
    expect(viewer.panel.get_by_label("Brush size")).to_have_value("6")
    viewer.panel.get_by_label("Brush size").fill("10")
    stroke_end = np.add(GROWN, (-20, 0, 0))
    viewer.scroll_to_point(GROWN)
    viewer.drag_point(GROWN, stroke_end)
    viewer.wait_for_results()
    viewer.expect_text(viewer.messages, "The outline replaced the sizes")
    cursor = viewer.get_overlay().locator('[data-id="srrl-brush"]')
    radius_px = math.dist(*map(viewer.get_page_position, (GROWN, np.add(GROWN, (5, 0, 0)))))
    assert float(cursor.get_attribute("r")) == pytest.approx(radius_px, rel=0.01)
    [corners] = viewer.get_outline_boxes_lps()
    assert np.min(corners, axis=0)[0] == pytest.approx(stroke_end[0] - 5, abs=0.5)
    painted = exam.get_nodule(GROWN)
    # A cylinder of radius 5 mm from the nodule's edge, about 9 mm out, and a hemisphere.
    expected_mm3 = math.pi * 25 * (20 - 9) + 2 / 3 * math.pi * 125
    assert painted["volume_mm3"] - first["volume_mm3"] == pytest.approx(expected_mm3, rel=0.25)
    assert painted["score"] > first["score"]

    viewer.press_key("x")
    viewer.click(stroke_end)
    viewer.wait_for_results()
    erased = exam.get_nodule(GROWN)
    assert first["volume_mm3"] < erased["volume_mm3"] < painted["volume_mm3"] - 300
    for key, expected in (("Control+z", painted), ("Control+Shift+z", erased)):
        viewer.press_key(key)
        viewer.expect_text(viewer.detail, expected["display"]["volume"])
    viewer.panel.get_by_label("Brush size").fill("6")  # the default, for the later scenarios
    viewer.press_key("Escape")
    viewer.press_button("Reset outline")
    expect(cursor).to_have_count(0)
    assert exam.get_nodule(GROWN)["volume_mm3"] == first["volume_mm3"]
    viewer.evaluate_in_viewport("default", "viewport.resetCamera(), viewport.render()")


def check_typed_values(viewer, scan, first):
    viewer.select_tab("Exam")
    expect(viewer.get_field("age")).to_have_attribute("placeholder", "63")
    options = viewer.fill_fields({"age": "74", "family_history": "true", "emphysema": "false"})
    viewer.select_tab("Nodules")
    expect(viewer.panel.locator(".srrl-lobes button")).to_have_text(["RUL", "RML", "RLL"])
    viewer.press_button("RUL")
    known = assert_shows_srrl_score(viewer, scan, *options, "--lobe=RUL")
    viewer.expect_text(viewer.detail, f"Brock{known['brock']:.1%}", "Right upper lobe")

    viewer.fill_fields({"long_axis_mm": "14.95"})
    for locator in (viewer.selected_row, viewer.get_overlay()):
        viewer.expect_text(locator, "15.0 x ")
    field = viewer.get_field("long_axis_mm")
    for text in ("999", MARKUP, "wjkd"):  # the last has only command keys
        field.clear()
        field.press_sequentially(text)
        field.press("Enter")
        viewer.expect_text(viewer.messages, "Nodule 1: not saved", text)
        expect(field).to_have_attribute("aria-invalid", "true")
        expect(field).to_have_value(text)
    expect(viewer.save_state).to_have_text("Not saved")
    expect(viewer.messages).not_to_contain_text("long_axis_mm")
    viewer.expect_text(viewer.selected_row, "15.0 x ")
    assert viewer.list_numbers() == ["1"]
    assert len(viewer.get_outline_boxes_lps()) == 1
    assert viewer.get_window() == LUNG_WINDOW
    viewer.get_button("Copy findings").click()
    viewer.expect_text(viewer.messages.last, "not saved. Resolve that first")

    # The long axis contradicts the short one until that is also corrected.
    viewer.fill_fields({"long_axis_mm": "12", "short_axis_mm": "10"})
    viewer.wait_for_results()
    corrections = viewer.fill_fields({"long_axis_mm": "5,5"})
    expect(field).to_have_attribute("aria-invalid", "true")
    corrections += viewer.fill_fields({"short_axis_mm": "5", "spiculated": "false"})
    expect(viewer.save_state).to_have_text("Saved")
    corrected = assert_shows_srrl_score(viewer, scan, *options, "--lobe=RUL", *corrections)
    assert corrected["score"] < first["score"]
    return options


def check_moved_point(viewer, scan, options):
    field = viewer.get_field("long_axis_mm")
    [corners] = viewer.get_outline_boxes_lps()
    edge = (np.max(corners, axis=0)[0] + 1, *GROWN[1:])
    viewer.drag_point(GROWN, edge)
    viewer.wait_for_results()
    assert math.dist(viewer.get_displayed_point(), edge) < 1
    expect(field).to_have_value("5,5")

    viewer.drag_point(edge, SMALL)  # to another nodule, which the corrections do not describe
    assert_shows_srrl_score(viewer, scan, *options)
    assert math.dist(viewer.get_displayed_point(), SMALL) < 1
    expect(field).to_have_value("")
    viewer.expect_text(viewer.messages, "corrections were removed")
    viewer.messages.get_by_role("button", name="Undo").click()
    expect(field).to_have_value("5,5")
    viewer.press_key("Control+y")
    expect(field).to_have_value("")
    assert viewer.get_window() == LUNG_WINDOW


def check_open_click(viewer, scan, options):
    viewer.add_nodule(AIR_ABOVE_THE_CHEST)
    viewer.expect_text(viewer.selected_row, "No nodule found", "to decide")
    viewer.expect_text(viewer.detail, "does not mean benign")
    viewer.expect_text(viewer.exam, "provisional")
    overrides = viewer.fill_fields({"long_axis_mm": "40", "attenuation": "solid"})
    assert_shows_srrl_score(viewer, scan, *options, *overrides)
    for _ in overrides:
        viewer.press_button("Undo")

    viewer.press_button("Measure")
    viewer.wait_for_close_up(AIR_ABOVE_THE_CHEST)
    viewer.drag_point(*(np.add(AIR_ABOVE_THE_CHEST, (mm, 0, 0)) for mm in (-6, 6)))
    expect(viewer.selected_row).to_contain_text("12.0")
    viewer.press_button("Reset calipers")
    viewer.press_button("Dismiss")
    expect(viewer.rows).to_have_count(1)
    expect(viewer.exam).not_to_contain_text("provisional")
    viewer.evaluate_in_viewport("default", "viewport.resetCamera(), viewport.render()")


def check_special_findings(viewer, scan, options):
    viewer.add_nodule(GROUND_GLASS)
    values = viewer.fill_fields({"long_axis_mm": "28", "attenuation": "non-solid"})
    result = assert_shows_srrl_score(viewer, scan, *options, *values)
    assert (result["lung_rads"], result["tier"] != "low") == ("2", True)
    expect(viewer.detail).to_contain_text(f"tier ({result['tier']}) and Lung-RADS (2) disagree")
    expect(viewer.selected_row).to_contain_text("tier disagrees")

    viewer.panel.get_by_text("Correct the prior").click()
    values += viewer.fill_fields({"change": "new"})
    assert assert_shows_srrl_score(viewer, scan, *options, *values)["sources"]["change"] == "reader"
    viewer.panel.get_by_text("Special findings").click()
    viewer.panel.get_by_label("infection").check()
    expect(viewer.selected_row).to_contain_text("Lung-RADS 0")
    viewer.panel.get_by_label("infection").uncheck()
    viewer.panel.get_by_label("fat").check()
    expect(viewer.selected_row).to_contain_text("Benign finding, no score")
    expect(viewer.detail).not_to_contain_text("Cancer risk")


def check_ruler(viewer):
    def wait_for_ruler_count(count):
        script = "count => services.measurementService.getMeasurements().length === count"
        viewer.page.wait_for_function(script, arg=count, polling=100)

    viewer.scroll_to_point(NEW)
    viewer.page.locator('[data-cy="Length"]').first.click()
    viewer.drag_point(*(np.add(NEW, (mm, 0, 0)) for mm in (-25, 25)))
    wait_for_ruler_count(1)
    viewer.page.locator('[data-cy="SrrlNodule"]').first.click()
    viewer.add_nodule(NEW)  # under the ruler, which stays selected
    expect(viewer.selected_row).to_contain_text("solid")
    viewer.press_key("Delete")
    wait_for_ruler_count(0)
    viewer.page.locator('[data-cy="undo-btn"]').click()
    wait_for_ruler_count(1)
    viewer.wait_for_results()
    expect(viewer.rows).to_have_count(3)


def check_four_rows_and_keys(viewer):
    viewer.add_nodule(GROWN)
    numbers = viewer.list_numbers()
    assert (len(numbers), numbers[0]) == (4, "1")  # the nodule has its first number again
    fields = viewer.detail.locator("fieldset").first.locator("input, select, button")
    for locator in (viewer.exam, *viewer.rows.all(), *fields.all(), viewer.get_button("Sign…")):
        expect(locator).to_be_in_viewport(ratio=1)

    for key, index in (("j", 1), ("k", 0), ("k", 3)):
        viewer.press_key(key)
        viewer.expect_text(viewer.detail, f"Nodule {numbers[index]}")
        viewer.wait_for_plane(viewer.get_displayed_point())
    for key, number in (("Space", numbers[1]), ("Enter", "1")):
        viewer.get_row(number).locator(".srrl-pick").press(key)
        viewer.expect_text(viewer.detail, f"Nodule {number}")
        expect(viewer.selected_row).to_be_focused()
    viewer.wait_for_plane(GROWN)

    viewer.get_field("attenuation").press("w")  # the focus stays on a menu after a choice
    assert viewer.get_window() == pytest.approx((-160, 240), abs=1)
    viewer.press_key("w")
    assert viewer.get_window() == LUNG_WINDOW
    viewer.expect_text(viewer.get_overlay(), "#1")
    viewer.evaluate_in_viewport("default", "viewport.setZoom(6), viewport.render()")
    expect(viewer.get_overlay()).not_to_contain_text("#1")  # outside the view, so it has no label
    viewer.select_row(1)
    viewer.expect_text(viewer.get_overlay(), "#1")
    viewer.press_key("m")
    expect(viewer.get_overlay().locator("path")).to_have_count(0)
    viewer.press_key("m")

    viewer.select_tab("Keys")
    own_keys = ", ".join(viewer.panel.locator("dt").all_inner_texts()).lower().split(", ")
    script = "services.customizationService.getCustomization('ohif.hotkeyBindings')"
    ohif_keys = {key for binding in viewer.page.evaluate(script) for key in binding["keys"]}
    assert ohif_keys & set(own_keys) == {"ctrl+z", "ctrl+y", "esc"}  # with the same meaning
    viewer.select_tab("Nodules")


def check_deletion(viewer):
    numbers = viewer.list_numbers()
    viewer.rows.first.locator(".srrl-delete").dblclick(delay=50)
    viewer.wait_for_results()
    assert viewer.list_numbers() == numbers[1:]
    expect(viewer.get_overlay()).not_to_contain_text("#1")
    viewer.press_key("Control+z")
    assert viewer.list_numbers() == numbers
    viewer.select_row(numbers[2])
    viewer.press_key("Delete")
    assert viewer.list_numbers() == [*numbers[:2], numbers[3]]


def test_panel_failed_and_concurrent_saves_lose_no_edit(exams, viewer):
    exam = exams[0]
    viewer.page.route("**/info/", add_terms)
    open_exam(viewer, exam)
    viewer.add_nodule(GROWN)
    viewer.select_tab("Exam")
    expect(viewer.get_field("pack_years")).to_be_visible()
    viewer.select_tab("Nodules")
    expect(viewer.get_field("depth_mm")).to_be_visible()
    expect(viewer.panel.locator("details:has([name=old_mm])")).to_contain_text("Correct the prior")
    expect(viewer.get_field("prior_point_lps")).to_have_count(0)

    check_edits_during_a_request(viewer, exam)
    check_outage(viewer, exam)
    check_conflict(viewer, exam)
    check_error_bodies(viewer)
    check_exam_options(viewer, exam)
    assert viewer.outside_requests == []
    assert [error for error in viewer.errors if "Failed to load resource" not in error] == []


def add_terms(route):
    """Add fields to `/info/`, as new declarations in `Case` would."""
    info = route.fetch().json()
    terms = info["srrl"]["terms"]
    templates = {"pack_years": "age", "depth_mm": "long_axis_mm", "old_mm": "prior_volume_mm3"}
    for name, template in templates.items():
        terms[name] = terms[template] | {"label": name}
    route.fulfill(json=info)


def is_unload_blocked(viewer):
    return not viewer.page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")


def check_edits_during_a_request(viewer, exam):
    page, revision, held_routes = viewer.page, exam.get_read()["revision"], []
    route_saves(viewer, held_routes.append, times=1)
    viewer.get_button("RUL").click()
    viewer.fill_fields({"long_axis_mm": "9", "short_axis_mm": "8"})
    viewer.click(SMALL)
    viewer.get_button("Copy findings").press("Enter")
    expect(viewer.save_state).to_have_text("Saving…")
    assert is_unload_blocked(viewer)
    held_routes.pop().continue_()
    expect(viewer.status).to_have_text("Findings copied.")
    read = exam.get_read()
    assert read["revision"] == revision + 2  # the three later edits share one request
    assert read["params"]["nodules"] == [
        {"lobe": "RUL", "long_axis_mm": "9", "short_axis_mm": "8"},
        {},
    ]
    assert page.evaluate("navigator.clipboard.readText()") == read["findings"]
    assert not is_unload_blocked(viewer)
    viewer.press_button("LLL")
    expect(viewer.status).to_have_text("The read has changed since you copied it.")


def check_outage(viewer, exam):
    page, revision = viewer.page, exam.get_read()["revision"]
    rows = viewer.rows.all_inner_texts()
    # The server saves the first request, but its response never arrives.
    page.evaluate("""window.createTimeout = AbortSignal.timeout;
        AbortSignal.timeout = () => createTimeout.call(AbortSignal, 1000); null""")
    saved_responses = []
    route_saves(viewer, lambda route: saved_responses.append(route.fetch()), times=1)
    viewer.fill_fields({"spiculated": "true"})
    viewer.expect_text(viewer.messages, "did not answer within 30 s")
    page.evaluate("AbortSignal.timeout = createTimeout; null")
    while not saved_responses:
        page.wait_for_timeout(50)
    route_saves(viewer, lambda route: route.abort())
    viewer.select_row(1)
    viewer.fill_fields({"long_axis_mm": "999", "attenuation": "part-solid"})
    viewer.expect_text(viewer.messages, "cannot be reached")
    expect(viewer.save_state).to_have_text("Not saved")
    assert viewer.rows.all_inner_texts() == rows
    assert is_unload_blocked(viewer)

    viewer.return_to_worklist()  # with the edits still unsaved
    viewer.get_worklist_row(exam.date).click()
    viewer.wait_for_image()
    page.unroute(READS)
    viewer.press_button("Retry")
    expect(viewer.messages).to_have_count(1)  # only the invalid value was lost
    expect(viewer.get_field("long_axis_mm")).to_have_attribute("aria-invalid", "true")
    viewer.press_button("Discard")
    expect(viewer.get_field("long_axis_mm")).to_have_value("9")
    assert exam.get_read()["revision"] == revision + 2
    assert exam.get_nodule(GROWN)["attenuation"] == "part-solid"
    assert exam.get_nodule(SMALL)["spiculated"] is True


def check_conflict(viewer, exam):
    read = exam.get_read()
    other_tab = {"revision": read["revision"], "params": read["params"] | {"age": 71}}
    httpx2.put(exam.read_url, json=other_tab, timeout=60).raise_for_status()
    viewer.press_button("RLL")
    viewer.expect_text(viewer.messages, "changed elsewhere", "was not saved")
    assert exam.get_nodule(GROWN)["lobe"] == "RUL"
    viewer.press_button("Apply my change")
    assert [exam.get_nodule(GROWN)[name] for name in ("lobe", "age")] == ["RLL", 71]


def check_error_bodies(viewer):
    bodies = [{"detail": "read_not_saved", "display": "The disk is full."}, {"detail": "No room"}]
    route_saves(viewer, lambda route: route.fulfill(status=507, json=bodies.pop(0)), times=2)
    viewer.get_button("RML").click()
    viewer.expect_text(viewer.messages, "The disk is full.")
    viewer.get_button("Retry").click()
    viewer.expect_text(viewer.messages, "No room")
    viewer.press_button("Discard changes")
    expect(viewer.get_button("RLL")).to_have_attribute("aria-pressed", "true")
    expect(viewer.save_state).to_have_text("Saved")


def check_exam_options(viewer, exam):
    viewer.fill_fields({"attenuation": "solid"})
    viewer.select_tab("Exam")
    viewer.press_button("Fleischner 2017 (incidental)")
    both_risks = exam.get_read()["exam_display"]
    viewer.expect_text(viewer.exam, "Fleischner 2017", both_risks["recommendation"])
    viewer.expect_text(viewer.panel, both_risks["exclusions"][0])
    viewer.press_button("High risk")
    assert exam.get_read()["fleischner_risk"] == "high"
    expect(viewer.exam).not_to_contain_text(both_risks["recommendation"])
    viewer.fill_fields({"age": "30"})
    viewer.expect_text(viewer.messages, "35")
    viewer.press_button("Discard")

    viewer.press_button("Lung-RADS (screening)")
    viewer.panel.get_by_label("Other significant finding").check()
    viewer.fill_fields({"comment": MARKUP})
    viewer.get_button("Override the category…").click()
    viewer.dialog.locator("select").select_option("4X")
    viewer.submit_dialog("Override", reason="Enlarged hilar nodes")
    viewer.expect_text(viewer.exam, "Lung-RADS 4XS")
    viewer.select_tab("Report")
    viewer.expect_text(viewer.panel.locator("pre"), MARKUP, "Enlarged hilar nodes")

    viewer.get_button("Delete this read…").click()
    viewer.submit_dialog("Delete")
    expect(viewer.save_state).to_have_text("Not started")
    assert httpx2.get(exam.read_url).status_code == 404
    viewer.sign_read(name="Dr A. Reader")
    viewer.expect_text(viewer.exam, "Lung-RADS 1")


def test_panel_signed_baseline_leads_to_a_signed_follow_up(exams, viewer):
    today, baseline = exams
    read_baseline(viewer, baseline)
    open_follow_up(viewer, today, baseline)
    check_linked_panes(viewer)
    check_prior_point(viewer, today)
    check_changed_prior(viewer, today)
    sign_follow_up(viewer, today)
    check_exports(viewer, today)
    check_amendment(viewer, today)
    assert_clean(viewer, rejected_request_count=2)


def read_baseline(viewer, baseline):
    open_exam(viewer, baseline)
    viewer.press_button("Baseline")
    viewer.add_nodule(SMALL_BEFORE)
    viewer.press_button("LLL")
    viewer.add_nodule(GROWN_BEFORE)
    viewer.fill_fields({"long_axis_mm": "13", "short_axis_mm": "11"})
    viewer.add_nodule(CLEAR_LUNG_BEFORE)  # a simulated nodule that the model misses
    viewer.press_button("Draw its outline")
    viewer.click(CLEAR_LUNG_BEFORE)
    viewer.fill_fields({"attenuation": "non-solid"})
    viewer.wait_for_results()
    assert baseline.get_nodule(CLEAR_LUNG_BEFORE)["volume_mm3"] == pytest.approx(
        math.pi / 6 * 6**3, rel=0.1
    )
    viewer.sign_read(name="Dr A. Reader")
    viewer.expect_text(viewer.exam, "Lung-RADS 4A", "3 months", "due 2024-06-12", "Dr A. Reader")


def open_follow_up(viewer, today, baseline):
    page = viewer.page
    viewer.open_study(today.url)  # a new page, which has not cached the prior
    viewer.drag_point(AIR_ABOVE_THE_CHEST, np.add(AIR_ABOVE_THE_CHEST, (30, 20, 0)))
    window = viewer.get_window()
    assert window != LUNG_WINDOW
    viewer.expect_text(viewer.panel.locator(".srrl-offer"), "2024-03-12", "4A", "3 nodules")

    # The prior's metadata fails to load, and then its images do.
    failure = viewer.messages.filter(has_text="prior could not be loaded")
    assert viewer.errors == []
    for resource, button in (("metadata", "Use as prior"), ("frames/*", "Retry")):
        pattern = f"**/studies/{baseline.study_uid}/**/{resource}"
        page.route(pattern, lambda route: route.abort())
        viewer.press_button(button)
        expect(failure).to_be_visible()
        page.unroute(pattern)
    viewer.get_button("Retry").press("Enter")  # OHIF's own error message covers the button
    viewer.wait_for_image(PRIOR_VIEW)
    viewer.wait_for_plane(GROWN_BEFORE, PRIOR_VIEW)
    viewer.errors.clear()  # OHIF logs each failed request

    viewer.expect_text(viewer.messages, "Found 2 of the 3 nodules")
    assert viewer.list_numbers() == ["2", "1", "3"]
    viewer.expect_text(viewer.get_row(1), "LLL", "stable")
    viewer.expect_text(viewer.get_row(2), "growing")
    viewer.expect_text(viewer.get_overlay(PRIOR_VIEW), "#2", "was 13.0 x 11.0 mm")
    viewer.expect_text(viewer.detail, f"time {today.get_nodule(GROWN)['doubling_days']:.0f} days")
    assert viewer.get_window() == viewer.get_window(PRIOR_VIEW) == window
    boxes = viewer.get_outline_boxes_lps(PRIOR_VIEW)
    assert min(math.dist(np.mean(corners, axis=0), GROWN_BEFORE) for corners in boxes) < 2


def check_linked_panes(viewer):
    for step, (viewport, point) in enumerate((("default", GROWN), (PRIOR_VIEW, GROWN_BEFORE)), 1):
        window = viewer.get_window()
        viewer.drag_point(np.add(point, (0, -40, 0)), np.add(point, (10, -30, 0)), viewport)
        assert viewer.get_window() == viewer.get_window(PRIOR_VIEW) != window
        viewer.page.mouse.wheel(0, 100)
        viewer.wait_for_plane(np.add(GROWN, (0, 0, -2 * step)), tolerance_mm=0.5)
        viewer.wait_for_plane(np.add(GROWN_BEFORE, (0, 0, -2 * step)), PRIOR_VIEW, tolerance_mm=0.5)


def check_prior_point(viewer, today):
    viewer.select_row(2)
    viewer.wait_for_plane(GROWN_BEFORE, PRIOR_VIEW)
    before = today.get_read()
    viewer.click(np.add(GROWN_BEFORE, (0, -30, 0)), PRIOR_VIEW)  # a stray click changes nothing
    viewer.press_button("Correct the match")
    viewer.evaluate_in_viewport(PRIOR_VIEW, "viewport.resetCamera(), viewport.render()")
    viewer.click(SMALL_BEFORE, PRIOR_VIEW)
    viewer.expect_text(viewer.messages, "already matched")
    assert today.get_read()["revision"] == before["revision"]
    viewer.press_button("Not covered")
    assert today.get_nodule(GROWN)["prior_match"] == "not_covered"
    viewer.press_button("Undo")

    viewer.select_row(2)
    vessel = np.add(GROWN_BEFORE, (25, 3, 0))
    viewer.wait_for_close_up(GROWN_BEFORE, PRIOR_VIEW)
    assert viewer.get_hu(vessel, PRIOR_VIEW) > -200
    viewer.drag_point(GROWN_BEFORE, vessel, PRIOR_VIEW)
    viewer.expect_text(viewer.messages, "mm from where the nodule is expected")
    viewer.press_button("Use this point")
    assert math.dist(today.get_nodule(GROWN)["prior_point_lps"], vessel) < 1
    viewer.wait_for_close_up(vessel, PRIOR_VIEW)
    viewer.drag_point(vessel, GROWN_BEFORE, PRIOR_VIEW)
    viewer.wait_for_results()
    nodule = today.get_nodule(GROWN)
    assert math.dist(nodule["prior_point_lps"], GROWN_BEFORE) < 1
    assert (nodule["prior_match"], nodule["change"]) == ("given", "growing")
    assert "change" not in nodule["given"]


def check_changed_prior(viewer, today):
    viewer.get_field("prior_scan").select_option(index=0)
    expect(viewer.get_viewport(PRIOR_VIEW)).to_have_count(0)
    viewer.expect_text(viewer.messages, "your entries about the previous one were removed")
    assert today.get_nodule(GROWN)["change"] is None
    assert viewer.evaluate_in_viewport("default", "viewport.getZoom()") < 1.2
    viewer.messages.get_by_role("button", name="Undo").click()
    viewer.wait_for_results()
    viewer.wait_for_image(PRIOR_VIEW)
    assert today.get_nodule(GROWN)["prior_match"] == "given"
    viewer.press_button("Reset match")
    assert today.get_nodule(GROWN)["prior_match"] == "matched"


def sign_follow_up(viewer, today):
    viewer.add_nodule(NEW)
    viewer.expect_text(viewer.selected_row, "solid, new")
    viewer.get_button("Sign…").click()  # it leads to the open item
    viewer.expect_text(viewer.detail, "Nodule 3 of the prior exam")
    viewer.wait_for_plane(CLEAR_LUNG_BEFORE, PRIOR_VIEW)
    viewer.expect_text(viewer.get_overlay(), "#3 · expected here")
    viewer.press_button("Resolved")
    viewer.sign_read()  # with the remembered name
    viewer.expect_text(viewer.exam, "Lung-RADS 4B", "Signed by Dr A. Reader")

    texts = viewer.exam.inner_text(), viewer.rows.all_inner_texts()
    viewer.page.reload()
    viewer.wait_for_read()
    viewer.wait_for_image(PRIOR_VIEW)
    viewer.wait_for_plane(GROWN_BEFORE, PRIOR_VIEW)
    assert (viewer.exam.inner_text(), viewer.rows.all_inner_texts()) == texts
    viewer.expect_text(viewer.panel, "Model {name} {version}".format(**today.get_read()["model"]))


def check_exports(viewer, today):
    page, findings = viewer.page, today.get_read()["findings"]
    viewer.get_button("Copy findings").press("Space")
    expect(viewer.status).to_contain_text("copied")
    assert page.evaluate("navigator.clipboard.readText()") == findings
    page.evaluate("delete Navigator.prototype.clipboard")  # as over HTTP from another machine
    viewer.get_button("Copy findings").click()
    expect(viewer.status).to_contain_text("Ctrl+C")
    assert page.evaluate("getSelection().toString()").strip() == findings.strip()

    with page.context.expect_event("response", lambda r: "report.pdf" in r.url) as response_event:
        viewer.get_button("PDF").click()
    response = response_event.value
    assert response.url == f"{today.read_url}/report.pdf"
    assert response.headers["content-type"] == "application/pdf"
    for other_page in page.context.pages[1:]:
        other_page.close()

    with page.expect_download() as download_event:
        viewer.get_button("Download DICOM").click()
    file_name = download_event.value.suggested_filename
    assert "SRRL-PHANTOM" in file_name
    assert "20250312" in file_name.replace("-", "")
    with zipfile.ZipFile(download_event.value.path()) as files:
        objects = [pydicom.dcmread(files.open(name)) for name in files.namelist()]
    assert {dataset.Modality for dataset in objects} >= {"SEG", "SR", "DOC"}


def check_amendment(viewer, today):
    viewer.select_tab("Nodules")
    revision = today.get_read()["revision"]
    expect(viewer.get_field("long_axis_mm")).to_be_disabled()
    viewer.press_key("Delete")
    viewer.expect_text(viewer.messages, "This read is signed")
    viewer.click(np.add(GROWN, (0, -30, 0)))
    expect(viewer.rows).to_have_count(4)
    assert today.get_read()["revision"] == revision

    viewer.get_button("Amend…").click()
    viewer.submit_dialog("Start amendment", reason="Lobe added")
    viewer.press_button("RUL")
    assert today.get_read()["status"] == "amending"
    viewer.expect_text(viewer.exam, "Amending: Lobe added")
    viewer.sign_read()
    viewer.select_tab("Report")
    history = viewer.panel.locator(".srrl-history li")
    expect(history).to_contain_text(["Dr A. Reader", "Amendment: Lobe added"])
    link = history.first.get_by_role("link").get_attribute("href")
    assert link.endswith(f"report.pdf?revision={revision}")
    assert viewer.page.request.get(link).body().startswith(b"%PDF")
