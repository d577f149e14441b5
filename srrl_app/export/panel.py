"""A square picture of one plane in a lung window, with overlays given in patient coordinates."""

from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from srrl_app.export.masks import find_contours
from srrl_app.scan.base import Hu
from srrl_app.spatial.affine import Floats
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import LineSegment, Point

OUTLINE_COLOUR = (255, 214, 0)
CALIPER_COLOUR = (255, 64, 160)
_LABEL_COLOUR = (130, 220, 255)
_LABEL_BACKGROUND = (0, 0, 0, 190)
_LUNG_WINDOW_HU = (-1350.0, 150.0)
_LONG_SCALE_BAR_FOV_MM = 150
FONT_DIRECTORY = Path(matplotlib.get_data_path(), "fonts", "ttf")


class Plane(NamedTuple):
    name: str
    normal: int  # this and the next two are LPS axis indices
    horizontal: int
    vertical: int
    vertical_sign: int
    edge_labels: str  # left, right, top, bottom


AXIAL = Plane("axial", 2, 0, 1, 1, "RLAP")
PLANES = (AXIAL, Plane("coronal", 1, 0, 2, -1, "RLSI"), Plane("sagittal", 0, 1, 2, -1, "APSI"))


def load_font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT_DIRECTORY / "DejaVuSans.ttf", size)


class Panel:
    def __init__(
        self, hu: Hu, plane: Plane, centre_lps: Point, fov_mm: float, pixel_count: int
    ) -> None:
        """`hu` is indexed [row, column], and spans the field of view, `fov_mm`."""
        grey = Image.fromarray(np.interp(hu, _LUNG_WINDOW_HU, (0, 255)).astype(np.uint8))
        self.image = grey.resize((pixel_count,) * 2, Image.Resampling.BICUBIC).convert("RGB")
        self._draw = ImageDraw.Draw(self.image, "RGBA")
        self._plane, self._centre_lps = plane, centre_lps
        self._fov_mm, self._size = fov_mm, pixel_count

    def draw_outline(self, outline: Cube) -> None:
        normal = self._plane.normal
        for line in find_contours(outline, normal, self._centre_lps[normal]):
            self._draw_line(self._project_points(line), OUTLINE_COLOUR, 2)

    def draw_caliper(self, ends_lps: LineSegment) -> None:
        ends = self._project_points(ends_lps)
        step_x, step_y = ends[1] - ends[0]
        tick = np.array([-step_y, step_x]) * (self._size / 75) / max(np.hypot(step_x, step_y), 1)
        for line in (ends, *(np.array([end - tick, end + tick]) for end in ends)):
            self._draw_line(line, CALIPER_COLOUR, self._size // 250)

    def draw_cross_hairs(self, gap_mm: float = 0) -> None:
        """Point at the centre, and leave at least `gap_mm` around it uncovered."""
        length = self._size / 15
        near = max(length, gap_mm / self._fov_mm * self._size)
        for direction in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            line = np.outer([near, near + length], direction) + self._size // 2
            self._draw_line(line, OUTLINE_COLOUR, 2)

    def draw_box(self, centre_lps: Point, side_mm: float) -> None:
        corners = self._project_points(np.add(centre_lps, [[-side_mm / 2], [side_mm / 2]]))
        self._draw.rectangle(np.sort(corners, axis=0).ravel().tolist(), None, OUTLINE_COLOUR, 2)

    def draw_labels(self, top_left: str, top_right: str = "", bottom_right: str = "") -> None:
        """Draw the texts, the side markers, the scale bar and a border."""
        font = load_font(self._size // 25)
        near, middle, far = self._size // 50, self._size // 2, self._size - self._size // 50
        scale_bar_mm = 50 if self._fov_mm > _LONG_SCALE_BAR_FOV_MM else 10
        edges = self._plane.edge_labels
        for text, xy, anchor in (
            (top_left, (near, near), "la"),
            (top_right, (far, near), "ra"),
            (bottom_right, (far, far), "rd"),
            (edges[0], (near, middle), "lm"),
            (edges[1], (far, middle), "rm"),
            (edges[2], (middle, near), "ma"),
            (edges[3], (middle, far), "md"),
            (f"{scale_bar_mm} mm", (near, far - near), "ld"),
        ):
            if text := text.strip():
                align = "right" if anchor.startswith("r") else "left"
                box = self._draw.textbbox(xy, text, font, anchor, align=align)
                self._draw.rectangle(np.add(box, (-3, -3, 3, 3)).tolist(), _LABEL_BACKGROUND)
                self._draw.text(xy, text, _LABEL_COLOUR, font, anchor, align=align)
        bar_end = near + scale_bar_mm / self._fov_mm * self._size
        self._draw.line((near, far, bar_end, far), _LABEL_COLOUR, self._size // 100)
        self._draw.rectangle((0, 0, self._size - 1, self._size - 1), outline="black")

    def _project_points(self, points_lps: ArrayLike) -> Floats:
        plane, offsets_mm = self._plane, np.subtract(points_lps, self._centre_lps)
        in_plane_mm = offsets_mm[:, [plane.horizontal, plane.vertical]] * (1, plane.vertical_sign)
        return np.asarray((in_plane_mm / self._fov_mm + 0.5) * self._size - 0.5)

    def _draw_line(self, pixels: Floats, colour: tuple[int, int, int], width: int) -> None:
        self._draw.line(pixels.round().ravel().tolist(), colour, width, "curve")
