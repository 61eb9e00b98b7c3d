"""Drawing straight onto matplotlib's Agg renderer.

Building a Figure costs several times more than drawing it, and would read the user's rcParams and treat `$`
as mathematics. Coordinates here are pixels from the top left.
"""

import io
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import get_data_path
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from PIL import Image, ImageColor, ImageDraw, ImageFont

INK, MUTED, GRID = "#212121", "#616161", "#e6e6e6"
BLUE, GREEN, RED = "#0072b2", "#009e73", "#d55e00"  # Okabe and Ito's


class Picture(NamedTuple):
    png: bytes
    width: int
    height: int


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(
        f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size, layout_engine=ImageFont.Layout.BASIC
    )


@lru_cache(4096)
def _letter(letter: str, size: int) -> np.ndarray:
    """How much ink covers each pixel. Laying out whole texts anew would take most of a figure's time."""
    font = _font(size)
    mask = Image.new("L", (round(font.getlength(letter)), 3 * size // 2))
    ImageDraw.Draw(mask).text((0, mask.height / 2), letter, 255, font, "lm")
    return np.asarray(mask, np.float32) / 255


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
        ink = np.concatenate([_letter(letter, size) for letter in text or " "], axis=1)
        ink = np.rot90(ink) if turned else ink
        rows, columns = ink.shape
        top = max(0, round(y - rows * (1 - align if turned else 0.5)))
        left = max(0, round(x - columns * (0.5 if turned else align)))
        area = self.pixels[top : top + rows, left : left + columns]
        ink = ink[: area.shape[0], : area.shape[1], None]
        area[:] = area + ink * (np.array(ImageColor.getcolor(colour, "RGBA"), np.float32) - area)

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
