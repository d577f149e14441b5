"""Regenerate the viewer's screenshots: `python -m docs.images.take_screenshots`.

It needs `srrl install-viewer`, Playwright and Chromium.
"""

import tempfile
from pathlib import Path

from srrl_app.scan.phantom import EARLIER_NODULES
from tests.system.browser import open_viewer
from tests.system.ohif_support import run_demo

RENDER_DELAY_MS = 3000
WORKLIST_HEIGHT_PX = 230


def save_screenshot(viewer, name, height=768):
    viewer.page.wait_for_timeout(RENDER_DELAY_MS)
    clip = {"x": 0, "y": 0, "width": 1366, "height": height}
    viewer.page.screenshot(path=Path(__file__).with_name(name), clip=clip)


def main():
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        run_demo(Path(temporary_directory)) as (server, url),
        open_viewer(server.url, scale_factor=1) as viewer,
    ):
        viewer.open_study(url)
        viewer.wait_for_image("srrl-prior")
        viewer.wait_for_plane(EARLIER_NODULES[0].point_lps_mm, "srrl-prior")
        save_screenshot(viewer, "ohif-candidates.png")

        viewer.return_to_worklist()
        viewer.open_from_list("2024-03-12")
        viewer.press_button("Baseline")
        for nodule, lobe in zip(EARLIER_NODULES[:3], ("RUL", "LLL", "LUL"), strict=True):
            viewer.add_nodule(nodule.point_lps_mm)
            viewer.press_button(lobe)
        viewer.select_row(1)
        save_screenshot(viewer, "ohif-phantom.png")
        viewer.sign_read(name="Dr A. Reader")

        viewer.return_to_worklist()
        save_screenshot(viewer, "ohif-worklist.png", height=WORKLIST_HEIGHT_PX)

        viewer.open_from_list("2025-03-12")
        viewer.wait_for_image("srrl-prior")
        viewer.press_button("Accept")
        while viewer.candidates.count():
            is_new = "New" in viewer.candidates.first.inner_text()
            viewer.candidates.first.click()
            viewer.page.wait_for_timeout(RENDER_DELAY_MS)
            viewer.press_button("Accept" if is_new else "Reject")
        viewer.select_row(1)
        save_screenshot(viewer, "ohif-prior.png")


if __name__ == "__main__":
    main()
