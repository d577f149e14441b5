"""Time a click, an edit and the opening of a saved read in OHIF, until each is painted.

    python -m benchmarks.browser_click [--slices 150] [--clicks 20]

It requires `srrl install-viewer`, Playwright and Chromium.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import httpx2

from srrl_app.scan.phantom import PHANTOM_NODULES, series, write_phantom
from srrl_app.scan.phantom.renderer import PhantomNodule
from srrl_app.server.viewer.pages import build_study_url
from tests.server.processes import run_srrl_server
from tests.system.browser import open_viewer

DELAY_MS = 1500  # simulates a reader's pause, during which the viewer loads nearby slices
OPENING_COUNT = 5
NODULES = (
    *PHANTOM_NODULES,
    *(
        PhantomNodule((x_mm, y_mm, z_mm), 8.0, "solid", False)
        for x_mm, y_mm in ((-85.0, 40.0), (90.0, 25.0))
        for z_mm in (-104.0, -146.0, -166.0)
    ),
)

# Uses the page's clock. The timer stops when the panel shows the reply and the image has its
# outline. A timer that is queued in an animation frame runs after the paint.
TIMER_SCRIPT = """(startEvent) => {
  window.times = new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error('no result within 60 s')), 60000);
    let inputTime, panelTime;
    performance.clearResourceTimings();
    const options = { once: true, capture: true };
    if (startEvent) addEventListener(startEvent, (event) => (inputTime = event.timeStamp), options);
    const findRequest = () =>
      performance.getEntriesByType('resource').find(({ name }) => name.includes('/reads/'));
    const observer = new MutationObserver(() => {
      const score = document.querySelector('[aria-pressed=true] .srrl-headline')?.textContent;
      const layer = document.querySelector('[data-viewport-uid] svg.svg-layer');
      const isShown = score && layer?.querySelector('path') && layer.textContent.includes(score);
      if (!score || !document.querySelector('.srrl-exam[aria-busy=false]')) return;
      panelTime ??= performance.now();
      if (!isShown) return;
      observer.disconnect();
      setTimeout(() => {
        const endTime = performance.now();
        setTimeout(() => {
          const request = findRequest();
          const startTime = inputTime ?? request.startTime;
          resolve([endTime - startTime, request.duration, panelTime - startTime]);
        }, 100);
      });
    });
    observer.observe(document.body, { childList: true, subtree: true, attributes: true });
  });
}"""


def time_action(viewer, start_event, run_action):
    """Return the ms to the paint, of the request, and to the panel's update.

    The clock starts at `start_event` or, if that is None, with the request.
    """
    viewer.page.wait_for_timeout(DELAY_MS)
    viewer.page.evaluate(TIMER_SCRIPT, start_event)
    run_action()
    return viewer.page.evaluate("window.times")


def time_click(viewer, point_lps):
    viewer.scroll_to_point(point_lps)
    position = viewer.get_page_position(point_lps)
    times_ms = time_action(viewer, "pointerup", lambda: viewer.page.mouse.click(*position))
    viewer.press_key("Delete")
    return times_ms


def time_edit(viewer, long_axis_mm):
    field = viewer.get_field("long_axis_mm")
    field.select_text()

    def enter_value():
        viewer.page.keyboard.insert_text(str(long_axis_mm))
        viewer.page.keyboard.press("Enter")

    return time_action(viewer, "change", enter_value)


def time_opening(viewer):
    """Return from the worklist. OHIF's own loading, up to its first image, is not timed."""
    page = viewer.page
    viewer.return_to_worklist()
    cell = page.get_by_role("cell", name="SRRL-PHANTOM", exact=True)
    cell.wait_for()
    page.evaluate("performance.setResourceTimingBufferSize(10000)")
    return time_action(viewer, None, cell.dblclick)


def format_times(title, times):
    paint_ms, request_ms, panel_ms = zip(*times, strict=True)
    return (
        f"{title}: median {statistics.median(paint_ms):.0f} ms, worst {max(paint_ms):.0f} ms "
        f"(medians: request {statistics.median(request_ms):.0f} ms, "
        f"panel updated {statistics.median(panel_ms):.0f} ms)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slices", type=int, default=150)
    parser.add_argument("--clicks", type=int, default=20, help="also the number of edits")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        with patch.object(series, "PHANTOM_NODULES", NODULES):
            phantom = write_phantom(Path(directory) / "phantom", slices=arguments.slices)
        points = [nodule.point_lps_mm for nodule in phantom.nodules]
        with (
            run_srrl_server(Path(directory), "--studies", phantom.directory) as server,
            open_viewer(server.url, scale_factor=1) as viewer,
        ):
            start_time = time.perf_counter()
            viewer.open_study(build_study_url(server.url, phantom.study_uid))
            load_seconds = time.perf_counter() - start_time
            # The server caches a click's segmentation, so each click is on another pixel.
            first_times, *click_times = (
                time_click(viewer, (x + 0.7 * (index // len(points)), y, z))
                for index in range(arguments.clicks + 1)
                for x, y, z in [points[index % len(points)]]
            )

            read_url = f"{server.url}/reads/{phantom.series_uid}"
            revision = httpx2.get(read_url).json()["revision"]
            body = {"revision": revision, "params": {"points_lps": points}}
            read = httpx2.put(read_url, json=body, timeout=60).raise_for_status().json()
            assert read["exam"]["nodule_count"] == len(points)
            opening_times = [time_opening(viewer) for _ in range(OPENING_COUNT)]
            edit_times = [time_edit(viewer, 22 + index / 2) for index in range(arguments.clicks)]

    print(f"Phantom of {arguments.slices} slices, headless Chromium with software WebGL")
    print(f"Address to first image, empty browser cache: {load_seconds:.1f} s")
    print(f"First click to drawn: {first_times[0]:.0f} ms (request {first_times[1]:.0f} ms)")
    print(format_times("Later clicks to drawn", click_times))
    print(format_times(f"Edit with {len(points)} nodules to drawn", edit_times))
    print(format_times(f"Saved read of {len(points)} nodules, request to drawn", opening_times))


if __name__ == "__main__":
    main()
