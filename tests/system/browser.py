"""A page object for OHIF in Chromium, used by tests, the screenshots and the benchmark."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

SOFTWARE_WEBGL = ["--use-gl=angle", "--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
# Otherwise the software GPU would also rasterize and composite every frame of the whole page.
CPU_COMPOSITING = [
    "--disable-gpu-compositing",
    "--disable-gpu-rasterization",
    "--disable-accelerated-2d-canvas",
]
TIMEOUT_MS = 60_000
_VIEWPORT = "window.services?.cornerstoneViewportService?.getCornerstoneViewport(id)"
_DASHED = '[stroke-dasharray*=","]'
_PATH_FILTERS = {"outline": f":not({_DASHED})", "calipers": _DASHED}
_SEGMENT_CENTRES = """(id) => {
  const { imageIds } = services.segmentationService.getSegmentation(id).representationData.Labelmap;
  const sums = [];
  for (const imageId of imageIds) {
    const image = cornerstone.cache.getImage(imageId);
    image.getPixelData().forEach((segment, at) => {
      if (!segment) return;
      const pixel = [(at % image.columns) + 0.5, Math.floor(at / image.columns) + 0.5];
      const lps = cornerstone.utilities.imageToWorldCoords(image.referencedImageId, pixel);
      const sum = (sums[segment - 1] ??= [0, 0, 0, 0]);
      [...lps, 1].forEach((value, axis) => (sum[axis] += value));
    });
  }
  return sums.map(([x, y, z, count]) => [x / count, y / count, z / count]);
}"""

expect.set_options(timeout=TIMEOUT_MS)


@contextmanager
def open_viewer(server_url, width=1366, height=768, scale_factor=0.5):
    """The default `scale_factor` keeps the layout, and renders a quarter of the pixels."""
    chromium = shutil.which("chromium")
    assert chromium, "install Debian's chromium"
    with sync_playwright() as playwright:
        # Only loopback resolves, so a defect in the viewer cannot contact an external host.
        resolver_rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*SOFTWARE_WEBGL, *CPU_COMPOSITING, resolver_rules]
        )
        context = browser.new_context(
            base_url=server_url,
            viewport={"width": width, "height": height},
            device_scale_factor=scale_factor,
            permissions=["clipboard-read", "clipboard-write"],
        )
        context.set_default_timeout(TIMEOUT_MS)
        try:
            yield Viewer(context.new_page(), server_url)
        finally:
            browser.close()


class Viewer:
    def __init__(self, page, server_url):
        self.page = page
        self.panel = page.locator(".srrl-panel")
        self.rows = page.locator(".srrl-row")
        self.candidates = page.locator(".srrl-list > .srrl-candidate")
        self.rejected = page.locator(".srrl-rejected")
        self.search = page.locator(".srrl-search")
        self.worklist = page.locator(".srrl-worklist")
        self.selected_row = page.locator('.srrl-pick[aria-pressed="true"]')
        self.status = page.locator(".srrl-status")
        self.detail = page.locator(".srrl-detail")
        self.exam = page.locator(".srrl-exam")
        self.save_state = page.locator(".srrl-save-state")
        self.messages = page.locator(".srrl-message")
        self.dialog = page.locator(".srrl-dialog")
        self.requests, self.errors = [], []
        self._server_url = server_url
        page.context.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("console", self._record_console_error)

    def _record_console_error(self, line):
        is_new_read = "status of 404" in line.text and "/reads/" in line.location["url"]
        if line.type == "error" and not is_new_read:
            self.errors.append(line.text)

    @property
    def outside_requests(self):
        # Chromium's PDF viewer loads its own files under the last two.
        schemes = "blob:", "data:", "chrome:", "chrome-extension:"
        local_prefixes = (f"{self._server_url}/", *schemes)
        return [url for url in self.requests if not url.startswith(local_prefixes)]

    def open_study(self, url):
        self.page.goto(url)
        self.wait_for_read()

    def get_worklist_row(self, cell_text):
        cell = self.page.get_by_role("cell", name=cell_text, exact=True)
        return self.page.get_by_role("row").filter(has=cell).first

    def open_from_list(self, cell_text):
        """Open the first row that has a cell with this text, such as a patient ID or a date."""
        self.page.get_by_role("cell", name=cell_text, exact=True).first.dblclick()
        self.wait_for_read()

    def return_to_worklist(self):
        self.page.locator('[data-cy="return-to-work-list"]').click()
        expect(self.worklist.locator("main")).to_have_attribute("aria-busy", "false")

    def select_layout(self, name, viewport):
        self.page.locator('[data-cy="Layout"]').first.click()
        self.page.get_by_text(name, exact=True).click()
        self.wait_for_image(viewport)

    def wait_for_read(self):
        self.wait_for_image()
        self.wait_for_results()

    def wait_for_image(self, viewport="default"):
        self.page.wait_for_function(
            f"id => {_VIEWPORT}?.viewportStatus === 'rendered' && {_VIEWPORT}.getImageData()",
            arg=viewport,
            polling=250,
        )

    def evaluate_in_viewport(self, viewport, script, argument=None):
        """Evaluate `script` with Cornerstone's `viewport` and `argument` in scope."""
        body = f"const viewport = {_VIEWPORT}; return {script};"
        return self.page.evaluate(f"async ([id, argument]) => {{ {body} }}", [viewport, argument])

    def measure_plane_distance_mm(self, point_lps, viewport="default"):
        camera = self.evaluate_in_viewport(viewport, "viewport.getCamera()")
        axes = zip(point_lps, camera["focalPoint"], camera["viewPlaneNormal"], strict=True)
        return abs(sum((mm - focus) * normal for mm, focus, normal in axes))

    def wait_for_plane(self, point_lps, viewport="default", tolerance_mm=1.3):
        for _ in range(TIMEOUT_MS // 200):
            if self.measure_plane_distance_mm(point_lps, viewport) <= tolerance_mm:
                return
            self.page.wait_for_timeout(200)
        raise AssertionError(f"{viewport} did not scroll to {point_lps}")

    def wait_for_close_up(self, point_lps, viewport="default"):
        """Wait until the view is centred on a point."""
        self.page.wait_for_function(
            f"([id, point]) => {_VIEWPORT}.getCamera().focalPoint"
            ".every((mm, axis) => Math.abs(mm - point[axis]) < 1.3)",
            arg=[viewport, list(point_lps)],
            polling=100,
        )

    def scroll_to_point(self, point_lps, viewport="default"):
        self.evaluate_in_viewport(viewport, "viewport.jumpToWorld(argument)", list(point_lps))
        self.wait_for_plane(point_lps, viewport)

    def get_page_position(self, point_lps, viewport="default"):
        x, y = self.evaluate_in_viewport(
            viewport, "viewport.worldToCanvas(argument)", list(point_lps)
        )
        box = self.get_viewport(viewport).bounding_box()
        return box["x"] + x, box["y"] + y

    def get_viewport(self, viewport="default"):
        return self.page.locator(f'[data-viewport-uid="{viewport}"]')

    def click(self, point_lps, viewport="default"):
        self.scroll_to_point(point_lps, viewport)
        self.page.mouse.click(*self.get_page_position(point_lps, viewport))

    def add_nodule(self, point_lps, viewport="default"):
        """Click a new nodule, and wait for its result. Its row is then selected."""
        row_count = self.rows.count()
        self.click(point_lps, viewport)
        expect(self.rows).to_have_count(row_count + 1)
        self.wait_for_results()

    def drag_point(self, from_lps, to_lps, viewport="default"):
        self.page.mouse.move(*self.get_page_position(from_lps, viewport))
        self.page.mouse.down()
        self.page.mouse.move(*self.get_page_position(to_lps, viewport), steps=2)
        self.page.mouse.up()

    def wait_for_results(self):
        expect(self.exam).to_have_attribute("aria-busy", "false")

    def get_field(self, name):
        return self.panel.locator(f'[name="{name}"]')

    def fill_fields(self, values):
        """Enter values in the panel, and return the equivalent options of `srrl score`."""
        for name, value in values.items():
            field = self.get_field(name)
            # A string would also match the empty option, whose label is the model's value.
            choices = field.evaluate("field => [...(field.options ?? [])].map(o => o.value)")
            if choices:
                field.select_option(index=choices.index(value))
            else:
                field.fill(value)
            field.blur()
        return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]

    def get_row(self, number):
        return self.rows.filter(has=self.page.locator(f'.srrl-number:text-is("{number}")'))

    def select_row(self, number):
        self.get_row(number).locator(".srrl-pick").click()

    def select_candidate(self, rank):
        self.panel.locator(f'.srrl-candidate .srrl-number:text-is("C{rank}")').click()

    def list_numbers(self):
        return self.rows.locator(".srrl-number").all_inner_texts()

    def select_tab(self, name):
        self.panel.locator("nav").get_by_role("button", name=name).click()

    def press_button(self, name):
        """Press a button of the panel, and wait until any resulting edit is saved."""
        self.get_button(name).click()
        self.wait_for_results()

    def press_key(self, key):
        self.page.keyboard.press(key)
        self.wait_for_results()

    def submit_dialog(self, button_name, **values):
        for name, value in values.items():
            self.dialog.locator(f'[name="{name}"]').fill(value)
        self.dialog.get_by_role("button", name=button_name, exact=True).click()
        expect(self.dialog).to_have_count(0)

    def sign_read(self, **values):
        self.get_button("Sign…").click()
        self.submit_dialog("Sign", **values)
        expect(self.save_state).to_have_text("Signed")

    def get_window(self, viewport="default"):
        """Return the lower and upper HU of the display window."""
        window = self.evaluate_in_viewport(viewport, "viewport.getProperties().voiRange")
        return window["lower"], window["upper"]

    def expect_text(self, locator, *texts):
        for text in texts:
            expect(locator).to_contain_text(text)

    def get_hu(self, point_lps, viewport="default"):
        """Return the viewer's voxel value at a point of the displayed slice."""
        script = """(({ imageData, voxelManager, dimensions }) => {
          const [i, j, k] = [...imageData.worldToIndex(argument)].map(Math.round);
          return voxelManager.getAtIJK(i, j, dimensions[2] > 1 ? k : 0);
        })(viewport.getImageData())"""
        return self.evaluate_in_viewport(viewport, script, list(point_lps))

    def load_segmentation(self, series_uid):
        """Open a SEG from the series list, and return the centre of each segment's voxels."""
        script = """uid =>
          services.displaySetService.getDisplaySetsForSeries(uid)[0]?.displaySetInstanceUID"""
        display_set = self.page.wait_for_function(script, arg=series_uid, polling=250).json_value()
        self.page.locator(f'[id="thumbnail-{display_set}"]').dblclick()
        self.page.locator('[data-cy="yes-hydrate-btn"]').click()
        expect(self.page.locator('[data-cy="yes-hydrate-btn"]')).to_have_count(0)
        self.wait_for_image()
        return self.page.evaluate(_SEGMENT_CENTRES, display_set)

    def get_button(self, name):
        return self.panel.get_by_role("button", name=name, exact=True)

    def get_displayed_point(self):
        """Return the selected nodule's LPS point."""
        text = self.detail.locator("dt:has-text('LPS') + dd").inner_text()
        return tuple(float(mm) for mm in text.split(","))

    def get_displayed_score(self):
        """Return the selected nodule's score text and tier."""
        text = self.selected_row.locator(".srrl-headline").inner_text()
        match = re.fullmatch(r"([\d.]+) [▼◆▲] (\w+)", text)
        assert match, text
        return match.groups()

    def get_overlay(self, viewport="default"):
        return self.get_viewport(viewport).locator("svg.svg-layer")

    def get_outline_boxes_lps(self, viewport="default", kind="outline"):
        """Return two opposite corners of each path of `kind`, "outline" or "calipers"."""
        selector = f"svg.svg-layer path{_PATH_FILTERS[kind]}"
        expect(self.get_viewport(viewport).locator(selector).first).to_be_attached()
        return self.evaluate_in_viewport(
            viewport,
            """[...viewport.element.querySelectorAll(argument)].map((path) => {
              const { x, y, width, height } = path.getBBox();
              const corners = [[x, y], [x + width, y + height]];
              return corners.map((corner) => [...viewport.canvasToWorld(corner)]);
            })""",
            selector,
        )
