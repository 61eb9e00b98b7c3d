"""The look of the logger's own figures, which must be legible in one of TensorBoard's small cards."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from matplotlib import font_manager, style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageFilter

INK, MUTED, GRID = "#212121", "#555555", "#e6e6e6"
BLUE, GREEN, RED = "#0072b2", "#009e73", "#d55e00"  # Okabe and Ito's
# A card has about this many pixels for a picture, and a point here is one of them.
WIDTH, HEIGHT, _PIXELS_A_POINT = 340, 215, 3
_OTHER_SCRIPTS = ("CJK", "Gothic", "Hiragino", "YaHei", "PingFang", "WenQuanYi", "Unicode", "Fallback")


class Picture(NamedTuple):
    png: bytes
    width: int
    height: int


@contextmanager
def card() -> Iterator[Figure]:
    """Whatever the script has set for its own figures does not reach this one."""
    look = {"font.size": 10, "figure.titlesize": 10, "text.parse_math": False, "axes.spines.top": False}
    with style.context(
        ["default", look | {"axes.spines.right": False, "grid.color": GRID, "axes.axisbelow": True}]
    ):
        yield Figure((WIDTH / 72, HEIGHT / 72), 72 * _PIXELS_A_POINT, layout="constrained")


def picture(figure: Figure) -> Picture:
    """TensorBoard shrinks it without smoothing, which would drop thin strokes such as a minus if it were sharp."""
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    image = Image.frombytes("RGBA", size, pixels).convert("RGB").filter(ImageFilter.BoxBlur(1))
    image.save(file := io.BytesIO(), "PNG", compress_level=3)
    return Picture(file.getvalue(), *size)


def font_for(text: str) -> list[str] | None:
    """Font families that between them have its letters, if any that are installed do."""
    if _has_letters("DejaVu Sans", text):
        return ["DejaVu Sans"]
    missing = "".join(char for char in text if not _has_letters("DejaVu Sans", char))
    return next((["DejaVu Sans", family] for family in _other_fonts() if _has_letters(family, missing)), None)


@cache
def _other_fonts() -> list[str]:
    return sorted(
        {
            font.name
            for font in font_manager.fontManager.ttflist
            if any(part in font.name for part in _OTHER_SCRIPTS)
        }
    )


def _has_letters(family: str, text: str) -> bool:
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    return all(font.get_char_index(ord(char)) for char in text)
