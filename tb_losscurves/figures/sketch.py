"""Drawing straight onto matplotlib's Agg renderer.

Building a Figure costs several times more than drawing it, and would read the user's rcParams and treat `$`
as mathematics. Coordinates here are pixels from the top left.
"""

import io
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import get_data_path
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from PIL import Image

INK, MUTED, GRID = "#212121", "#616161", "#e6e6e6"
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"  # Okabe and Ito's


class Picture(NamedTuple):
    png: bytes
    width: int
    height: int


@cache
def _font(size: int) -> FontProperties:
    return FontProperties(fname=f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size=size)


class Sketch:
    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._renderer = RendererAgg(width, height, 72)
        self.pixels = np.asarray(self._renderer.buffer_rgba())
        self.pixels[:] = 255
        self._upright = Affine2D().scale(1, -1).translate(0, height)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: int = 12,
        align: float = 0.5,
        colour: str = INK,
        turned: bool = False,
    ) -> None:
        """Centred across its line on (x, y). `align` is the share of its length that comes before that point."""
        font = _font(size)
        before = align and align * self._renderer.get_text_width_height_descent(text, font, False)[0]
        rise = 0.36 * size
        x, y = (x + rise, y + before) if turned else (x - before, y + rise)
        self._renderer.draw_text(self._pen(colour), round(x), round(y), text, font, 90 if turned else 0)

    def lines(self, segments: Sequence[Sequence[float]], colour: str, width: float = 1) -> None:
        """Each segment is (x0, y0, x1, y1)."""
        codes = [Path.MOVETO, Path.LINETO] * len(segments)
        if codes:
            path = Path(np.reshape(segments, (-1, 2)), codes)
            self._renderer.draw_path(self._pen(colour, width), path, self._upright)

    def dots(self, x: Any, y: Any, colour: str, radius: float, alpha: float = 1) -> None:
        points = Path(np.column_stack([x, y]))
        shape, fill = Affine2D().scale(radius), to_rgba(colour, alpha)
        self._renderer.draw_markers(
            self._pen(colour, 0), Path.unit_circle(), shape, points, self._upright, fill
        )

    def picture(self) -> Picture:
        file = io.BytesIO()
        image = Image.frombuffer("RGBX", (self.width, self.height), self.pixels, "raw", "RGBX", 0, 1)
        image.convert("RGB").save(file, "PNG", compress_level=1)
        return Picture(file.getvalue(), self.width, self.height)

    def _pen(self, colour: str, width: float = 1) -> Any:
        pen = self._renderer.new_gc()
        pen.set_foreground(colour)
        pen.set_linewidth(width)
        return pen
